"""The manual's examples of shipping a model run, and give the model's own predictions."""

import re

from folders import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from onnx_runs import open_session

PAGE = ROOT / "docs/explain.md"


def test_the_examples_ship_their_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = PAGE.read_text(encoding="utf-8"), {}
    shipping = page[: page.index("\n## ")] + page[page.index("## Ship with ONNX") :]
    exec("".join(re.findall(r"```python\n(.*?)```", shipping, re.S)), names)
    assert_allclose(names["prices"][:, 0], names["model"].predict(names["X_test"]), rtol=1e-5)
    labels, _ = open_session(names["converted"]).run(None, {"X": names["rows"]})
    assert_array_equal(labels, names["pipeline"].predict(names["rows"]))
