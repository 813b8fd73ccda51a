"""Export to ONNX. A model's own code runs on an `OnnxTracer`, whose graph is then translated."""

from importlib.util import find_spec

if not find_spec("onnx"):
    raise ImportError('Export needs the onnx package: in a clone, run pip install ".[onnx]"')

from .files import OUTPUT, write, write_network
from .namespace import STRING, OnnxTracer
from .networks import checked_forward, forward
from .translation import Translation

__all__ = [
    "OUTPUT",
    "STRING",
    "OnnxTracer",
    "Translation",
    "checked_forward",
    "forward",
    "write",
    "write_network",
]
