"""Numbers and lists of numbers as bytes, and a cursor that reads them back from untrusted data."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from adatok_cli.core.errors import DamagedFileError

MAX_ENTRIES = 1 << 16  # of all lists and maps under one cursor, since a byte of file can become a Python object
_RICE_PARAMETER_BITS = 5


def unsigned(value: int) -> bytes:
    """LEB128: seven bits a byte, lowest first, with the top bit set on all but the last."""
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    groups.append(value)
    return bytes(groups)


def signed(value: int) -> bytes:
    """Zigzag: 0, -1, 1, -2 become 0, 1, 2, 3."""
    return unsigned(2 * value if value >= 0 else -2 * value - 1)


def blob(data: bytes) -> bytes:
    return unsigned(len(data)) + data


def column(values: Iterable[int]) -> bytes:
    """Any number of signed values, as a blob."""
    data = bytearray()
    for value in values:
        data += signed(value)
    return blob(bytes(data))


def repeats(values: Iterable[int]) -> bytes:
    """Pairs of a signed value and how often it repeats."""
    return b"".join(signed(value) + unsigned(len(list(same))) for value, same in groupby(values))


def rice(values: Sequence[int]) -> bytes:
    """A Rice code with the best parameter, which is about half the size of a byte or two for each value."""
    shifts = range(max(values).bit_length() + 1)
    shift = min(shifts, key=lambda shift: sum((value >> shift) + shift for value in values))
    bits, length = shift, _RICE_PARAMETER_BITS
    for value in values:
        length += value >> shift
        bits |= (1 | value % (1 << shift) << 1) << length
        length += 1 + shift
    return bits.to_bytes(-(-length // 8), "little")


class Cursor:
    """Reads what the functions above write. Raises DamagedFileError rather than read past the end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0
        self._entries = 0

    def take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > len(self._data):
            raise DamagedFileError("a field runs past the end of its part")
        return self._data[start : self._position]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._position)

    def finish(self) -> None:
        if self.rest():
            raise DamagedFileError("a part has bytes after its last field")

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, 63, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise DamagedFileError("a number has more than 63 bits")

    def signed(self) -> int:
        value = self.unsigned()
        return value >> 1 ^ -(value & 1)

    def blob(self) -> bytes:
        return self.take(self.unsigned())

    def entries(self) -> range:
        """The length of a list or a map."""
        count = self.unsigned()
        self._entries += count
        if self._entries > MAX_ENTRIES:
            raise DamagedFileError(f"a part lists more than the limit of {MAX_ENTRIES} entries")
        return range(count)

    def column(self) -> np.ndarray:
        """[values] int64. Vectorised, because a day of video has millions."""
        data = np.frombuffer(self.blob(), np.uint8)
        ends = np.flatnonzero(data < 0x80)
        lengths = np.diff(ends, prepend=-1)
        if lengths.sum() != len(data) or lengths.max(initial=0) > 9:
            raise DamagedFileError("a column holds an unfinished number")
        values = data[ends].astype(np.int64)
        for back in range(1, lengths.max(initial=0)):
            longer = lengths > back
            values[longer] = values[longer] << 7 | data[ends[longer] - back] & 0x7F
        return values >> 1 ^ -(values & 1)

    def repeats(self, count: int) -> list[int]:
        values: list[int] = []
        while len(values) < count:
            value, times = self.signed(), self.unsigned()
            if not 0 < times <= count - len(values):
                raise DamagedFileError("a value repeats past the end of its list")
            values += [value] * times
        return values

    def rice(self, count: int) -> tuple[int, ...]:
        # With the best parameter, values of up to 32 bits take under 5 bytes each on average.
        bits = int.from_bytes(self._data[self._position : self._position + 5 * count + 1], "little")
        shift, length, values = bits % (1 << _RICE_PARAMETER_BITS), _RICE_PARAMETER_BITS, []
        for _ in range(count):
            ahead = bits >> length
            if not ahead:
                raise DamagedFileError("the kept counts end early")
            zeros = (ahead & -ahead).bit_length() - 1
            values.append(zeros << shift | (ahead >> zeros + 1) % (1 << shift))
            length += zeros + 1 + shift
        self.take(-(-length // 8))
        return tuple(values)
