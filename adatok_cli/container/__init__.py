"""The bytes of an .adatok file, as docs/format.md specifies them. Imports none of torch, numba and av."""
