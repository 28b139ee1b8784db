"""Vectors of LANES float32 values, beside `simd.py`'s integers. CPUs may round them apart, so the loop uses none."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from adatok_cli.kernels.simd import _INDEX, Vector, _address, _intrinsic, _pick, maximum, minimum

LANES = 16
_LLVM = ir.VectorType(ir.FloatType(), LANES)
_FUSING = ("contract",)
_ROUNDING = 1.5 * 2**23  # adding it leaves a float's nearest integer in its low bits


class Floats(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(Floats)
class _FloatsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, floats: Floats) -> None:
        super().__init__(manager, floats, _LLVM)


def _as_floats(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, Floats):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    return _pick(builder, builder.insert_element(_LLVM(ir.Undefined), scalar, _INDEX(0)), [0] * LANES)


def _define_binary(function: Callable, build: Callable) -> None:
    @type_callable(function)
    def typer(_: Any) -> Callable:
        return lambda left, right: left if isinstance(left, Floats) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build(builder, args[0], _as_floats(context, builder, args[1], signature.args[1]))

    for right in (Floats, types.Number):
        lower_builtin(function, Floats, right)(lower)


_define_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSING))
_define_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSING))
_define_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSING))
_define_binary(operator.truediv, ir.IRBuilder.fdiv)
_define_binary(minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define_binary(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _floats_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(_address(context, builder, signature, args, Vector(32, LANES)), _LLVM.as_pointer())


@_intrinsic
def get(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_floats_address(context, builder, signature, args), align=4)

    return (Floats()(array, index), build) if array.dtype == types.float32 else None


@_intrinsic
def put(_: Any, array: Any, index: Any, floats: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _floats_address(context, builder, signature, args), align=4)

    return (types.void(array, index, floats), build) if array.dtype == types.float32 else None


@_intrinsic
def filled(_: Any, value: Any) -> Any:
    return Floats()(value), lambda context, builder, _, args: _as_floats(context, builder, args[0], value)


@_intrinsic
def as_floats(_: Any, vector: Any) -> Any:
    return Floats()(vector), lambda context, builder, _, args: builder.sitofp(args[0], _LLVM)


@_intrinsic
def rounded(_: Any, floats: Any) -> Any:
    """To 16-bit lanes, which wrap."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = builder.fadd(args[0], _LLVM([_ROUNDING] * LANES), flags=_FUSING)
        return builder.trunc(builder.bitcast(shifted, Vector(32, LANES).llvm), Vector(16, LANES).llvm)

    return Vector(16, LANES)(floats), build


@_intrinsic
def magnitude(_: Any, floats: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_LLVM, [_LLVM])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{LANES}f32"), args)

    return floats(floats), build


@_intrinsic
def summed(_: Any, floats: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (count := value.type.count // 2) > 0:
            value = builder.fadd(_pick(builder, value, range(count)), _pick(builder, value, range(count, 2 * count)))
        return builder.extract_element(value, _INDEX(0))

    return types.float32(floats), build
