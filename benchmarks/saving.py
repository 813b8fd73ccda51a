"""A machine's saved results: every row in a JSON file, and the tables in a Markdown page."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.scoring import Row

FOLDER = Path(__file__).parent / "results"


class Results:
    """The two files are named after the card, or else the processor.

    A row replaces the saved one of the same table and case. All other rows and tables stay, so
    results can be recorded in pieces.
    """

    def __init__(self, folder, hardware):
        name = "-".join(re.findall("[a-z0-9]+", hardware[-1].lower()))
        self.page, self.data = folder / f"{name}.md", folder / f"{name}.json"
        self.heading = f"# {'; '.join(hardware)}"
        self.tables = json.loads(self.data.read_text("utf-8")) if self.data.exists() else {}

    def merged(self, table):
        """`table` together with its saved rows."""
        older = [Row(**entry["row"]) for entry in self.tables.get(table.title, {}).values()]
        return replace(table, rows=list({row.case: row for row in older + table.rows}.values()))

    def add(self, table, conditions):
        """Save the table's rows, and judge its targets again over all that it now has."""
        entries = self.tables.setdefault(table.title, {})
        entries |= {row.case: {"row": asdict(row), "conditions": conditions} for row in table.rows}
        footer = "\n".join(sorted({entry["conditions"] for entry in entries.values()}))
        page = self.page.read_text("utf-8").rstrip() if self.page.exists() else ""
        sections = [*re.split(r"\n\n(?=## )", page)[1:], f"{self.merged(table)}\n\n{footer}"]
        by_heading = {section.partition("\n")[0]: section for section in sections}
        _write(self.data, json.dumps(self.tables, indent=1))
        _write(self.page, "\n\n".join([self.heading, *by_heading.values()]))


def _write(path, text):
    """Replace the file in one step: a run may be killed at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(text + "\n", "utf-8")
    draft.replace(path)
