"""A vector of 16 float32 values for numba, which LLVM keeps in the registers of whichever processor it compiles for.

numba vectorises simple loops by itself, but keeps no block of sums in registers, on which a fast convolution depends.
Vectors can be added, subtracted and multiplied, also with a number. An index counts the values of a C-contiguous
array from its start, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Vector = Any
# Without numba's runtime nothing can be allocated, and no references are counted, which would take half the time.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)
"""Compiles a function that Python calls."""
inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
"""Compiles a step of a `kernel`."""
_IN_LLVM = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("gnnseg_vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _IN_LLVM))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address that the first two arguments name, which are an array and an index."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _in_all_lanes(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_IN_LLVM(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the 16 values from ``index`` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _IN_LLVM.as_pointer()), align=4)

    return _VECTOR(array, types.intp), generate


@intrinsic
def load_one(_: Any, array: Any, index: Any) -> Any:
    """Return the value at ``index`` in all lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _in_all_lanes(builder, builder.load(_address(context, builder, signature, arguments)))

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write ``vector`` from ``index`` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _IN_LLVM.as_pointer()), align=4)

    return types.void(array, types.intp, _VECTOR), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the vector at ``index`` into the cache. The index may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), ir.IntType(8).as_pointer())
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=kind)
        # For reading, into the second level of the cache, and as data.
        builder.call(function, [address, number(0), number(2), number(1)])

    return types.void(array, types.intp), generate


@intrinsic
def full(_: Any, number: Any) -> Any:
    """Return ``number`` in all lanes."""
    return _VECTOR(types.float32), lambda _, builder, __, arguments: _in_all_lanes(builder, *arguments)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Return the greater value in each lane, or that of ``first`` if it is NaN."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments[::-1])

    return _VECTOR(_VECTOR, _VECTOR), generate


def _define(function: Callable[[Any, Any], Any], instruction: str) -> None:
    """Make an operator work on two vectors, and on a number and a vector."""

    @lower_builtin(function, types.Number, _VECTOR)
    @lower_builtin(function, _VECTOR, _VECTOR)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = arguments
        if signature.args[0] != _VECTOR:
            first = _in_all_lanes(builder, context.cast(builder, first, signature.args[0], types.float32))
        # With "contract", a product and a sum may become one instruction.
        return getattr(builder, instruction)(first, second, flags=["contract"])

    @type_callable(function)
    def _(_: Any) -> Any:
        return lambda first, second: _VECTOR if second == _VECTOR else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
