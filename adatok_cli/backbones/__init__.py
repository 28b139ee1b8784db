"""Frozen autoencoders behind one protocol."""

from functools import cache

from adatok_cli.backbones.lite import Lite
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.coding import BackboneSpec
from adatok_cli.device import resolve_device
from adatok_cli.errors import UsageError, WeightsError


@cache
def load_backbone(name: str, device: str = "auto") -> Backbone:
    """Load a backbone by name, once per process. `lite` imports no torch."""
    if name == "lite":
        return Lite()
    if name != "sd-vae":
        raise UsageError(f"there is no backbone called {name!r}")
    from adatok_cli.backbones.pretrained import load_sd_vae

    return load_sd_vae(resolve_device(device))


def backbone_for(spec: BackboneSpec, override: str | None, device: str = "auto") -> Backbone:
    """The backbone that a file was made with."""
    backbone = load_backbone(override or spec.name, device)
    if backbone.spec.weights_hash != spec.weights_hash:
        raise WeightsError("the file was made with other weights; pass --backbone with the right ones")
    return backbone
