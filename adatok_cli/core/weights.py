"""Where the shipped weights are."""

from importlib.resources import files
from pathlib import Path


def shipped_path(name: str) -> Path:
    """The path of `weights/<name>.safetensors`, in a checkout or an installed wheel."""
    return Path(str(files("adatok_weights") / f"{name}.safetensors"))
