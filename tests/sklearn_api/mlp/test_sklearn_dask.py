"""The code of docs/dask.md, on a real cluster of worker processes."""

import os
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from folders import ROOT
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

from xpnet.sklearn import MLPRegressor

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )
    with cluster, distributed.Client(cluster) as client:
        assert os.getpid() not in client.run(os.getpid).values()
        yield client


@pytest.fixture(scope="module")
def page():
    text, names = (ROOT / "docs" / "dask.md").read_text(), {"__name__": "page"}
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        if "\ndef " in block:
            exec(block, names)
    return names


def test_a_search_runs_on_the_workers(client, page, monkeypatch):
    X, y = load_wine(return_X_y=True)
    with distributed.get_task_stream(client) as stream:
        there = page["search"](X, y)
    assert len({task["worker"] for task in stream.data}) == 2
    monkeypatch.setattr(
        joblib, "parallel_config", lambda backend, real=joblib.parallel_config: real("sequential")
    )
    here = page["search"](X, y)
    assert_allclose(there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"])
    assert there.best_score_ > 0.9


def partition(number, log=None):
    """Rows that exist only while a worker holds them. The table is sorted by its column `day`."""
    if log:
        with open(log, "a") as file:
            print(os.getpid(), file=file)
    rng = np.random.default_rng(number)
    frame = pd.DataFrame({"day": number + rng.uniform(size=4000), "size": rng.normal(80, 20, 4000)})
    frame = frame.assign(price=3e5 + 1e4 * frame["day"] + 2e3 * frame["size"])
    return frame if number != 3 else frame[:0]


def test_a_partitioned_table_is_learnt_on_the_workers(client, page, tmp_path):
    table = dd.from_map(partition, range(6), log=str(tmp_path / "log"), meta=partition(3))
    model = page["fit_partitions"](MLPRegressor(random_state=0), table, "price", epochs=2)
    readers = (tmp_path / "log").read_text().split()
    assert len(readers) == 12
    assert set(map(int, readers)) <= set(client.run(os.getpid).values())
    rows = pd.concat(map(partition, range(6)))
    assert model.t_ == 2 * len(rows)
    assert model.score(rows[["day", "size"]], rows["price"]) > 0.95
