"""Fréchet Video Distance: I3D's features of 16 frames at a time, and torchmetrics' distance between two sets."""

import hashlib
import io
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.jit._serialization import load as load_torchscript  # torch no longer exports it

from adatok_cli.core.device import resolve_device
from adatok_cli.core.errors import WeightsError
from adatok_cli.core.torch_guards import working_on

# StyleGAN-V's i3d_torchscript.pt. TorchScript is code, so no other file is run, nor are its figures called FVD.
I3D_SHA256 = "bec6519f66ea534e953026b4ae2c65553c17bf105611c746d904657e5860a5e2"
PIECE_FRAMES = 16


class Features:
    """Of each whole piece of a clip, and of its decoded frames."""

    def __init__(self, i3d: Path, device: str) -> None:
        self._device = resolve_device(device)
        self._network = _load(i3d, self._device)
        self._frames: list[np.ndarray] = []
        self._features: list[np.ndarray] = []

    def add(self, source: np.ndarray, decoded: np.ndarray) -> None:
        """Each is RGB [3, height, width] uint8."""
        self._frames.append(np.stack([source, decoded]))
        if len(self._frames) == PIECE_FRAMES:
            with working_on(self._device):
                pair = torch.from_numpy(np.stack(self._frames, 2)).to(self._device).float()
                features = self._network(pair, rescale=True, resize=True, return_features=True)
                self._features.append(features.cpu().numpy())
            self._frames.clear()

    def finish(self) -> np.ndarray | None:
        """[2, pieces, features], or None for a clip shorter than a piece."""
        return np.stack(self._features, 1) if self._features else None


def frechet_distance(source: np.ndarray, decoded: np.ndarray) -> float | None:
    """Between two sets [pieces, features]. One piece has no covariance."""
    from torchmetrics.image.fid import FrechetInceptionDistance

    if len(source) < 2:
        return None
    metric = FrechetInceptionDistance(_Given(source.shape[1]))
    metric.update(torch.from_numpy(source).double(), real=True)
    metric.update(torch.from_numpy(decoded).double(), real=False)
    return max(float(metric.compute()), 0.0)  # rounding can take equal sets below 0


class _Given(nn.Identity):
    """Stands where the metric's own network would, for features that are already computed."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.num_features = count


@cache
def _load(path: Path, device: torch.device) -> nn.Module:
    if not find_spec("torchmetrics"):
        raise WeightsError('FVD needs more packages; run: pip install "adatok[fvd]"')
    remedy = "give --i3d the i3d_torchscript.pt of StyleGAN-V"
    try:
        data = path.read_bytes()
    except OSError as error:
        raise WeightsError(f"{path} cannot be read ({error.strerror}); {remedy}") from error
    if hashlib.sha256(data).hexdigest() != I3D_SHA256:
        raise WeightsError(f"{path} is not the I3D that FVD is built on; {remedy}")
    with working_on(device), warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        return load_torchscript(io.BytesIO(data), map_location=device).eval()
