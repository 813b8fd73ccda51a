"""Where tests find the clone, and the stored models."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
FILES = ROOT / "tests" / "files"
