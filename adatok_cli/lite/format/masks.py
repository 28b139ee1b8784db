"""A span's masks, range-coded."""

from collections.abc import Sequence

import numpy as np

from adatok_cli.core.errors import DamagedFileError
from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.range_coder import Coder, Contexts, code_bit, finish_encoding
from adatok_cli.lite.format.priors import prior_model
from adatok_cli.tokens.protocol import LEVELS, Slot

DENSITIES = 16
contexts = Contexts()
BY_NEAR = contexts.add(LEVELS, 16)
BY_AROUND = contexts.add(6, 6, 3)
BY_DENSITY = contexts.add(DENSITIES, 3)


class CodedMasks:
    """For block storage, where tokens are so cheap that a packed mask would be a large part of the file."""

    def __init__(self, grid: tuple[int, int]) -> None:
        self.model = prior_model("masks")
        self._previous = np.zeros(grid, bool)

    def pack(self, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> bytes:
        coder = self.model.encoder(len(masks) * self._previous.size * 3)
        self._code(coder, slots, masks, [int(np.count_nonzero(mask)) for mask in masks])
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot], counts: Sequence[int]) -> list[np.ndarray]:
        if not all(0 <= count <= self._previous.size for count in counts):
            raise DamagedFileError("a segment's kept counts do not fit its frames")
        masks = [np.zeros_like(self._previous) for _ in slots]
        self._code(self.model.decoder(data), slots, masks, counts)
        return masks

    def _code(self, coder: Coder, slots: Sequence[Slot], masks: Sequence[np.ndarray], counts: Sequence[int]) -> None:
        for slot, mask, count in zip(slots, masks, counts, strict=True):
            code_mask(coder, mask, self._previous, int(count), slot.level)
            self._previous = mask


@inner
def _at(mask: np.ndarray, row: int, column: int) -> int:
    return int(0 <= row < mask.shape[0] and 0 <= column < mask.shape[1] and mask[row, column])


@kernel
def code_mask(coder: Coder, mask: np.ndarray, previous: np.ndarray, kept: int, level: int) -> None:
    """Code a mask with `kept` bits set. Once the count settles the rest, nothing more is written."""
    remaining = mask.size
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            if kept == 0:
                return
            bit = 1
            if kept < remaining:
                left, above = _at(mask, y, x - 1), _at(mask, y - 1, x)
                near = left + 2 * above + 4 * _at(mask, y - 1, x - 1) + 8 * _at(mask, y - 1, x + 1)
                far = _at(mask, y, x - 2) + _at(mask, y - 2, x) + _at(mask, y - 1, x + 2) + _at(mask, y - 1, x - 2)
                far += _at(mask, y - 2, x + 1)
                before = 2 * _at(previous, y, x) + _at(previous, y, x + 1) + _at(previous, y + 1, x)
                before += _at(previous, y + 1, x + 1)
                density = 0  # half octaves of the share of the remaining tokens that is kept
                while density < DENSITIES - 1 and kept * kept << density + 1 < remaining * remaining:
                    density += 1
                a, b = BY_NEAR + level * 16 + near, BY_AROUND + (far * 6 + before) * 3 + left + above
                bit = code_bit(coder, a, b, BY_DENSITY + density * 3 + left + above, int(mask[y, x]))
            mask[y, x] = bit
            kept -= bit
            remaining -= 1
