"""The command line: `xpnet demo`, `xpnet bench` and `xpnet devices`."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

import xpnet
from xpnet.bench import sweep
from xpnet.bench.report import Report, describe_devices
from xpnet.bench.workloads import LEARNING_RATES, Workload
from xpnet.devices import resolve, survey

MOST_NETWORKS = 2**16


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except (xpnet.DeviceError, xpnet.DivergenceError, MemoryError, OSError, ValueError) as error:
        print(f"xpnet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _demo(arguments: argparse.Namespace) -> int:
    X, y = xpnet.datasets.make_deliveries(2400, seed=0)
    train, validation, test = ((X[a:b], y[a:b]) for a, b in [(0, 1600), (1600, 2000), (2000, 2400)])
    sizes = (X.shape[1], *arguments.hidden, 1)
    network = xpnet.Network(sizes, device=arguments.device, seed=arguments.seed)

    start = time.perf_counter()
    history = network.fit(
        *train,
        epochs=arguments.epochs,
        batch_size=64,
        optimizer=xpnet.SGD(0.1),
        validation=validation,
        engine=arguments.engine,
    )
    elapsed = time.perf_counter() - start

    accuracy = (network.predict(test[0]) == test[1]).mean()
    summary = {
        "data": "synthetic deliveries: 1,600 to train, 400 to validate, 400 to test",
        "network": f"{'-'.join(map(str, sizes))}, {network.n_parameters:,} parameters",
        "training loss": f"{history.train_loss[0]:.3f} -> {history.train_loss[-1]:.3f}",
        "validation loss": f"{history.val_loss[0]:.3f} -> {history.val_loss[-1]:.3f}",
        "test accuracy": f"{accuracy:.1%}",
        "device": network.device,
        "engine": history.engine,
        "time": f"{elapsed:.2f} s for {arguments.epochs:,} epochs, any compiling included",
    }
    print("\n".join(f"{name:<17}{value}" for name, value in summary.items()))
    if arguments.plot:
        _save_chart(history.plot, arguments.plot)
    return 0


def _bench(arguments: argparse.Namespace) -> int:
    found = survey()
    names = arguments.device or [name for name, usable, _ in found if usable]
    devices = list(dict.fromkeys(map(resolve, names)))
    cases = _cases(arguments)
    cards = [device for device in devices if device != "cpu"]
    uploads = {str(card): sweep.upload_seconds(cases[0].workload, card) for card in cards}
    plan = tqdm(sweep.plan(cases, devices), unit="timing", leave=False, disable=None)
    report = Report([sweep.measure(*job) for job in plan], found, uploads)
    print(report.to_json() if arguments.json else report)
    if arguments.plot:
        _save_chart(report.plot, arguments.plot)
    return int(any(timing.error for timing in report.timings))


def _cases(arguments: argparse.Namespace) -> list[sweep.Case]:
    """Every shape at every batch size; then the first of those, many networks at a time."""
    workloads = [
        Workload(sizes, batch_size, arguments.optimizer, rows=arguments.rows)
        for batch_size in arguments.batch_size
        for sizes in arguments.shape or sweep.SHAPES
    ]
    counts = arguments.networks or ([] if arguments.shape else sweep.NETWORKS)
    cases = [*map(sweep.Case, workloads), *(sweep.Case(workloads[0], n) for n in counts)]
    return list(dict.fromkeys(cases))


def _devices(arguments: argparse.Namespace) -> int:
    print(describe_devices(survey()))
    return 0


def _save_chart(draw: Callable[[Any], object], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    draw(figure.subplots())
    figure.savefig(path, dpi=150)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _networks(text: str) -> int:
    if _count(text) > MOST_NETWORKS:
        raise argparse.ArgumentTypeError(f"expected at most {MOST_NETWORKS:,}, got {text}")
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.split("-")
    if len(sizes) < 2 or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"expected layer sizes such as 13-16-1, got {text!r}")
    return tuple(map(int, sizes))


def _chart_file(text: str) -> Path:
    """Refuse before the work, not after it, a chart that could not be saved."""
    path = Path(text)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"expected a .png, .svg or .pdf file, got {text!r}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    if not find_spec("matplotlib"):
        raise argparse.ArgumentTypeError('charts need Matplotlib: pip install ".[plot]"')
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xpnet", description=xpnet.__doc__)
    parser.add_argument("--version", action="version", version=f"xpnet {xpnet.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)

    def command(name: str, run: Callable[..., int], purpose: str) -> Callable[..., object]:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    _demo_options(command("demo", _demo, "train a small network on synthetic deliveries"))
    _bench_options(command("bench", _bench, "time epochs on each device and engine"))
    command("devices", _devices, "say which devices are usable, and why not")
    return parser


def _demo_options(option: Callable[..., object]) -> None:
    option("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    option("--hidden", type=_count, nargs="*", default=[16], metavar="N", help="widths (16)")
    option("--epochs", type=_count, default=300, metavar="N", help="passes over the data (300)")
    option("--engine", choices=("auto", *sweep.ENGINES), default="auto", help="(auto)")
    option("--seed", type=int, default=0, metavar="N", help="for weights and batch order (0)")
    option("--plot", type=_chart_file, metavar="FILE", help="save the losses as .png, .svg or .pdf")


def _bench_options(option: Callable[..., object]) -> None:
    several = {"nargs": "+", "metavar": "N"}
    shapes = " ".join("-".join(map(str, sizes)) for sizes in sweep.SHAPES)
    networks = (
        f"also time fit_many of up to {MOST_NETWORKS:,} networks, at the first shape and batch "
        "size; above 16, on the compiled engine only (16 256, or none with --shape)"
    )
    option("--shape", type=_shape, nargs="+", help=f"layer sizes, inputs first ({shapes})")
    option("--batch-size", type=_count, **several, default=sweep.BATCH_SIZES, help="(64 1024)")
    option("--networks", type=_networks, **several, help=networks)
    option("--rows", type=_count, default=8192, metavar="N", help="rows an epoch (8192)")
    option("--optimizer", choices=list(LEARNING_RATES), default="sgd", help="(sgd)")
    option("--device", nargs="+", help="cpu, cuda or cuda:N (all that are usable)")
    option("--json", action="store_true", help="print JSON instead of tables")
    option("--plot", type=_chart_file, metavar="FILE", help="chart rows/s as .png, .svg or .pdf")
