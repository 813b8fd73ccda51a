"""Staged programs: the whole card runs one level after another, as kernels and cuBLAS calls."""
