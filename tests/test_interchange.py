"""The lines of docs/saving.md, run as they stand there."""

import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import MLPClassifier

import xpnet

PAGE = (Path(__file__).parents[1] / "docs" / "saving.md").read_text(encoding="utf-8")
X, Y = xpnet.datasets.make_deliveries(100)


def run(heading, **names):
    """Run the first code block under `heading`, and return its variables."""
    code = re.search(rf"# {heading}\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
    exec(code, names := {"xpnet": xpnet, "X": X, "y": Y, **names})
    return names


@pytest.fixture
def net(device):
    net = xpnet.Network((13, 8, 4, 1), device=device, seed=0)
    net.fit(X, Y, epochs=2)
    return net


def test_saving_and_resuming(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = xpnet.Network((13, 16, 1), seed=0)
    whole.fit(X, Y, epochs=100)
    assert_array_equal(run("Saving and loading")["net"].forward(X), whole.forward(X))
    names = run("Checkpoints during a run", net=whole)
    assert_array_equal(xpnet.load("run.safetensors").forward(X), names["net"].forward(X))


def test_to_pytorch_and_back(net):
    torch = pytest.importorskip("torch")
    model = run("To PyTorch", net=net)["model"]
    assert_allclose(model(torch.tensor(X)).detach().numpy(), net.forward(X), atol=1e-6)
    assert_allclose(run("From PyTorch", model=model)["net"].forward(X), net.forward(X), atol=1e-5)


def test_to_scikit_learn(net):
    mlp = run("To scikit-learn", net=net)["mlp"]
    assert_allclose(mlp.predict_proba(X)[:, 1:], net.forward(X), atol=1e-6)


def test_from_scikit_learn():
    mlp = MLPClassifier((8, 4), random_state=0).partial_fit(X, Y, classes=[0, 1])
    net = run("From scikit-learn", mlp=mlp)["net"]
    assert_allclose(net.forward(X), mlp.predict_proba(X)[:, 1:], atol=1e-5)
