"""Numba support, short vectors and the range coder."""
