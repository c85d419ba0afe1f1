"""Functions of each element, with broadcasting and NumPy's promotion."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from itertools import chain
from typing import Any, overload

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.traced_numbers import compute, is_traced, value_of
from spvkit.api.array.weak_arrays import WeakArray, differ_when_rounded
from spvkit.api.numpy.creation import astype, host_array, is_column_major
from spvkit.api.numpy.definition import Ufunc, as_operands, at_once, fused, moves_elements, ufunc
from spvkit.api.numpy.mixed_arithmetic import integer_type, map_mixed
from spvkit.base import dtypes
from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.base.promotion import common_type
from spvkit.ir import scalar_ops as ops
from spvkit.ir.lengths import Length
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.ir.scalar_ops import on_bools, operand_type
from spvkit.tensor.shapes import as_integer
from spvkit.tensor.trace import active_trace

_REALS = (int, float)


def _map(definition: OpDef, *operands: Any) -> Array:
    typed, weak = tracing.operand_types(operands)
    if all(dtype.is_bool for dtype in typed + weak):
        if typed and definition in (ops.SUBTRACT, ops.NEGATIVE, ops.SIGN):
            raise DTypeError(f"{definition.name} does not take bool; use ^ or ~, or cast first")
        definition = on_bools(definition) if typed else definition
    if definition in (*ops.ROUNDINGS, ops.ABS):
        kind = common_type(typed, weak).category
        if kind in ops.BITS and kind not in ops.KINDS[definition]:
            return tracing.wrap(tracing.tensor(*operands)) if typed else _map(ops.ADD, *operands, 0)
    dtype = operand_type(definition, typed, weak, widens_signs=True)
    (result,) = definition.result_types([dtype] * len(operands), {}, ())
    if result.element is dtype and dtype.part.is_float and any(map(integer_type, operands)):
        return map_mixed(definition, operands, dtype)
    return tracing.map_elements(definition, operands, [dtype] * len(operands), result.element)


def named(body: Callable[..., Array], name: str, doc: str | None = None) -> Callable[..., Array]:
    body.__name__ = body.__qualname__ = name
    body.__doc__ = doc or f"NumPy's {name}, for each element."
    return body


def _unary(name: str, doc: str | None = None) -> Ufunc:
    return ufunc(fused("x")(named(lambda x, /: _map(REGISTRY[name], x), name, doc)))


def _binary(name: str) -> Ufunc:
    return ufunc(fused("x1", "x2")(named(lambda x1, x2, /: _map(REGISTRY[name], x1, x2), name)))


def _comparison(name: str, mirrored: str) -> Ufunc:
    """`mirrored` is the one that gives the same with its operands exchanged."""
    compare = fused("x1", "x2")(named(lambda x1, x2, /: _compare(name, x1, x2), name))
    return ufunc(named(lambda x1, x2, /: compare(_bound(mirrored, x2, x1), _bound(name, x1, x2)), name))


def _bound(name: str, x: Any, number: Any) -> Any:
    """For an array of integers and a Python number: one that gives the same answers, and fits or is not finite."""
    if type(number) in (list, tuple) and integer_type(x):
        return host_array(number, keeps_64_bits=True)
    varies = is_traced(number) and type(number.value) is int and number.trace.conditions is not None
    if not (varies or type(number) in (int, float, Length)) or not (dtype := integer_type(x)):
        return number
    if type(number) is float and math.isfinite(number):
        rounded = math.ceil(number) if name in ("less", "greater_equal") else math.floor(number)
        number = math.inf if name in ("equal", "not_equal") and rounded != number else rounded
    return math.inf if number > dtype.greatest else -math.inf if number < dtype.least else number


def _compare(name: str, x1: Any, x2: Any) -> Array:
    """Neither side is rounded to the other's type where NumPy would not round it."""
    definition = REGISTRY[name]
    for x, other, signs in (x1, x2, (1, -1)), (x2, x1, (-1, 1)):
        if not (dtype := integer_type(x)) or (type(other) is float and not math.isfinite(other)):
            continue
        (kind,) = chain(*tracing.operand_types([other]))
        if kind.is_float and (dtype.bits > 8 or tracing.is_weak_operand(other)):
            wide = dtypes.float64 if dtype.bits > 16 or kind.bits == 64 or is_traced(other) else dtypes.float32
            return tracing.map_elements(definition, [x1, x2], [wide, wide], dtypes.bool)
        if dtype is dtypes.uint64 and kind.category == "int" and not tracing.is_weak_operand(other):
            unsigned = tracing.map_elements(definition, [x1, x2], [dtype, dtype], dtypes.bool)
            return _select(_map(ops.LESS, other, 0), compute(f"spvkit.{name}", *signs), unsigned)
    return _map(definition, x1, x2)


