"""Short integer vectors for numba kernels.

Numba does not vectorise loops over small blocks, and the codec is little else. These are LLVM's portable vectors, so
they give the same bits on every CPU. Arithmetic wraps; a scalar on the right of an operator applies to every lane.
Loads and stores count elements from the start of a contiguous array, and obey NUMBA_BOUNDSCHECK.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INDEX = ir.IntType(32)
_intrinsic: Callable[[Callable], Callable[..., Any]] = intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, bits: int, lanes: int) -> None:
        self.bits, self.lanes = bits, lanes
        super().__init__(f"int{bits}x{lanes}")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.IntType(self.bits), self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _resize(builder: Any, value: Any, bits: int) -> Any:
    target = Vector(bits, value.type.count).llvm
    if value.type == target:
        return value
    return builder.sext(value, target) if value.type.element.width < bits else builder.trunc(value, target)


def _pick(builder: Any, value: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, types.Integer.from_bitwidth(vector.bits))
    return _pick(builder, builder.insert_element(vector.llvm(ir.Undefined), scalar, _INDEX(0)), [0] * vector.lanes)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(vector.lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), vector.llvm.as_pointer())


def _define_binary(function: Callable, build: Callable) -> None:
    @type_callable(function)
    def typer(_: Any) -> Callable:
        return lambda left, right: left if isinstance(left, Vector) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, args[0], _as_vector(context, builder, args[1], signature.args[1], signature.args[0]))

    for right in (Vector, types.Integer):
        lower_builtin(function, Vector, right)(lower)


def minimum(vector: Any, other: Any) -> Any:
    raise TypeError("only kernels have vectors")


def maximum(vector: Any, other: Any) -> Any:
    raise TypeError("only kernels have vectors")


def multiply_high(vector: Any, other: Any) -> Any:
    """The top 16 bits of each product of 16-bit lanes."""
    raise TypeError("only kernels have vectors")


def _build_multiply_high(builder: Any, left: Any, right: Any) -> Any:
    product = builder.mul(_resize(builder, left, 32), _resize(builder, right, 32))
    return _resize(builder, builder.lshr(product, product.type([16] * product.type.count)), 16)


_define_binary(operator.add, ir.IRBuilder.add)
_define_binary(operator.sub, ir.IRBuilder.sub)
_define_binary(operator.mul, ir.IRBuilder.mul)
_define_binary(operator.and_, ir.IRBuilder.and_)
_define_binary(operator.lshift, ir.IRBuilder.shl)
_define_binary(operator.rshift, ir.IRBuilder.ashr)
_define_binary(minimum, lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
_define_binary(maximum, lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
_define_binary(multiply_high, _build_multiply_high)


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    vector = Vector(array.dtype.bitwidth, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector), align=1)

    return vector(array, index, lanes), build


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes, widened or cut to the array's type."""
    stored = Vector(array.dtype.bitwidth, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, stored)
        builder.store(_resize(builder, args[2], stored.bits), address, align=1)

    return types.void(array, index, vector), build


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an element into the cache. It reads nothing, so the index may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        element = builder.gep(data, [context.cast(builder, args[1], index, types.intp)])
        address = builder.bitcast(element, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(2), _INDEX(1)])  # to read, into the second level, as data

    return types.void(array, index), build


@_intrinsic
def zeros(_: Any, bits: Any, lanes: Any) -> Any:
    vector = Vector(bits.literal_value, lanes.literal_value)
    return vector(bits, lanes), lambda context, builder, signature, args: vector.llvm(None)


@_intrinsic
def widen(_: Any, vector: Any) -> Any:
    """To 32-bit lanes."""
    return Vector(32, vector.lanes)(vector), lambda context, builder, signature, args: _resize(builder, args[0], 32)


@_intrinsic
def narrow(_: Any, vector: Any) -> Any:
    """To 16-bit lanes."""
    return Vector(16, vector.lanes)(vector), lambda context, builder, signature, args: _resize(builder, args[0], 16)


