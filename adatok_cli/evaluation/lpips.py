"""LPIPS 0.1 on VGG-16, from torchmetrics, which ships its authors' linear layers."""

from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from adatok_cli.backbones.pretrained import hash_tensors
from adatok_cli.core.device import resolve_device
from adatok_cli.core.errors import WeightsError
from adatok_cli.core.torch_guards import building, working_on

VGG_REPOSITORY, VGG_FILE = "timm/vgg16.tv_in1k", "model.safetensors"
VGG_HASH = "441a19f14162bd75"  # of its convolutions: the linear layers were fitted to these and no others
LINEAR_LAYERS = "functional/image/lpips_models/vgg.pth"  # in torchmetrics
LEAST_SIDE_PIXELS = 16  # it halves a picture four times


class Lpips:
    """The mean over a clip's frames."""

    def __init__(self, vgg: Path | None, device: str) -> None:
        self._device = resolve_device(device)
        self._network = _load(vgg, self._device)
        self._scores: list[float] = []

    def add(self, source: np.ndarray, decoded: np.ndarray) -> None:
        """Each is RGB [3, height, width] uint8."""
        if min(source.shape[1:]) >= LEAST_SIDE_PIXELS:
            with working_on(self._device):
                pair = torch.from_numpy(np.stack([source, decoded])).to(self._device).float() / 127.5 - 1
                self._scores.append(self._network(*pair.split(1)).item())

    def finish(self) -> float | None:
        return float(np.mean(self._scores)) if self._scores else None


@cache
def _load(vgg: Path | None, device: torch.device) -> nn.Module:
    try:
        import torchvision  # noqa: F401 (it raises RuntimeError beside another build of torch)

        # The public class would fetch VGG-16 from a fixed address, and cannot be given a file.
        from torchmetrics.functional.image.lpips import _NoTrainLpips
    except (ImportError, RuntimeError) as error:
        raise WeightsError(f'it needs more packages ({error}); run: pip install "adatok[lpips]"') from error
    convolutions = _convolutions(vgg or _from_hub())
    with building():
        network = _NoTrainLpips(net="vgg", pnet_rand=True, pretrained=False)
        # torchmetrics' own load fails, as its file is too old for `weights_only`. It is trusted as its code is.
        with files("torchmetrics").joinpath(LINEAR_LAYERS).open("rb") as file:
            linear = torch.load(file, map_location="cpu", weights_only=False)
        layers = {name.removeprefix("lin"): tensor for name, tensor in linear.items()}
        network.get_submodule("lins").load_state_dict(layers)
        # Its slices keep torchvision's numbers: slice2.5.weight is features.5.weight.
        names = network.net.state_dict()
        network.net.load_state_dict({name: convolutions["features." + name.partition(".")[2]] for name in names})
    with working_on(device):
        return network.to(device)


def _from_hub() -> Path:
    from adatok_cli.backbones.hub import fetch_folder

    return fetch_folder(VGG_REPOSITORY, [[VGG_FILE]], option="--vgg") / VGG_FILE


def _convolutions(path: Path) -> dict[str, Tensor]:
    remedy = f"give --vgg the {VGG_FILE} of {VGG_REPOSITORY}"
    try:
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith("features.")]  # noqa: SIM118 (it is no dict)
            tensors = {name: file.get_tensor(name).float() for name in names}
    except (OSError, SafetensorError) as error:
        raise WeightsError(f"{path} is not a readable safetensors file; {remedy}") from error
    if hash_tensors(tensors) != VGG_HASH:
        raise WeightsError(f"{path} is not the VGG-16 that LPIPS is built on; {remedy}")
    return tensors
