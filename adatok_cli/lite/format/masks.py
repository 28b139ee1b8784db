"""How a mask is entropy-coded. Kept blocks are so cheap that a packed mask would be a large part of the file."""

from collections.abc import Sequence

import numpy as np

from adatok_cli.core.errors import DamagedFileError
from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.kernels.range_coder import Coder, Contexts, Model, code_bit, finish_encoding
from adatok_cli.lite.format.flags import LARGE_BLOCKS
from adatok_cli.tokens.protocol import LEVELS, Slot

DENSITIES, NEAR_PATTERNS = 16, 16
MOST_BYTES_A_TOKEN = 3
contexts = Contexts()
BY_NEAR = contexts.add(5 * LEVELS, NEAR_PATTERNS, version_1=LEVELS)  # then again for each corner of an area
BY_AROUND = contexts.add(6, 6, 3)
BY_DENSITY = contexts.add(4 * DENSITIES, 3, version_1=DENSITIES)  # likewise, by whether it is on the edges of a root


def check_counts(counts: Sequence[int], tokens: int) -> None:
    if not all(0 <= count <= tokens for count in counts):
        raise DamagedFileError("a segment's kept counts do not fit its frames")


class CodedMasks:
    """A span's masks in one stream."""

    def __init__(self, grid: tuple[int, int], model: Model, flags: int) -> None:
        self._model, self._flags = model, flags
        self._previous = np.zeros(grid, bool)

    def pack(self, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> bytes:
        coder = self._model.encoder(len(masks) * self._previous.size * MOST_BYTES_A_TOKEN)
        self._code(coder, slots, masks, [int(np.count_nonzero(mask)) for mask in masks])
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot], counts: Sequence[int]) -> list[np.ndarray]:
        check_counts(counts, self._previous.size)
        masks = [np.zeros_like(self._previous) for _ in slots]
        self._code(self._model.decoder(data), slots, masks, counts)
        return masks

    def _code(self, coder: Coder, slots: Sequence[Slot], masks: Sequence[np.ndarray], counts: Sequence[int]) -> None:
        for slot, mask, count in zip(slots, masks, counts, strict=True):
            code_mask(coder, mask, self._previous, int(count), slot.level, self._flags)
            self._previous = mask


@hot
def _at(mask: np.ndarray, row: int, column: int) -> int:
    return int(0 <= row < mask.shape[0] and 0 <= column < mask.shape[1] and mask[row, column])


@kernel
def code_mask(coder: Coder, mask: np.ndarray, previous: np.ndarray, kept: int, level: int, flags: int) -> None:
    """Code a mask with `kept` bits set. Once the count settles the rest, nothing more is written."""
    remaining, density = mask.size, 0  # half octaves of the share of the remaining tokens that is kept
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
                while density and (kept * kept) << density >= remaining * remaining:
                    density -= 1
                while density < DENSITIES - 1 and (kept * kept) << (density + 1) < remaining * remaining:
                    density += 1
                corner = 1 + 2 * (y & 1) + (x & 1) if flags & LARGE_BLOCKS else 0
                inside_root = 2 * (y & 3 != 0) + (x & 3 != 0) if flags & LARGE_BLOCKS else 0
                a = BY_NEAR + (corner * LEVELS + level) * NEAR_PATTERNS + near
                b = BY_AROUND + (far * 6 + before) * 3 + left + above
                c = BY_DENSITY + (inside_root * DENSITIES + density) * 3 + left + above
                bit = code_bit(coder, a, b, c, int(mask[y, x]))
            mask[y, x] = bit
            kept -= bit
            remaining -= 1
