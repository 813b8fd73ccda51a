"""Fast multilayer networks on NumPy or CuPy, from one array API source."""

__version__ = "0.1.0"
