"""Tables of costs, and the targets that their ratios are held to.

Every row sets what xpnet spent beside one or more references: peers, a limit, or xpnet on another
job. Its ratio is the lowest reference over xpnet's cost, so a higher ratio is always better.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import geometric_mean

from xpnet.bench.tables import figure, format_table


@dataclass(frozen=True)
class Row:
    case: str
    cost: float
    references: dict[str, float]
    note: str = ""

    @property
    def ratio(self):
        return min(self.references.values()) / self.cost


@dataclass(frozen=True)
class Target:
    """The least ratio allowed in any row, and in their geometric mean, over `only` some rows."""

    each: float
    mean: float | None = None
    label: str = "All rows"
    only: Callable[[Row], bool] = lambda row: True

    def judge(self, rows):
        """Whether the target is met, and a sentence that says so."""
        ratios = [row.ratio for row in rows if self.only(row)]
        found = [("lowest ratio", min(ratios), self.each)]
        if self.mean is not None:
            found.insert(0, ("geometric mean", geometric_mean(ratios), self.mean))
        met = all(value >= least for _, value, least in found)
        figures = ", ".join(f"{what} {value:.2f} (target {least})" for what, value, least in found)
        return met, f"{self.label} ({len(ratios)}): {figures}: {'met' if met else 'MISSED'}."


@dataclass
class Table:
    """`scale` turns what is measured (seconds, unless said otherwise) into `unit`."""

    title: str
    unit: str
    scale: float
    targets: list[Target] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def references(self):
        return list(dict.fromkeys(name for row in self.rows for name in row.references))

    def verdicts(self):
        tried = [t for t in self.targets if any(t.only(row) for row in self.rows)]
        return [target.judge(self.rows) for target in tried]

    def __str__(self):
        names = self.references

        def cells(row):
            costs = [row.cost, *map(row.references.get, names)]
            figures = ["" if cost is None else figure(cost * self.scale) for cost in costs]
            case = f"{row.case} ({row.note})" if row.note else row.case
            return [case, *figures, f"{row.ratio:.2f}"]

        table = format_table([self.unit, "xpnet", *names, "ratio"], [*map(cells, self.rows)])
        verdicts = "\n".join(f"- {sentence}" for _, sentence in self.verdicts())
        return f"## {self.title}\n\n{table}\n\n{verdicts}".rstrip()
