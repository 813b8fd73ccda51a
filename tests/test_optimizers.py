"""Optimisers and schedules, against PyTorch's."""

import numpy as np
import pytest

import xpnet

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
]
SCHEDULES = [
    (None, "ConstantLR", (1.0,)),
    (xpnet.CosineDecay(5, floor=0.1), "CosineAnnealingLR", (5, 0.005)),
    (xpnet.StepDecay(0.5, every=2), "StepLR", (2, 0.5)),
]


@pytest.mark.parametrize("case", range(len(CASES)))
def test_training_follows_pytorch(backend, case):
    torch = pytest.importorskip("torch")
    (name, settings), (schedule, scheduler, arguments) = CASES[case], SCHEDULES[case // 2]
    rng = np.random.default_rng(case)
    X, y = rng.normal(size=(23, 4)), rng.integers(3, size=23)
    net = xpnet.Network((4, 5, 3), dtype="float64", device=backend[0], seed=0)

    parameters = [torch.tensor(a, requires_grad=True) for layer in net.weights for a in layer]
    W1, b1, W2, b2 = parameters
    theirs = getattr(torch.optim, name)(parameters, 0.05, **settings)
    rates, curve = getattr(torch.optim.lr_scheduler, scheduler)(theirs, *arguments), []
    for _ in range(5):
        curve.append(0.0)
        for x, labels in zip(torch.tensor(X).split(10), torch.tensor(y).split(10), strict=True):
            theirs.zero_grad()
            loss = torch.nn.functional.cross_entropy((x @ W1 + b1).relu() @ W2 + b2, labels)
            loss.backward()
            theirs.step()
            curve[-1] += loss.item() * len(x) / len(X)
        rates.step()

    ours = getattr(xpnet, name)(0.05, schedule=schedule, **settings)
    plain = {"shuffle": False, "standardize": False, "engine": backend[1]}
    history = net.fit(X, y, epochs=5, batch_size=10, optimizer=ours, **plain)
    np.testing.assert_allclose(history.train_loss, curve, rtol=1e-10)
    for found, expected in zip((a for pair in net.weights for a in pair), parameters, strict=True):
        np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-10)


def test_settings_are_immutable_values():
    assert xpnet.Adam(0.01, betas=[0.9, 0.999]) == xpnet.Adam(0.01)
    with pytest.raises(AttributeError):
        xpnet.SGD(0.1).learning_rate = 0.2
