"""A vector of 16 floats for numba.

LLVM's own vectoriser will not keep a block of a matrix product in registers. With explicit vectors it does, and
it still lowers them for the processor at hand: one AVX-512 register, two of AVX2 or four of NEON.
Indices are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_INT = ir.IntType(32)
# With these, a division or a root is an estimate and one Newton step: three times as fast, and right to 2e-7.
_ESTIMATED = ("contract", "arcp", "afn", "ninf", "nsz")


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="spotatlas.vector")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]], inbounds=True), pointee.as_pointer())


def _call(builder: Any, name: str, returns: Any, args: list[Any], **options: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(returns, [a.type for a in args]), name)
    return builder.call(function, args, **options)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """array[index : index + LANES] of a flat float32 or uint8 array, as floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), LANES)
        values = builder.load(_address(context, builder, signature, args, stored), typ=stored, align=1)
        return values if array.dtype == types.float32 else builder.uitofp(values, _FLOATS)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _FLOATS), align=4)

    return types.void(array, types.intp, _vector), emit


def _before(builder: Any, index: Any, stop: Any) -> Any:
    """The lanes from `index` on that lie before `stop`, which is less than 2^31 away."""
    left = builder.insert_element(_INTS(ir.Undefined), builder.trunc(builder.sub(stop, index), _INT), _INT(0))
    return builder.icmp_signed("<", _INTS(list(range(LANES))), builder.shuffle_vector(left, left, _INTS([0] * LANES)))


@intrinsic
def load_until(_: Any, array: Any, index: Any, stop: Any) -> Any:
    """Like `load`, for floats, with 1 in the lanes from `stop` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, _FLOATS)
        operands = [address, _INT(4), _before(builder, *args[1:]), _FLOATS([1.0] * LANES)]
        return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, operands)

    return _vector(array, types.intp, types.intp), emit


@intrinsic
def store_until(_: Any, array: Any, index: Any, stop: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        operands = [
            args[3],
            _address(context, builder, signature, args, _FLOATS),
            _INT(4),
            _before(builder, *args[1:3]),
        ]
        _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), operands)

    return types.void(array, types.intp, types.intp, _vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch array[index] into the second-level cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), emit


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, _INTS([0] * LANES))


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    return _vector(types.float32), lambda context, builder, signature, args: _broadcast(builder, args[0])


@intrinsic
def load_splat(_: Any, array: Any, index: Any) -> Any:
    """array[index] in every lane, without the test for a negative index that numba would add."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, ir.FloatType())
        return _broadcast(builder, builder.load(address, typ=ir.FloatType()))

    return _vector(array, types.intp), emit


@intrinsic
def total(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        return _call(builder, name, ir.FloatType(), [ir.FloatType()(0), args[0]], fastmath=("reassoc",))

    return types.float32(_vector), emit


@intrinsic
def totals(_: Any, array: Any, index: Any) -> Any:
    """The sum of each of the LANES vectors from array[index] on, in a third of the time of `total` for each."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _address(context, builder, signature, args, _FLOATS)
        rows = [builder.load(builder.gep(first, [_INT(row)]), typ=_FLOATS, align=4) for row in range(LANES)]
        while half := len(rows) // 2:  # the widest exchange first, as it has the most rows and costs no shuffle
            lower = [lane + (LANES - half if lane & half else 0) for lane in range(LANES)]
            orders = _INTS(lower), _INTS([place + half for place in lower])
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.fadd(*(builder.shuffle_vector(*pair, order) for order in orders)) for pair in pairs]
        return rows[0]

    return _vector(array, types.intp), emit


@intrinsic
def nearest_power_of_two(_: Any, values: Any) -> Any:
    """For positive values, n and 2^-n such that value * 2^-n lies between sqrt(1/2) and sqrt(2)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        root_half, one, mantissa_bits = (_INTS([bits] * LANES) for bits in (0x3F3504F3, 0x3F800000, 23))
        n = builder.ashr(builder.sub(builder.bitcast(args[0], _INTS), root_half), mantissa_bits)
        inverse = builder.bitcast(builder.sub(one, builder.shl(n, mantissa_bits)), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [builder.sitofp(n, _FLOATS), inverse])

    return types.UniTuple(_vector, 2)(_vector), emit


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """For whole numbers from -126 to 127."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _INTS), _INTS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _INTS([23] * LANES)), _FLOATS)

    return _vector(_vector), emit


@intrinsic
def rounded(_: Any, values: Any) -> Any:
    return _vector(_vector), lambda c, builder, s, args: _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, [*args])


@intrinsic
def inverse_root(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        root = _call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, [*args], fastmath=_ESTIMATED)
        return builder.fdiv(_FLOATS([1.0] * LANES), root, flags=_ESTIMATED)

    return _vector(_vector), emit


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """A NaN in `a` or `b` gives `otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _vector(_vector, _vector, _vector, _vector), emit


def _define_operator(python_operator: Callable[[Any, Any], Any], instruction: str, flags: tuple[str, ...]) -> None:
    """Either operand may be a number."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [
                value if kind == _vector else _broadcast(builder, context.cast(builder, value, kind, types.float32))
                for kind, value in zip(signature.args, args, strict=True)
            ]
            return getattr(builder, instruction)(*operands, flags=flags)

        return _vector(a, b), emit

    @overload(python_operator, jit_options={"forceinline": True})
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202  (must match the lambda)
        return (lambda a, b: apply(a, b)) if _vector in (a, b) else None


# "contract" lets a product and a sum fuse, and allows no reordering that would cost precision.
_define_operator(operator.add, "fadd", ("contract",))
_define_operator(operator.sub, "fsub", ("contract",))
_define_operator(operator.mul, "fmul", ("contract",))
_define_operator(operator.truediv, "fdiv", _ESTIMATED)