def _logical(name: str, definition: OpDef) -> Ufunc:
    def body(x1: Any, x2: Any, /) -> Array:
        return tracing.map_elements(definition, [x1, x2], [dtypes.bool] * 2, dtypes.bool)

    return ufunc(fused("x1", "x2")(named(body, name)))


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_invert = _unary("bitwise_invert")
ceil = _unary("ceil")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf", "The error function of each element.")
exp = _unary("exp")
expm1 = _unary("expm1")
floor = _unary("floor")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log10 = _unary("log10")
log1p = _unary("log1p")
log2 = _unary("log2")
negative = _unary("negative")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`, for each element.")
sign = _unary("sign")
signbit = _unary("signbit")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
copysign = _binary("copysign")
divide = _binary("divide")
equal = _comparison("equal", "equal")
floor_divide = _binary("floor_divide")
greater = _comparison("greater", "less")
greater_equal = _comparison("greater_equal", "less_equal")
hypot = _binary("hypot")
less = _comparison("less", "greater")
less_equal = _comparison("less_equal", "greater_equal")
logaddexp = _binary("logaddexp")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
nextafter = _binary("nextafter")
not_equal = _comparison("not_equal", "not_equal")
remainder = _binary("remainder")
subtract = _binary("subtract")
_pow = _binary("pow")
from_parts: Callable[[Any, Any], Array] = _binary("complex")

logical_and = _logical("logical_and", ops.AND)
logical_or = _logical("logical_or", ops.OR)
logical_xor = _logical("logical_xor", ops.XOR)


@ufunc
@fused("x")
def logical_not(x: Any, /) -> Array:
    return tracing.map_elements(ops.INVERT, [x], [dtypes.bool], dtypes.bool)


@fused("x")
def round(x: Any, /, decimals: int = 0) -> Array:
    """To the nearest, and ties to even; with `decimals`, after scaling by that power of ten, as NumPy does."""
    dtype, decimals = tracing.traced(x).dtype, as_integer(decimals, "decimals")
    if not decimals or (decimals > 0 and not dtype.part.is_float):
        return _map(REGISTRY["round"], x)
    if dtype.is_complex:
        return from_parts(round(real(x), decimals), round(imag(x), decimals))
    wide = astype(x, dtype.accumulator if dtype.is_float else dtypes.float64)
    scale = 10.0 ** min(math.fabs(decimals), sys.float_info.max_10_exp)
    rounded = round(wide * scale) / scale if decimals > 0 else round(wide / scale) * scale
    return astype(rounded, dtype)


@ufunc
def pow(x1: Any, x2: Any, /) -> Array:
    """An integer to a negative power is refused where the power is a Python number, and otherwise cut to an integer."""
    x1, x2 = as_operands(x1, tracing.as_python_number(x2))
    if type(value_of(x2)) is int and tracing.is_weak_operand(x1) and _is_negative(x2):
        x2 = x2 * 1.0
    check_power(x1, x2)
    return _small_power(x1, x2) if type(x2) in (int, float) and x2 in range(5) else _pow(x1, x2)


def _is_negative(exponent: Any) -> bool:
    """Whether it is an integer that is known to be. A program's numbers are not known."""
    is_known = not is_traced(exponent) or exponent.trace.conditions is not None
    return is_known and isinstance(value_of(exponent), int | np.integer) and bool(exponent < 0)


def check_power(base: Any, exponent: Any) -> None:
    if hasattr(base, "dtype") and as_dtype(base.dtype).category in ops.BITS and _is_negative(exponent):
        raise BadValueError("integers cannot be raised to a negative power; cast them to float32")


@fused("x")
def _small_power(x: Any, exponent: float) -> Array:
    """The exponent is compiled in, which makes it a few products."""
    return _pow(x, exponent)


@ufunc
@fused("x")
def square(x: Any, /) -> Array:
    return multiply(x, x)


@ufunc
@fused("x")
def reciprocal(x: Any, /) -> Array:
    return divide(1, x)


@moves_elements
@fused("x", is_copy=True)
def copy(x: Any, /, order: str = "K") -> Array:
    """A new contiguous array with the same elements."""
    if is_column_major(order):
        return copy(tracing.traced(x).T).T
    return tracing.wrap(tracing.tensor(x))


@ufunc
def positive(x: Any, /) -> Array:
    return multiply(x, 1) if tracing.is_weak_operand(x) else copy(x)


@overload
def where(condition: Any, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Any, x1: Any, x2: Any, /) -> Array: ...
def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """With only a condition it is `nonzero`, as in NumPy."""
    if type(condition) is Array and type(x1) in _REALS and type(x2) in _REALS and not active_trace():
        # The result then needs no copy of the condition.
        a, b = (x1, x2) if type(x1) is type(x2) else (x1 * 1.0, x2 * 1.0)
        if differ_when_rounded(a, b):
            return WeakArray.of(_select_rounded((condition, a, b), {}), ((None, a), (None, b)))
    if type(x1) is StructArray or type(x2) is StructArray:
        return StructArray.chosen(condition, x1, x2)
    return sk.nonzero(condition) if x1 is None and x2 is None else _select(condition, x1, x2)


@fused("condition", "x1", "x2")
def _select(condition: Any, x1: Any, x2: Any, /) -> Array:
    dtype = common_type(*tracing.operand_types([x1, x2]), widens_signs=True)
    return tracing.map_elements(ops.SELECT, [condition, x1, x2], [dtypes.bool, dtype, dtype], dtype)


def _rounded(condition: Any, x1: Any, x2: Any, /) -> Array:
    return copy(_select(condition, x1, x2))


_select_rounded = at_once(_rounded).run


@fused("x", "min", "max", "a_min", "a_max")
def clip(x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Array:
    """`a_min` and `a_max` are NumPy's older names."""
    min, max = a_min if min is None else min, a_max if max is None else max
    if dtype := integer_type(x):
        # As in NumPy, a bound that is beyond every element need not fit their type.
        min = compute("builtins.max", min, dtype.least) if type(value_of(min)) is int else min
        max = compute("builtins.min", max, dtype.greatest) if type(value_of(max)) is int else max
    raised = positive(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


@fused("x")
def real(x: Any, /) -> Array:
    return _map(ops.REAL, x) if tracing.traced(x).dtype.is_complex else copy(x)


@fused("x")
def imag(x: Any, /) -> Array:
    array = tracing.traced(x)
    return _map(ops.IMAG, x) if array.dtype.is_complex else tracing.wrap(tracing.tensor(0, array.dtype, array.shape))


@ufunc
@fused("x")
def conj(x: Any, /) -> Array:
    return _map(ops.CONJ, x) if tracing.traced(x).dtype.is_complex else copy(x)


# NumPy's names for what the Array API calls otherwise.
absolute, conjugate, around, fix = abs, conj, round, trunc
arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh
power, mod, true_divide = pow, remainder, divide
invert = bitwise_not = bitwise_invert
left_shift, right_shift = bitwise_left_shift, bitwise_right_shift
