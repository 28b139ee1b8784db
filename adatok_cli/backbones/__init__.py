"""Frozen autoencoders behind one protocol."""

from dataclasses import dataclass
from typing import cast

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.core.coding import BackboneSpec, Coding, OwnBackbone
from adatok_cli.core.device import resolve_device
from adatok_cli.core.errors import DamagedFileError, WeightsError
from adatok_cli.lite.backbone import Lite

# The only names that a file's header can make adatok load: each stands for one fixed model.
NAMES = ("lite", "sd-vae", "cosmos", "omni")
ADAPTER_PREFIX = "torch:"  # before the class name of a user's own autoencoder

_LITE = Lite()


def load_backbone(name: str | OwnBackbone, device: str = "auto") -> Backbone:
    """Load one of NAMES, a hub id, or a local folder or checkpoint, once per process. `lite` imports no torch."""
    if name == "lite":
        return _LITE
    if isinstance(name, OwnBackbone):
        return name.load(device)
    from adatok_cli.backbones.catalogue import load_pretrained

    return load_pretrained(name, resolve_device(device))


def backbone_for(spec: BackboneSpec, override: str | OwnBackbone | None, device: str = "auto") -> Backbone:
    """The backbone that decodes a file. `spec` is from its header, so untrusted; `override` is the user's choice."""
    is_own = spec.name.startswith(ADAPTER_PREFIX)
    remedy = "give Codec(backbone=...) its Adapter" if is_own else "pass --backbone with its hub id or folder"
    if override is None and spec.name not in NAMES:
        raise WeightsError(f"made with the backbone {spec.name!r}, which is only loaded when you name it; {remedy}")
    # lite has no weights to look for, so one --backbone serves a batch that mixes it with another.
    backbone = load_backbone(spec.name if override is None or spec.name == "lite" else override, device)
    if backbone.spec.weights_hash != spec.weights_hash:
        raise WeightsError(
            f"made with {spec.name!r} weights {spec.weights_hash!r}, but the loaded weights are "
            f"{backbone.spec.weights_hash!r}; {remedy}, with the right ones"
        )
    if _token_shape(backbone.spec) != _token_shape(spec):
        raise DamagedFileError("the header describes tokens that its backbone does not make; encode the source again")
    return backbone


@dataclass(frozen=True)
class _SpecOnly:
    spec: BackboneSpec


def without_weights(spec: BackboneSpec, coding: Coding) -> Backbone:
    """All of a file's backbone that reading and inpainting use: its spec, and its exact transform if it has one."""
    if spec.name == "lite":
        return backbone_for(spec, None)
    if coding.storage == "blocks":
        raise DamagedFileError("holds blocks of pixels, which its backbone does not make; encode the source again")
    return cast(Backbone, _SpecOnly(spec))


def _token_shape(spec: BackboneSpec) -> tuple[int, int, int, str]:
    return spec.channels, spec.frame_stride, spec.pixel_stride, spec.pixel_format
