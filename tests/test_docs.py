"""The README's and the guide's examples run, and the manual's links lead somewhere."""

import inspect
import re

import pytest
from folders import ROOT

import xpnet

PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_examples_train_a_useful_network(page):
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", read(ROOT / page), re.S)), names)
    assert (names["net"].predict(names["X"][1600:]) == names["y"][1600:]).mean() > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_names_everything_public():
    members = [name for name in dir(xpnet.Network) if not name.startswith("_")]
    keywords = list(inspect.signature(xpnet.Network.fit).parameters)[1:]
    words = set(re.findall(r"\w+", read(ROOT / "docs/reference.md")))
    assert {*xpnet.__all__, *members, *keywords} <= words
