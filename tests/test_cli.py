import json
import re
import subprocess
import sys

import pytest
from matplotlib.image import imread

import xpnet
from xpnet import cli
from xpnet.bench import sweep

NO_CARD = [("cpu", True, "NumPy"), ("cuda", False, "No NVIDIA driver was found.")]
QUICK = "bench --shape 13-16-1 --batch-size 64 --rows 128"


@pytest.fixture
def run(capsys):
    def run(line, *more):
        try:
            status = cli.main([*line.split(), *map(str, more)])
        except SystemExit as refusal:
            status = refusal.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def no_card(monkeypatch):
    monkeypatch.setattr(cli, "survey", lambda: NO_CARD)


def summary(output):
    return dict(re.split(r"\s{2,}", line) for line in output.splitlines())


def test_demo_reports_what_the_library_computes(run):
    status, output, errors = run("demo --device cpu")
    X, y = xpnet.datasets.make_deliveries(2400, seed=0)
    network = xpnet.Network((13, 16, 1), seed=0)
    history = network.fit(X[:1600], y[:1600], epochs=300, batch_size=64, optimizer=xpnet.SGD(0.1))
    shown = summary(output)
    assert (status, errors) == (0, "")
    assert shown["network"] == "13-16-1, 241 parameters"
    assert (shown["device"], shown["engine"]) == ("cpu", "compiled")
    assert shown["training loss"].endswith(f"-> {history.train_loss[-1]:.3f}")
    assert shown["validation loss"].endswith(f"{network.loss(X[1600:2000], y[1600:2000]):.3f}")
    assert shown["test accuracy"] == f"{(network.predict(X[2000:]) == y[2000:]).mean():.1%}"
    assert float(shown["test accuracy"][:-1]) > 88


@pytest.mark.parametrize(("hidden", "network"), [("8 4", "13-8-4-1, 153"), ("", "13-1, 14")])
def test_demo_takes_any_depth(run, hidden, network):
    shown = summary(run(f"demo --device cpu --epochs 1 --engine eager --hidden {hidden}")[1])
    assert (shown["network"], shown["engine"]) == (f"{network} parameters", "eager")


@pytest.mark.cuda
def test_demo_on_a_card(run):
    shown = summary(run("demo --device cuda --epochs 100")[1])
    assert shown["device"].startswith("cuda:")
    assert float(shown["test accuracy"][:-1]) > 85


@pytest.mark.parametrize("command", ["demo --epochs 2 --engine eager", QUICK])
def test_charts_are_saved(run, tmp_path, command):
    assert run(f"{command} --device cpu --plot", tmp_path / "a chart.png")[0] == 0
    assert imread(tmp_path / "a chart.png").std() > 0.05


def test_devices_gives_the_reason(run, no_card):
    lines = "cpu: usable. NumPy\ncuda: not usable. No NVIDIA driver was found.\n"
    assert run("devices") == (0, lines, "")


def test_bench_without_a_card_says_why_and_times_the_cpu(run, no_card):
    status, output, _ = run(QUICK)
    assert status == 0
    assert "cuda: not usable. No NVIDIA driver was found." in output
    assert re.findall(r"13-16-1, batch 64 +\| cpu +\| (\w+)", output) == ["eager", "compiled"]
    assert "GPU speed" not in output


def test_bench_prints_nothing_but_json(run, no_card):
    timings = json.loads(run(f"{QUICK} --networks 3 --json")[1])["timings"]
    ran = [(timing["networks"], timing["engine"]) for timing in timings]
    assert ran == [(1, "eager"), (1, "compiled"), (3, "eager"), (3, "compiled")]
    for timing in timings:
        rows = timing["rows_per_second"] * timing["epoch_seconds"]
        assert rows == pytest.approx(128 * timing["networks"])


@pytest.mark.cuda
def test_bench_on_a_card(run):
    status, output, _ = run(f"{QUICK} --device cpu cuda --json")
    report = json.loads(output)
    assert status == 0, report["timings"]
    assert len(report["timings"]) == 4
    assert report["speedups"][0]["best"] > 0


def test_default_bench_covers_widths_depth_batches_and_many(run, no_card, monkeypatch):
    def measure(case, device, engine):
        return sweep.Timing(case, str(device), engine, "", 1, 1)

    monkeypatch.setattr(sweep, "measure", measure)
    cases = {timing["case"] for timing in json.loads(run("bench --json")[1])["timings"]}
    hidden = ("16", "128", "1024", "4096", "256-256-256")
    single = {f"13-{layers}-1, batch {size}" for layers in hidden for size in (64, 1024)}
    assert cases == single | {"16 x 13-16-1, batch 64", "256 x 13-16-1, batch 64"}


def test_bench_goes_on_after_a_shape_that_is_too_large(run, no_card):
    status, output, _ = run("bench --batch-size 64 --rows 128 --shape 13-9999999-9999999-1 13-16-1")
    assert status == 1
    assert "on cpu (compiled) failed: MemoryError" in output
    assert re.search(r"13-16-1, batch 64 +\| cpu +\| compiled.*\| +\d", output)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required"),
        ("demo --hidden 0", 2, "whole number above 0, got '0'"),
        ("demo --epochs 1.5", 2, "whole number above 0, got '1.5'"),
        ("demo --plot chart.txt", 2, ".png, .svg or .pdf"),
        ("demo --plot no/such/chart.png", 2, "there is no folder"),
        ("demo --device gpu", 1, "not 'gpu'"),
        ("demo --device cpu --seed -1", 1, "seed"),
        ("demo --device cpu --hidden 9999999 9999999", 1, "GiB"),
        ("demo --device cuda:99", 1, "xpnet: "),
        ("bench --device cuda:99", 1, "xpnet: "),
        ("bench --shape 13", 2, "such as 13-16-1"),
        ("bench --shape 13-0-1", 2, "such as 13-16-1"),
        ("bench --networks 1000000000", 2, "at most 65,536"),
    ],
)
def test_bad_arguments_are_explained(run, line, status, message):
    result, output, errors = run(line)
    assert (result, output) == (status, "")
    assert message in errors


def test_a_chart_without_matplotlib_is_refused_before_training(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, output, errors = run("demo --plot chart.png")
    assert (status, output) == (2, "")
    assert "[plot]" in errors


def test_python_m_xpnet(tmp_path):
    command = [sys.executable, "-m", "xpnet", "--version"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output == f"xpnet {xpnet.__version__}\n"
