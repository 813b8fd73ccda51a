"""The mathematics of a network, as pure functions of an array API namespace `xp`.

Every array has two dimensions. Nothing here imports an array library or asks which device it
is on, so the same lines run on NumPy, on CuPy, and under the tracer of the compiled engines.

Read `passes` first, then `layers`, `losses` and `steps`.
"""
