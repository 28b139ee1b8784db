"""adatok: a video codec that stores only the latent tokens that changed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from adatok_cli.core.errors import AdatokError

if TYPE_CHECKING:
    from adatok_cli.api.codec import Codec
    from adatok_cli.api.dataset import TokenBatch, TokenDataset, pack
    from adatok_cli.api.export import export_tokens
    from adatok_cli.api.tokens import Tokens, read_random_window, read_tokens
    from adatok_cli.backbones.adapter import Adapter
    from adatok_cli.lit.model import LIT
    from adatok_cli.tokens.rule import MaskCache, temporal_l1_mask

# Imported on first use, because every command imports this package and most of them need no torch.
_MODULES = {
    "Adapter": "backbones.adapter",
    "Codec": "api.codec",
    "LIT": "lit.model",
    "MaskCache": "tokens.rule",
    "TokenBatch": "api.dataset",
    "TokenDataset": "api.dataset",
    "Tokens": "api.tokens",
    "export_tokens": "api.export",
    "pack": "api.dataset",
    "read_random_window": "api.tokens",
    "read_tokens": "api.tokens",
    "temporal_l1_mask": "tokens.rule",
}

__all__ = [
    "LIT",
    "Adapter",
    "AdatokError",
    "Codec",
    "MaskCache",
    "TokenBatch",
    "TokenDataset",
    "Tokens",
    "export_tokens",
    "pack",
    "read_random_window",
    "read_tokens",
    "temporal_l1_mask",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
