"""The layers of the Latent Inpainting Transformer, in its two sizes."""

import numpy as np
import torch
from torch import nn

from adatok_cli.lit.config import MENDING_SIGNALS, SIZES, Config
from adatok_cli.lit.features import feature_count
from adatok_cli.lit.latent_head import LatentHead
from adatok_cli.lit.pixel_head import PixelHead
from adatok_cli.lit.plan import FACTS
from adatok_cli.lit.transformer import Transformer
from adatok_cli.lite.backbone import Lite

PIXEL_CANDIDATES = 4  # the filter bank does the work of the last, a smoothed picture


class Network(nn.Module):
    """One transformer, and a head for each job: `refill` under last-kept, and for `lite`'s blocks `mend`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, size = config, SIZES[config.size]
        has_pixels = config.backbone_hash == Lite.spec.weights_hash
        self.transformer = Transformer(*(size.pixel_transformer if has_pixels else size.transformer))
        width = self.transformer.width
        self.refill: LatentHead | PixelHead
        self.mend: PixelHead | None = None
        if has_pixels:
            self.refill = PixelHead(*size.refill, PIXEL_CANDIDATES, feature_count(0), width)
            self.mend = PixelHead(*size.mend, MENDING_SIGNALS, FACTS, width)
        else:
            self.refill = LatentHead(config.channels, width)

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by name, as `files.serialise` takes them."""
        return {name: tensor.to("cpu", torch.float16).numpy() for name, tensor in self.state_dict().items()}

    @property
    def device(self) -> torch.device:
        return self.transformer.norm.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.transformer.norm.weight.dtype
