"""Imports point the way that the architecture page says, and never round in a circle."""

import ast
import graphlib
import re

from folders import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "xpnet").rglob("*.py")
}


def imports(module):
    """The modules that `module` imports, inside functions too."""
    path = FILES[module]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            source = ".".join([*start, *filter(None, [node.module])])
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else source for name in names)


def own_imports(module):
    return {name for name in imports(module) if name.partition(".")[0] == "xpnet"}


def test_every_import_of_xpnet_exists():
    assert {name for module in FILES for name in own_imports(module)} <= set(FILES)


def test_imports_point_down_the_architecture_pages_table():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = page.split("| In `xpnet/` |")[1].split("\n\n")[0].splitlines()[2:]
    depths = {
        name: depth
        for depth, row in enumerate(table)
        for name in re.findall(r"`(\w+)(?:/|\.py)`", row.split("|")[1])
    }

    def depth(module):
        return depths["__init__" if module == "xpnet" else module.split(".")[1]]

    upwards = [(a, b) for a in FILES for b in own_imports(a) if depth(b) < depth(a)]
    assert upwards == []


def test_no_module_imports_itself_through_others():
    graph = {module: own_imports(module) for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_the_mathematics_imports_no_array_library():
    used = {name for m in FILES if m.startswith("xpnet.model") for name in imports(m)}
    assert {name.partition(".")[0] for name in used}.isdisjoint({"numpy", "cupy", "scipy", "torch"})
