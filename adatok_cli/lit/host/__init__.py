"""Mending on a CPU, in kernels and without torch. Tests hold it to the plain way, which is the rest of `lit/`."""
