import json
import time
from dataclasses import replace

import array_api_strict
import numpy as np
import pytest
from matplotlib.figure import Figure

import xpnet
from xpnet.bench import sweep
from xpnet.bench.report import Report
from xpnet.bench.sweep import Case, Timing
from xpnet.bench.tables import figure, format_table
from xpnet.bench.timing import Training, seconds
from xpnet.bench.workloads import REFERENCE_WORKLOADS, Workload, random_workloads
from xpnet.devices import CPU

TINY = Workload((13, 16, 1), 64, rows=128)
WIDTHS = (16, 128, 1024, 4096)


class SlowDevice(xpnet.Device):
    """Stands in for a card whose queued work takes 30 ms to finish."""

    def __init__(self):
        super().__init__(array_api_strict, array_api_strict.Device("device1"))

    def synchronize(self):
        time.sleep(0.03)


def case(width, batch_size=64):
    return Case(Workload((13, width, 1), batch_size))


def made_up(device, engine, epochs, batch_size=64):
    """A timing for each width. None stands for a failure."""
    return [
        Timing(case(width, batch_size), device, engine, "resident", 9.0, epoch)
        if epoch
        else Timing(case(width, batch_size), device, engine, error="RuntimeError: no luck")
        for width, epoch in zip(WIDTHS, epochs, strict=True)
    ]


@pytest.fixture
def report():
    timings = [
        *made_up("cpu", "eager", [2, 4, 16, 64]),
        *made_up("cpu", "compiled", [0.1, 1, 4, 80]),
        *made_up("cuda:0", "eager", [8, 8, 8, 8]),
        *made_up("cuda:0", "compiled", [0.2, 0.25, None, 2]),
    ]
    return Report(timings, [("cpu", True, "NumPy"), ("cuda:0", True, "A card")], {"cuda:0": 0.002})


def test_ratios_compare_like_with_like_and_best_with_best(report):
    assert [report.speedup(case(w), "cuda:0", "eager") for w in WIDTHS] == [0.25, 0.5, 2, 8]
    assert [report.speedup(case(w), "cuda:0", "best") for w in WIDTHS] == [0.5, 4, 0.5, 32]


@pytest.mark.parametrize(
    ("card", "width"),
    [
        ([0.5, 0.5, 0.5, 0.5], 16),
        ([2, 2, 0.5, 0.5], 1024),
        ([0.5, 2, 0.5, 0.5], 1024),
        ([2, 1, 1, 0.5], 4096),
        ([0.5, 0.5, 0.5, 2], None),
        ([2, 0.5, 0.5, None], 128),
    ],
)
def test_crossover_is_the_width_from_which_the_card_always_wins(card, width):
    timings = made_up("cpu", "eager", [1] * 4) + made_up("cuda:0", "eager", card)
    for order in (timings, timings[::-1]):
        assert [found.width for found in Report(order, [], {}).crossovers()] == [width, width]


def test_crossovers_keep_unlike_networks_apart():
    timings = [
        *made_up("cpu", "compiled", [1] * 4),
        *made_up("cuda:0", "compiled", [2, 2, 2, 0.5]),
        *made_up("cpu", "compiled", [1] * 4, batch_size=1024),
        *made_up("cuda:0", "compiled", [2, 0.5, 0.5, 0.5], batch_size=1024),
    ]
    others = Case(Workload((784, 8192, 10), 64)), Case(Workload((13, 9000, 9, 1), 64))
    for other in (*others, replace(case(4096), networks=8)):
        timings += [Timing(other, d, "compiled", "", 1, s) for d, s in [("cpu", 1), ("cuda:0", 2)]]
    assert [str(found) for found in Report(timings, [], {}).crossovers()] == [
        "13-N-1, batch 64, best / best: cuda:0 wins from 4,096 neurons up.",
        "13-N-1, batch 1024, best / best: cuda:0 wins from 128 neurons up.",
        "784-N-10, batch 64, best / best: cuda:0 does not win at 8,192 neurons, the widest timed.",
    ]


def test_tables(report):
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert {
        "| 13-128-1, batch 64 | cuda:0 | compiled: resident | 250 | 32,768 | 9,000 |",
        "| 13-1024-1, batch 64 | cuda:0 | compiled | - | - | - |",
        "13-1024-1, batch 64 on cuda:0 (compiled) failed: RuntimeError: no luck",
        "Copying the first network's data to cuda:0 takes 2.00 ms, once.",
        "| 13-4096-1, batch 64 | cuda:0 | 8.00 | 32.0 |",
        "13-N-1, batch 64, CuPy / NumPy: cuda:0 wins from 1,024 neurons up.",
        "13-N-1, batch 64, best / best: cuda:0 wins from 4,096 neurons up.",
    } <= set(lines)


