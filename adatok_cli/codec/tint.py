"""Shows the mask in the picture."""

import numpy as np

from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.media import Planes

_BLUE = {"yuv420": (96, 208, 84), "rgb": (24, 96, 255)}  # at 8 bits


def tint_dropped(planes: Planes, mask: np.ndarray, spec: BackboneSpec, bit_depth: int) -> Planes:
    """Blend the pixels of dropped tokens half way to blue. `mask` is [rows, columns] bool, true where kept."""
    tinted = []
    for index, (plane, level) in enumerate(zip(planes, _BLUE[spec.pixel_format], strict=True)):
        side = spec.pixel_stride // 2 if index and spec.pixel_format == "yuv420" else spec.pixel_stride
        kept = mask.repeat(side, 0).repeat(side, 1)[: plane.shape[0], : plane.shape[1]]
        tinted.append(np.where(kept, plane, (plane >> 1) + (level << (bit_depth - 8)) // 2))
    return tinted[0], tinted[1], tinted[2]
