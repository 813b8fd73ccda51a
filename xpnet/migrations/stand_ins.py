"""The classes inside the estimators of xpnet 0.1.0, with their fields and none of their methods."""

from collections import namedtuple
from types import SimpleNamespace

# A named tuple is pickled as its values in order.
Columns = namedtuple("Columns", "x nonzero y")
Kind = namedtuple(
    "Kind", "name activation ramps evidence reach first_pace gate_pace toll decay length"
)
Moments = namedtuple("Moments", "mean deviation")
Part = namedtuple("Part", "kind epochs networks share")
Reading = namedtuple("Reading", "kind style unit lenient")
Scaler = namedtuple("Scaler", "centre scale")
Tally = namedtuple("Tally", "rows weight columns settled edited")


# Any other object is pickled as its attributes.
class Category(SimpleNamespace):
    """Has `codes`, `shares` and `means`."""


class Course(SimpleNamespace):
    """Has `rows`, `best`, `stalls`, `cuts`, `converged` and `ahead`."""


class Encoder(SimpleNamespace):
    """Has `readings` and `features`."""


class Number(SimpleNamespace):
    """Has `median`, `spread`, `edges`, `mean`, `gain`, `ramp_means` and `ramp_gain`."""


class Shuffles(SimpleNamespace):
    """Has `_rng`, `_origin`, `_rows`, `_drawn` and `_order`."""


class Weights(SimpleNamespace):
    """Has `checkpoint`, `engine`, `_device`, `edited`, `_shown` and `_agreed`."""