@_intrinsic
def absolute(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = vector.llvm(None)
        return builder.select(builder.icmp_signed("<", args[0], zero), builder.sub(zero, args[0]), args[0])

    return vector(vector), build


@_intrinsic
def butterfly(_: Any, vector: Any, distance: Any) -> Any:
    """Pair the lanes that lie `distance` apart: the first takes their sum and the second their difference."""
    lanes, apart = range(vector.lanes), distance.literal_value

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        signed = builder.mul(args[0], vector.llvm([-1 if lane & apart else 1 for lane in lanes]))
        return builder.add(signed, _pick(builder, args[0], (lane ^ apart for lane in lanes)))

    return vector(vector, distance), build


@_intrinsic
def rearranged(_: Any, vector: Any, order: Any) -> Any:
    """The lanes that `order` names. It is one instruction where `order` is loaded from a constant."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for lane in map(_INDEX, range(vector.lanes)):
            picked = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return vector(vector, order), build


@_intrinsic
def pair_products(_: Any, left: Any, right: Any) -> Any:
    """Multiply 16-bit lanes and add neighbouring products, giving half as many 32-bit lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        other = _as_vector(context, builder, args[1], right, left)
        products = builder.mul(_resize(builder, args[0], 32), _resize(builder, other, 32))
        return builder.add(*(_pick(builder, products, range(first, left.lanes, 2)) for first in (0, 1)))

    return Vector(32, left.lanes // 2)(left, right), build


@_intrinsic
def half(_: Any, vector: Any, which: Any) -> Any:
    """The first (0) or second (1) half of the lanes."""
    count = vector.lanes // 2
    lanes = range(which.literal_value * count, (which.literal_value + 1) * count)
    return Vector(vector.bits, count)(vector, which), lambda context, builder, _, args: _pick(builder, args[0], lanes)


@_intrinsic
def join(_: Any, first: Any, second: Any) -> Any:
    """One vector of twice the lanes."""
    lanes = ir.Constant(ir.VectorType(_INDEX, 2 * first.lanes), list(range(2 * first.lanes)))
    joined = Vector(first.bits, 2 * first.lanes)
    return joined(first, second), lambda context, builder, _, args: builder.shuffle_vector(args[0], args[1], lanes)


@_intrinsic
def repeat_pair(_: Any, array: Any, index: Any, pairs: Any) -> Any:
    """Two neighbouring 16-bit elements, over and over."""
    vector = Vector(16, 2 * pairs.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args, Vector(16, 2)), _INDEX.as_pointer())
        wide = _as_vector(
            context, builder, builder.load(address, align=2), types.int32, Vector(32, pairs.literal_value)
        )
        return builder.bitcast(wide, vector.llvm)

    return vector(array, index, pairs), build


@_intrinsic
def interleave(_: Any, first: Any, second: Any) -> Any:
    """The low 16 bits of two vectors' 32-bit lanes, in turns."""
    vector = Vector(16, 2 * first.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.and_(args[0], first.llvm([0xFFFF] * first.lanes))
        return builder.bitcast(builder.or_(low, builder.shl(args[1], first.llvm([16] * first.lanes))), vector.llvm)

    return vector(first, second), build


@_intrinsic
def quarter_totals(_: Any, vector: Any) -> Any:
    """The sums of the four quarters of 16 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        summed = args[0]
        for apart in (1, 2):
            summed = builder.add(summed, _pick(builder, summed, (lane ^ apart for lane in range(16))))
        return _pick(builder, summed, range(0, 16, 4))

    return Vector(vector.bits, 4)(vector), build


def _reduction(name: str) -> Any:
    @_intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            wide = _resize(builder, args[0], 32)
            kind = ir.FunctionType(_INDEX, [wide.type])
            function = cgutils.get_or_insert_function(
                builder.module, kind, f"llvm.vector.reduce.{name}.v{vector.lanes}i32"
            )
            return builder.sext(builder.call(function, [wide]), ir.IntType(64))

        return types.int64(vector), build

    return reduce


total = _reduction("add")  # in 32 bits
largest = _reduction("smax")


@_intrinsic
def scratch(_: Any, dtype: Any, size: Any) -> Any:
    """An uninitialised array on the stack, valid until the calling kernel returns."""
    kind = types.Array(dtype.dtype, 1, "C")

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(element, size.literal_value))
        memory.align = 64
        array = context.make_array(kind)(context, builder)
        item_bytes = context.get_constant(types.intp, context.get_abi_sizeof(element))
        shape = [context.get_constant(types.intp, size.literal_value)]
        data = builder.bitcast(memory, element.as_pointer())
        context.populate_array(array, data=data, shape=shape, strides=[item_bytes], itemsize=item_bytes, meminfo=None)
        return array._getvalue()

    return kind(dtype, size), build
