"""A header's coding tools as bits of one integer, which is what kernels can pass cheaply."""

from dataclasses import fields
from functools import cache

from adatok_cli.core.coding import Tools

_BITS = {field.name: 1 << place for place, field in enumerate(fields(Tools)) if field.type is bool}
GUARDS, LARGE_BLOCKS, TRANSFORM_KINDS = _BITS["guards"], _BITS["large_blocks"], _BITS["transform_kinds"]
CHROMA_FROM_LUMA, TRELLIS = _BITS["chroma_from_luma"], _BITS["trellis"]
FINE_VECTORS, COPIES = _BITS["fine_vectors"], _BITS["copies"]


@cache
def flags_of(tools: Tools) -> int:
    return sum(bit for name, bit in _BITS.items() if getattr(tools, name))
