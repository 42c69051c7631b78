"""Machine operations that Numba lacks: vectors of a stated width, fused multiply-add, raw pointers and atomics.

No kernel has a fast-math flag. Every fused or reordered operation is spelled out with these, so the compiler
cannot round one placement differently from another.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

intrinsic: Any = _intrinsic(prefer_literal=True)
_DOUBLE: Any = ir.DoubleType()
_BYTE: Any = ir.IntType(8)
_INT32: Any = ir.IntType(32)
_INT64: Any = ir.IntType(64)
_INT128: Any = ir.IntType(128)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_DOUBLE, vector.width))


def _lanes(builder: Any, vector: Any, indices: Any) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(indices)), indices))


def _spread(builder: Any, value: Any, like: Any) -> Any:
    if value.type == like:
        return value
    return _lanes(builder, builder.insert_element(like(ir.Undefined), value, _INT32(0)), [0] * like.count)


@intrinsic
def load(_: Any, pointer: Any, index: Any, width: Any) -> Any:
    """`width` doubles from `pointer[index]` on. The width must be a constant."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(builder.gep(values[0], [values[1]]), kind.as_pointer()), align=8)

    return Vector(width.literal_value)(pointer, types.int64, width), generate


@intrinsic
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], place, align=8)

    return types.void(pointer, types.int64, vector), generate


@intrinsic
def times(_: Any, factor: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fmul(_spread(builder, values[0], values[1].type), values[1])

    return vector(factor, vector), generate


@intrinsic
def fma(_: Any, factor: Any, value: Any, addend: Any) -> Any:
    """factor × value + addend with one rounding, on doubles or on vectors."""
    name = f"llvm.fmuladd.v{addend.width}f64" if isinstance(addend, Vector) else "llvm.fmuladd.f64"

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[2].type
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return builder.call(function, [_spread(builder, value, kind) for value in values])

    return addend(factor, value, addend), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector, by halves."""

    def add(builder: Any, value: Any) -> Any:
        count = value.type.count
        if count % 2 == 0:
            halves = range(count // 2), range(count // 2, count)
            return add(builder, builder.fadd(*(_lanes(builder, value, half) for half in halves)))
        last = builder.extract_element(value, _INT32(count - 1))
        return last if count == 1 else builder.fadd(add(builder, _lanes(builder, value, range(count - 1))), last)

    return types.float64(vector), lambda context, builder, signature, values: add(builder, values[0])


@intrinsic
def at(_: Any, pointer: Any, index: Any) -> Any:
    """The pointer to `pointer[index]`."""
    return pointer(pointer, types.int64), lambda context, builder, signature, values: builder.gep(values[0], values[1:])


@intrinsic
def unpack(_: Any, pointer: Any) -> Any:
    """The struct at `pointer` as a tuple, in which a member of a literal type is a constant to the compiler."""
    members = pointer.dtype.types

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = builder.load(values[0])
        for place, member in enumerate(members):
            if isinstance(member, types.IntegerLiteral):
                result = builder.insert_value(result, _INT64(member.literal_value), place)
        return result

    return types.Tuple([types.unliteral(member) for member in members])(pointer), generate


@intrinsic
def record_at(_: Any, pointer: Any) -> Any:
    """The first item of a structured array, whose fields are then attributes."""
    return pointer.dtype(pointer), lambda context, builder, signature, values: values[0]


def _places(builder: Any, pointers: Any, index: Any, kinds: Any) -> dict[int, Any]:
    members = enumerate(zip(cgutils.unpack_tuple(builder, pointers), kinds, strict=True))
    return {place: builder.gep(value, [index]) for place, (value, kind) in members if isinstance(kind, types.CPointer)}


@intrinsic
def read_each(_: Any, pointers: Any, index: Any, others: Any) -> Any:
    """`pointer[index]` for each of `pointers`. Where one is no pointer, the member of `others`, or 0 if that is ()."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = cgutils.unpack_tuple(builder, values[2], len(others)) or [_DOUBLE(0)] * len(pointers)
        for member, place in _places(builder, values[0], values[1], pointers).items():
            numbers[member] = builder.load(place)
        return cgutils.pack_array(builder, numbers)

    return types.UniTuple(types.float64, len(pointers))(pointers, types.int64, others), generate


@intrinsic
def write_each(_: Any, pointers: Any, index: Any, items: Any) -> Any:
    """The inverse of `read_each`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for member, place in _places(builder, values[0], values[1], pointers).items():
            builder.store(builder.extract_value(values[2], member), place)

    return types.void(pointers, types.int64, types.UniTuple(types.float64, len(pointers))), generate


@intrinsic
def scratch(_: Any, count: Any) -> Any:
    """Room for a constant number of doubles on the calling thread's stack."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once(builder, _DOUBLE, size=count.literal_value)

    return types.CPointer(types.float64)(count), generate


@intrinsic
def prefetch(_: Any, pointer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT32, _INT32, _INT32])
        place = builder.bitcast(builder.gep(values[0], [values[1]]), _BYTE.as_pointer())
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [place, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(pointer, types.int64), generate


@intrinsic
def power_of_two(_: Any, rounded: Any) -> Any:
    """2ⁿ, given a double whose lowest bits hold n + 1023."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(values[0], _INT64), _INT64(52)), _DOUBLE)

    return types.float64(types.float64), generate


@intrinsic
def below(_: Any, bits: Any, count: Any) -> Any:
    """Turn 64 random bits into an integer in range(count): the high half of their product."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.mul(*(builder.zext(value, _INT128) for value in values))
        return builder.trunc(builder.lshr(product, _INT128(64)), _INT64)

    return types.int64(types.uint64, types.int64), generate


@intrinsic
def call_stage(_: Any, function: Any, arguments: Any, round: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_INT64, [_INT64] * 4)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 5), generate


@intrinsic
def atomic_add(_: Any, pointer: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", values[0], values[1], "acq_rel")

    return types.int64(pointer, types.int64), generate


@intrinsic
def atomic_load(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(pointer), generate


yield_core: Any = types.ExternalFunction("sched_yield", types.int32())
