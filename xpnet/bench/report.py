"""Present a sweep: as tables, as JSON or as a chart."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import cycle, product, takewhile
from typing import Any

from xpnet.bench.sweep import Case, Timing
from xpnet.bench.tables import figure, format_table

_COMPARISONS = {"eager": "CuPy / NumPy", "best": "best / best"}


@dataclass(frozen=True)
class Crossover:
    """The least width from which a card beats the CPU at every wider one, or None."""

    device: str
    engines: str
    inputs: int
    outputs: int
    batch_size: int
    widest: int
    width: int | None

    def __str__(self) -> str:
        family = f"{self.inputs}-N-{self.outputs}, batch {self.batch_size}"
        lost = f"does not win at {self.widest:,} neurons, the widest timed"
        result = f"wins from {self.width:,} neurons up" if self.width else lost
        return f"{family}, {_COMPARISONS[self.engines]}: {self.device} {result}."


@dataclass(frozen=True)
class Report:
    """The timings of a sweep, the devices that were looked for, and each upload's seconds."""

    timings: list[Timing]
    devices: list[tuple[str, bool, str]]
    uploads: dict[str, float]

    def speedup(self, case: Case, card: str, engines: str) -> float | None:
        """The card's speed over the CPU's, both on their "eager" engine or each on its "best"."""
        cpu, gpu = (self._seconds(case, device, engines) for device in ("cpu", card))
        return cpu / gpu if cpu and gpu else None

    def crossovers(self) -> Iterator[Crossover]:
        """One for each family of single networks that differ only in their one hidden layer."""
        families: dict[tuple[int, int, int], dict[int, Case]] = {}
        for case in self._cases():
            if case.networks == 1 and len(case.workload.sizes) == 3:
                inputs, width, outputs = case.workload.sizes
                families.setdefault((inputs, outputs, case.workload.batch_size), {})[width] = case
        for card, family, engines in product(self._cards(), families, _COMPARISONS):
            ratios = {w: self.speedup(case, card, engines) for w, case in families[family].items()}
            wins = {width: ratio > 1 for width, ratio in ratios.items() if ratio}
            if wins:
                winning = takewhile(wins.__getitem__, sorted(wins, reverse=True))
                yield Crossover(card, engines, *family, max(wins), min(winning, default=None))

    def to_json(self) -> str:
        """Everything that the tables show, in seconds."""
        devices = [dict(zip(("name", "usable", "detail"), d, strict=True)) for d in self.devices]
        timings = [
            vars(timing) | _describe(timing.case) | {"rows_per_second": timing.rows_per_second}
            for timing in self.timings
        ]
        speedups = [
            _describe(case) | {"device": card} | self._speedups(case, card)
            for card, case in product(self._cards(), self._cases())
        ]
        content = {
            "devices": devices,
            "upload_seconds": self.uploads,
            "timings": timings,
            "speedups": speedups,
            "crossovers": [asdict(crossover) for crossover in self.crossovers()],
        }
        return json.dumps(content, indent=1)

    def __str__(self) -> str:
        rows = self.timings[0].case.workload.rows
        failures = [t for t in self.timings if t.error]
        parts = [
            describe_devices(self.devices),
            f"Epochs of {rows:,} rows. The eager engine is plain NumPy, or plain CuPy. The first "
            "call is one epoch\nwith any compiling, and is no part of the other figures.",
            self._timings_table(),
            "\n".join(f"{t.case} on {t.device} ({t.engine}) failed: {t.error}" for t in failures),
            "\n".join(
                f"Copying the first network's data to {card} takes {figure(time * 1e3)} ms, once."
                for card, time in self.uploads.items()
            ),
            self._speedups_table() if self._cards() else "",
            "\n".join(map(str, self.crossovers())),
        ]
        return "\n\n".join(filter(None, parts))

    def plot(self, ax: Any) -> None:
        """Draw the rows a second of each device and engine, case by case."""
        cases, timings = self._cases(), [timing for timing in self.timings if not timing.error]
        everyone = dict.fromkeys((timing.device, timing.engine) for timing in timings)
        for series, marker in zip(everyone, cycle("os^D")):
            done = [t for t in timings if (t.device, t.engine) == series]
            places = [cases.index(timing.case) for timing in done]
            ax.plot([t.rows_per_second for t in done], places, marker, label=", ".join(series))
        ax.set_yticks(range(len(cases)), [str(case) for case in cases])
        ax.set(xscale="log", ylim=(len(cases) - 0.5, -0.5))
        ax.set_xlabel("rows a second (further right is faster)")
        ax.grid(alpha=0.3)
        if timings:
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)

    def _cases(self) -> list[Case]:
        return list(dict.fromkeys(timing.case for timing in self.timings))

    def _cards(self) -> list[str]:
        """The devices that can be compared with the CPU."""
        names = dict.fromkeys(timing.device for timing in self.timings)
        return [name for name in names if name != "cpu"] if "cpu" in names else []

    def _seconds(self, case: Case, device: str, engines: str) -> float | None:
        ran = (t for t in self.timings if (t.case, t.device) == (case, device))
        times = (t.epoch_seconds for t in ran if engines in (t.engine, "best") and t.epoch_seconds)
        return min(times, default=None)

    def _speedups(self, case: Case, card: str) -> dict[str, Any]:
        return {engines: self.speedup(case, card, engines) for engines in _COMPARISONS}

    def _timings_table(self) -> str:
        labels = ["network", "device", "engine"]
        rows = [
            [
                str(t.case),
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
        rows = [
            [str(case), card, *map(_cell, self._speedups(case, card).values())]
            for card, case in product(self._cards(), self._cases())
        ]
        return format_table(["GPU speed over CPU", "device", *_COMPARISONS.values()], rows, 2)


def describe_devices(devices: Iterable[tuple[str, bool, str]]) -> str:
    """One line for each entry of `xpnet.devices.survey`."""
    return "\n".join(
        f"{name}: {'usable' if usable else 'not usable'}. {detail}"
        for name, usable, detail in devices
    )


def _describe(case: Case) -> dict[str, Any]:
    names = ("sizes", "batch_size", "optimizer", "rows")
    settings = {name: getattr(case.workload, name) for name in names}
    return {"case": str(case), **settings, "networks": case.networks}


def _cell(value: float | None, scale: float = 1) -> str:
    return "-" if value is None else figure(value * scale)
