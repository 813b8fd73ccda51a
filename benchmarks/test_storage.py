"""`save` and `load`, against `torch.save` and `torch.load` of a model and its Adam state.

PyTorch's file is flushed to disk too, but it is not replaced atomically, nor checked on loading.
"""

import itertools
import os

import numpy as np
import pytest

import xpnet
from benchmarks.scoring import Table

STORAGE = Table("Saved networks, with Adam's state", "ms", 1e3)


def torch_state(torch, sizes):
    model = torch.nn.Sequential(*itertools.starmap(torch.nn.Linear, itertools.pairwise(sizes)))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.eye(2, sizes[0])).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


@pytest.mark.parametrize("action", ["save", "load"])
@pytest.mark.parametrize("sizes", [(13, 16, 1), (784, 2048, 2048, 10)], ids=str)
def test_storage(race, tmp_path, sizes, action):
    torch = pytest.importorskip("torch")
    net, state = xpnet.Network(sizes, seed=0), torch_state(torch, sizes)
    net.fit(np.eye(2, sizes[0]), [0, 1], epochs=1, engine="compiled")
    ours, theirs = tmp_path / "net.safetensors", tmp_path / "net.pt"

    def torch_save():
        with theirs.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())

    net.save(ours)
    torch_save()
    case = f"{action} {'-'.join(map(str, sizes))}, {ours.stat().st_size / 1e6:.2g} MB"
    if action == "save":
        race(STORAGE, case, lambda: net.save(ours), {"torch": torch_save})
    else:
        race(STORAGE, case, lambda: xpnet.load(ours), {"torch": lambda: torch.load(theirs)})
    ours.unlink()
    theirs.unlink()
