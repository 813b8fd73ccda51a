"""Present a sweep: as tables, as JSON or as a chart."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from xpnet.bench.sweep import Case, Timing
from xpnet.bench.tables import figure, format_table


@dataclass(frozen=True)
class Report:
    """The timings of a sweep, the devices that were looked for, and each upload's seconds."""

    timings: list[Timing]
    devices: list[tuple[str, bool, str]]
    uploads: dict[str, float]

    def speedup(self, case: Case, card: str, engine: str | None = None) -> float | None:
        """The card's speed over the CPU's, on one engine or with each on its best."""
        cpu, gpu = self._best(case, "cpu", engine), self._best(case, card, engine)
        return cpu / gpu if cpu and gpu else None

    def crossovers(self) -> Iterator[dict[str, Any]]:
        """For each card, batch size and engine, the least width from which the card always wins.

        Only single networks with one hidden layer count. The width is None if there is none.
        """
        cases = [c for c in self._cases() if c.networks == 1 and len(c.workload.sizes) == 3]
        cases.sort(key=lambda case: case.workload.sizes[1], reverse=True)
        for card in self._cards():
            for batch_size in sorted({case.workload.batch_size for case in cases}):
                widest_first = [c for c in cases if c.workload.batch_size == batch_size]
                for engine in ("eager", None):
                    width = self._winning_width(widest_first, card, engine)
                    found = {"engine": engine or "best", "width": width}
                    yield {"device": card, "batch_size": batch_size, **found}

    def to_json(self) -> str:
        """Everything that the tables show, in seconds."""
        devices = [dict(zip(("name", "usable", "detail"), d, strict=True)) for d in self.devices]
        timings = [
            {
                **asdict(timing.case.workload),
                "networks": timing.case.networks,
                **{key: value for key, value in vars(timing).items() if key != "case"},
                "rows_per_second": timing.rows_per_second,
            }
            for timing in self.timings
        ]
        content = {"devices": devices, "upload_seconds": self.uploads, "timings": timings}
        comparison = {"speedups": list(self._speedups()), "crossovers": list(self.crossovers())}
        return json.dumps(content | comparison, indent=1)

    def __str__(self) -> str:
        rows = self.timings[0].case.workload.rows
        parts = [
            describe_devices(self.devices),
            f"Epochs of {rows:,} rows. The eager engine is plain NumPy, or plain CuPy. The first "
            "call is one epoch\nwith any compiling, and is no part of the other figures.",
            self._timings_table(),
            "\n".join(f"{_label(t)} failed: {t.error}" for t in self.timings if t.error),
            "\n".join(
                f"Upload to {d}: {figure(s * 1e3)} ms, once." for d, s in self.uploads.items()
            ),
            self._speedups_table(),
            "\n".join(_crossover_sentence(**found) for found in self.crossovers()),
        ]
        return "\n\n".join(filter(None, parts))

    def plot(self, ax: Any) -> None:
        """Draw the rows a second of each device and engine, case by case."""
        names = [_name(case) for case in self._cases()]
        for series in dict.fromkeys((t.device, t.engine) for t in self.timings):
            done = [t for t in self.timings if (t.device, t.engine) == series and not t.error]
            places = [names.index(_name(timing.case)) for timing in done]
            ax.plot([t.rows_per_second for t in done], places, "o", label=", ".join(series))
        ax.set_yticks(range(len(names)), names)
        ax.set(xscale="log", xlabel="rows a second", ylim=(len(names) - 0.5, -0.5))
        ax.grid(alpha=0.3)
        ax.legend()

    def _cases(self) -> list[Case]:
        return list(dict.fromkeys(timing.case for timing in self.timings))

    def _cards(self) -> list[str]:
        names = dict.fromkeys(timing.device for timing in self.timings)
        return [name for name in names if name != "cpu"] if "cpu" in names else []

    def _best(self, case: Case, device: str, engine: str | None) -> float | None:
        ran = (t for t in self.timings if (t.case, t.device) == (case, device))
        times = (t.epoch_seconds for t in ran if engine in (t.engine, None) and t.epoch_seconds)
        return min(times, default=None)

    def _winning_width(self, widest_first: list[Case], card: str, engine: str | None) -> int | None:
        width = None
        for case in widest_first:
            if (self.speedup(case, card, engine) or 0) <= 1:
                break
            width = case.workload.sizes[1]
        return width

    def _speedups(self) -> Iterator[dict[str, Any]]:
        for card in self._cards():
            for case in self._cases():
                eager, best = self.speedup(case, card, "eager"), self.speedup(case, card)
                yield {"case": _name(case), "device": card, "eager": eager, "best": best}

    def _timings_table(self) -> str:
        labels = ["network", "device", "engine"]
        rows = [
            [
                _name(t.case),
                t.device,
                f"{t.engine}: {t.path}" if t.path and t.engine != "eager" else t.engine,
                _cell(t.epoch_seconds, 1e3),
                _cell(t.rows_per_second),
                _cell(t.first_call_seconds, 1e3),
            ]
            for t in self.timings
        ]
        return format_table([*labels, "ms/epoch", "rows/s", "first call, ms"], rows, len(labels))

    def _speedups_table(self) -> str:
        header = ["GPU speed over CPU", "device", "CuPy / NumPy", "best / best"]
        rows = [
            [s["case"], s["device"], _cell(s["eager"]), _cell(s["best"])] for s in self._speedups()
        ]
        return format_table(header, rows, labels=2) if rows else ""


def describe_devices(devices: Iterable[tuple[str, bool, str]]) -> str:
    """One line for each entry of `xpnet.devices.survey`."""
    return "\n".join(
        f"{name}: {'usable' if usable else 'not usable'}. {detail}"
        for name, usable, detail in devices
    )


def _name(case: Case) -> str:
    count = f"{case.networks:,} x " if case.networks > 1 else ""
    return f"{count}{case.workload.shape}, batch {case.workload.batch_size}"


def _label(timing: Timing) -> str:
    return f"{_name(timing.case)} on {timing.device} ({timing.engine})"


def _cell(value: float | None, scale: float = 1) -> str:
    return "-" if value is None else figure(value * scale)


def _crossover_sentence(device: str, batch_size: int, engine: str, width: int | None) -> str:
    result = f"wins from {width:,} neurons up" if width else "does not win at the widest network"
    return f"Batch {batch_size}, {engine} engines: {device} {result}."
