"""A span's masks as a packed bitmask."""

from collections.abc import Sequence

import numpy as np

from adatok_cli.core.errors import DamagedFileError
from adatok_cli.tokens.protocol import Slot


class PackedMasks:
    """One bit a token, row by row and step by step."""

    def __init__(self, grid: tuple[int, int]) -> None:
        self._grid = grid

    def pack(self, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> bytes:
        return np.packbits(np.stack(masks)).tobytes()

    def unpack(self, data: bytes, slots: Sequence[Slot], counts: Sequence[int]) -> list[np.ndarray]:
        bit_count = len(slots) * self._grid[0] * self._grid[1]
        if len(data) != -(-bit_count // 8):
            raise DamagedFileError("a segment's masks have the wrong size")
        masks = np.unpackbits(np.frombuffer(data, np.uint8), count=bit_count).view(bool).reshape(-1, *self._grid)
        if [np.count_nonzero(mask) for mask in masks] != list(counts):
            raise DamagedFileError("a segment's masks do not match its kept counts")
        return list(masks)
