"""Answers for the paths by which older pickles name xpnet's classes and functions.

A pickle holds names such as `xpnet.scaling.Scaler`, and Python imports them as it loads. `Finder`
is asked only for modules that do not exist, and gives each old one the names that pickles took
from it.
"""

import importlib
import importlib.machinery
import sys
from types import ModuleType

MOVED = {
    "xpnet.history": {"History": "xpnet.training.history"},
    "xpnet.inspection": dict.fromkeys(
        ["LayerSummary", "LayerValues", "Summary"], "xpnet.training.inspection"
    ),
    "xpnet.records": {"restore": "xpnet.state.records"},
    "xpnet.scaling": dict.fromkeys(["Moments", "Scaler"], "xpnet.data.scaling"),
    "xpnet.sklearn.descent": {"Course": "xpnet.sklearn.mlp.descent"},
    "xpnet.sklearn.draws": {"Shuffles": "xpnet.sklearn.mlp.draws"},
    "xpnet.sklearn.tally": dict.fromkeys(["Columns", "Tally"], "xpnet.sklearn.mlp.tally"),
    "xpnet.sklearn.weights": {"Weights": "xpnet.sklearn.mlp.weights"},
}
"""For each module of version 0.1.0 that is gone, where the names that pickles use are now."""


class Finder:
    """Finds and loads the modules in `MOVED`."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Let Python make an empty one."""

    def exec_module(self, module: ModuleType) -> None:
        for name, home in MOVED[module.__name__].items():
            setattr(module, name, getattr(importlib.import_module(home), name))


def install() -> None:
    sys.meta_path.append(Finder())
