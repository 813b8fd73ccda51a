"""The accuracy benchmark's split, its saved fits and its ratios."""

import importlib
import json

import numpy as np
import pytest
from folders import ROOT
from sklearn.dummy import DummyRegressor


@pytest.fixture
def accuracy(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.accuracy")


def test_fits_are_saved_until_their_table_changes(accuracy, tmp_path, monkeypatch, capsys):
    fitted = []

    def constant(value):
        def make(task, seed):
            fitted.append(value)
            return DummyRegressor(strategy="constant", constant=value)

        return make

    def run(last, *options):
        np.savez(tmp_path / "t.npz", X=np.zeros((5, 1)), y=[0, 0, 0, 0, last], task="regression")
        fitted.clear()
        options = "--results", str(tmp_path / "r.json"), "--models", "xpnet", "mlp", *options
        accuracy.main([str(tmp_path), *options])
        return fitted

    monkeypatch.setattr(accuracy, "MODELS", {"xpnet": constant(9), "mlp": constant(6)})
    assert run(10) == [9, 9, 9, 6, 6, 6]
    assert "| t | 1 | 4 |\n| **xpnet / this** | **1.000** | **0.250** |" in capsys.readouterr().out
    assert run(10, "--resume") == []
    assert run(10) == [9, 9, 9]
    assert run(11, "--seeds", "0") == [9, 6]
    assert json.loads((tmp_path / "r.json").read_text())["t"]["fits"]["mlp"]["0"]["error"] == 5


def test_a_folder_without_tables_is_refused(accuracy, tmp_path, capsys):
    with pytest.raises(SystemExit):
        accuracy.main([str(tmp_path)])
    assert "NAME.npz" in capsys.readouterr().err
