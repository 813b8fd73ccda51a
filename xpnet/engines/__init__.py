"""Ways to run the steps in `model`. An engine knows array operations, never networks."""

from ..devices import Device
from ..errors import check_choice
from .eager import EagerEngine
from .jobs import Engine

ENGINES = ("auto", "eager", "compiled")


def select(name: str, device: Device, small: bool = False, tf32: bool = False) -> Engine:
    """The engine called `name` on `device`. "auto" does not compile for a `small` job."""
    check_choice("engine", name, ENGINES)
    if name == "eager" or (name == "auto" and (small or device.kind != "cpu")):
        return EagerEngine(device)
    if device.kind == "cpu":
        from .cpu import CpuEngine

        return CpuEngine()
    raise ValueError(f'engine="compiled" runs on the CPU and on CUDA, not on {device}')