def test_json(report):
    content = json.loads(report.to_json())
    assert content["devices"][1] == {"name": "cuda:0", "usable": True, "detail": "A card"}
    assert content["upload_seconds"] == {"cuda:0": 0.002}
    assert [t["rows_per_second"] for t in content["timings"][-2:]] == [None, 4096]
    assert [s["best"] for s in content["speedups"]] == [0.5, 4, 0.5, 32]
    widths = {found["engines"]: found["width"] for found in content["crossovers"]}
    assert widths == {"eager": 1024, "best": 4096}


def test_chart_has_a_series_for_each_device_and_engine(report):
    report.plot(axes := Figure().subplots())
    series = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert list(series) == ["cpu, eager", "cpu, compiled", "cuda:0, eager", "cuda:0, compiled"]
    assert series["cuda:0, compiled"] == [[40960, 0], [32768, 1], [4096, 3]]
    assert axes.get_yticklabels()[3].get_text() == "13-4096-1, batch 64"


def test_a_sweep_in_which_everything_failed_is_still_reported(tmp_path):
    timings = made_up("cpu", "eager", [None] * 4) + made_up("cuda:0", "eager", [None] * 4)
    report = Report(timings, [], {})
    assert str(report).count("no luck") == 8
    assert not list(report.crossovers())
    report.plot(axes := Figure().subplots())
    axes.figure.savefig(tmp_path / "empty.png")


def test_a_card_alone_is_compared_with_nothing():
    assert "GPU speed" not in str(Report(made_up("cuda:0", "eager", [1] * 4), [], {}))


def test_sweep_on_a_second_device_waits_for_it_and_survives_a_missing_engine():
    second = SlowDevice()
    timings = [sweep.measure(*job) for job in sweep.plan([Case(TINY)], [CPU, second])]
    assert [timing.error is None for timing in timings] == [True, True, True, False]
    assert timings[2].first_call_seconds >= 0.03
    assert sweep.upload_seconds(TINY, second) >= 0.03
    ratio = Report(timings, [], {}).speedup(Case(TINY), str(second), "eager")
    assert ratio == timings[0].epoch_seconds / timings[2].epoch_seconds


def test_epoch_time_leaves_out_the_cost_of_a_call(monkeypatch):
    monkeypatch.setattr(sweep, "seconds", lambda run: run())
    estimate = sweep._epoch_seconds(lambda epochs=1: 0.02 + epochs * 0.0005, call_seconds=0.25)
    assert estimate == pytest.approx(0.0005, rel=0.2)


@pytest.mark.parametrize("networks", [1, 3])
def test_timed_calls_really_train(networks):
    training = Training(TINY, CPU, "eager", networks)
    assert seconds(training) > 0
    training(epochs=2)
    for seed, network in enumerate(training.networks):
        reference = TINY.network(seed=seed)
        reference.fit(*TINY.data(), **TINY.settings() | {"epochs": 3, "engine": "eager"})
        np.testing.assert_allclose(network.weights[0][0], reference.weights[0][0], rtol=1e-6)


def test_arithmetic_of_a_step():
    forward, weight_gradients, hidden_gradient = 3 * 4 + 4 * 2, 3 * 4 + 4 * 2, 4 * 2
    expected = 2 * 10 * (forward + weight_gradients + hidden_gradient)
    assert Workload((3, 4, 2), 10).flops_per_step == expected


def test_random_workloads_are_seeded_and_within_their_ranges():
    workloads = random_workloads(200, seed=1)
    assert workloads == random_workloads(200, seed=1) != random_workloads(200, seed=2)
    assert {len(workload.sizes) for workload in workloads} == {3, 4, 5, 6}
    for workload in workloads:
        inputs, *hidden, outputs = workload.sizes
        assert 5 <= inputs <= 800
        assert 8 <= min(hidden) <= max(hidden) <= 1500
        assert 1 <= outputs <= 30
        assert 16 <= workload.batch_size <= 2048


def test_scaled_workloads_have_whole_batches_and_every_class():
    for workload in (*REFERENCE_WORKLOADS, *random_workloads(10, seed=3)):
        scaled = workload.scaled_to(1e8)
        assert scaled.rows % scaled.batch_size == 0
        assert 4 <= scaled.steps <= 4096
        assert set(scaled.data()[1]) == set(range(max(workload.sizes[-1], 2)))


def test_figures_and_their_table():
    values = [0, 0.012345, 1.2345, 123.45, 1234567.8]
    assert [*map(figure, values)] == ["0", "0.0123", "1.23", "123", "1,234,568"]
    table = format_table(["name", "ms"], [["a", "1,000"]])
    assert table.splitlines() == ["| name |    ms |", "| ---- | ----: |", "| a    | 1,000 |"]
