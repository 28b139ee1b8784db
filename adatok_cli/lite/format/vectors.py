"""Vectors and motions, each packed in one integer so that kernels can pass and compare them cheaply.

A vector is a displacement from a block to its source in a reference, in quarter pixels, or in eighths with fine
vectors. It is never 0, so 0 means none. A motion is a vector for each of a step's two references (its sides), of which
one may be missing.
"""

from adatok_cli.kernels.compiling import hot

VECTOR_LIMIT = 8191
_BITS = 15
_BIAS = 1 << (_BITS - 1)
VECTOR_BITS = 2 * _BITS
STILL = (_BIAS << _BITS) | _BIAS


@hot
def vector(x: int, y: int) -> int:
    x, y = min(max(x, -VECTOR_LIMIT), VECTOR_LIMIT), min(max(y, -VECTOR_LIMIT), VECTOR_LIMIT)
    return ((y + _BIAS) << _BITS) | (x + _BIAS)


@hot
def components(packed: int) -> tuple[int, int]:
    return (packed & ((1 << _BITS) - 1)) - _BIAS, (packed >> _BITS) - _BIAS


@hot
def moved(packed: int, right: int, down: int) -> int:
    x, y = components(packed)
    return vector(x + right, y + down)


@hot
def snapped(packed: int, unit: int) -> int:
    """Rounded down to multiples of 1 or 2."""
    return packed & ~((unit - 1) * ((1 << _BITS) + 1))


@hot
def scale(length: int, wanted: int, had: int) -> int:
    """A length over `had` steps, carried to `wanted` steps; halves round towards 0."""
    if abs(wanted) == abs(had):
        return length if wanted == had else -length
    magnitude = (2 * abs(length * wanted) + abs(had) - 1) // (2 * abs(had))
    return -magnitude if length * wanted * had < 0 else magnitude


@hot
def scaled(packed: int, wanted: int, had: int) -> int:
    x, y = components(packed)
    return vector(scale(x, wanted, had), scale(y, wanted, had))


@hot
def motion_of(first: int, second: int) -> int:
    return first | (second << VECTOR_BITS)


@hot
def side_vector(motion: int, side: int) -> int:
    return (motion >> (VECTOR_BITS * side)) & ((1 << VECTOR_BITS) - 1)


@hot
def vector_towards(motion: int, side: int, distances: tuple[int, int]) -> int:
    """The motion's vector on one side, or where it has none, its other vector continued at the same speed."""
    own = side_vector(motion, side)
    return own if own else scaled(side_vector(motion, 1 - side), distances[side], distances[1 - side])
