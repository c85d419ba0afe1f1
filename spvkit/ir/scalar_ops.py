"""Arithmetic on scalars. The names are the Array API's and the meaning is NumPy's, on every input.

The `native.` ops are the driver's own instructions. They are undefined on some inputs or have no promised accuracy,
and the library in `kernels` builds the other ops from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import DTypeError
from spvkit.base.promotion import common_type, complex_of
from spvkit.ir import folds
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, FoldRule, IllFormed, OpDef, require
from spvkit.ir.types import Type, VectorType, vector_type

FLOATS = ("float",)
INTEGERS = ("int", "uint")
NUMBERS = (*INTEGERS, *FLOATS)
BITS = ("bool", *INTEGERS)
COMPLEX = ("complex",)
INEXACT = (*FLOATS, *COMPLEX)
ARITHMETIC = (*NUMBERS, *COMPLEX)
ANY = ("bool", *ARITHMETIC)

KINDS: dict[OpDef, tuple[str, ...]] = {}
"""For each op whose operands all have one type, the kinds of element that it takes."""


def _uniform(
    name: str,
    arity: int,
    kinds: tuple[str, ...],
    numpy: Callable[..., Any],
    fold: FoldRule | None = None,
    *,
    result: Callable[[DType], DType] | None = None,
    effect: Effect = Effect.NONE,
) -> OpDef:
    def rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
        first = types[0]
        if not isinstance(first, DType) or first.category not in kinds:
            raise IllFormed(f"does not take {first}")
        for other in types:
            if other is not first:
                raise IllFormed(f"needs operands of one type, not {first} and {other}")
        return (result(first) if result else first,)

    definition = OpDef(name, ("a", "b", "c")[:arity], rule, effect=effect, numpy=numpy, fold=fold)
    KINDS[definition] = kinds
    return definition


def _truth(dtype: DType) -> DType:
    return dtypes.bool


def _part(dtype: DType) -> DType:
    return dtype.part


def _complex(a: Any, b: Any) -> Any:
    whole = complex_of(as_dtype(a.dtype))
    return np.stack(np.broadcast_arrays(a, b), -1).astype(whole.part.dtype).view(whole.dtype)[..., 0]


def _unsigned(a: Any) -> Any:
    return a.astype(f"u{a.itemsize}") & (1 << as_dtype(a.dtype).bits) - 1


def _highest_bit(a: Any) -> Any:
    return (np.frexp(a.astype(np.float64))[1] - 1).astype(a.dtype)


def _integer_power(a: Any, b: Any) -> Any:
    """NumPy raises on a negative exponent. A device cannot, so the result is the true one cut to an integer."""
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


def _power(a: Any, b: Any) -> Any:
    return _integer_power(a, b) if as_dtype(a.dtype).is_integer else np.power(a, b)


def _erf(a: Any) -> Any:
    return np.vectorize(math.erf, otypes=[a.dtype])(a)


def _bit_reverse(a: Any) -> Any:
    bits, width = _unsigned(a), as_dtype(a.dtype).bits
    return np.bitwise_or.reduce([(bits >> n & 1) << width - 1 - n for n in range(width)]).astype(a.dtype)


def _as_unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(_unsigned(a), _unsigned(b)).astype(a.dtype)


ADD = _uniform("add", 2, ARITHMETIC, np.add, folds.add)
SUBTRACT = _uniform("subtract", 2, ARITHMETIC, np.subtract, folds.subtract)
MULTIPLY = _uniform("multiply", 2, ARITHMETIC, np.multiply, folds.multiply)
DIVIDE = _uniform("divide", 2, INEXACT, np.divide, folds.divide)
FLOOR_DIVIDE = _uniform("floor_divide", 2, NUMBERS, np.floor_divide, folds.floor_divide)
REMAINDER = _uniform("remainder", 2, NUMBERS, np.remainder, folds.remainder)
POW = _uniform("pow", 2, ARITHMETIC, _power, folds.power)
MINIMUM = _uniform("minimum", 2, NUMBERS, np.minimum)
MAXIMUM = _uniform("maximum", 2, NUMBERS, np.maximum)
NEGATIVE = _uniform("negative", 1, ARITHMETIC, np.negative)
ABS = _uniform("abs", 1, ARITHMETIC, np.abs, result=_part)
SIGN = _uniform("sign", 1, ARITHMETIC, np.sign)
FMA = _uniform("fma", 3, FLOATS, lambda a, b, c: a * b + c)
"""a * b + c, rounded once or twice as the device likes."""

NEXTAFTER = _uniform("nextafter", 2, FLOATS, np.nextafter)
REAL = _uniform("real", 1, COMPLEX, np.real, result=_part)
IMAG = _uniform("imag", 1, COMPLEX, np.imag, result=_part)
CONJ = _uniform("conj", 1, COMPLEX, np.conj)
MAKE_COMPLEX = _uniform("complex", 2, FLOATS, _complex, result=complex_of)

AND = _uniform("bitwise_and", 2, BITS, np.bitwise_and, folds.bitwise_and)
OR = _uniform("bitwise_or", 2, BITS, np.bitwise_or, folds.bitwise_or)
XOR = _uniform("bitwise_xor", 2, BITS, np.bitwise_xor)
INVERT = _uniform("bitwise_invert", 1, BITS, np.invert, folds.bitwise_invert)
SHIFT_LEFT = _uniform("bitwise_left_shift", 2, INTEGERS, np.left_shift, folds.shift)
SHIFT_RIGHT = _uniform("bitwise_right_shift", 2, INTEGERS, np.right_shift, folds.shift)
BIT_COUNT = _uniform("bit_count", 1, INTEGERS, lambda a: np.bitwise_count(_unsigned(a)).astype(a.dtype))
"""Of all the bits: unlike Python and NumPy, it does not drop the sign first."""
BIT_REVERSE = _uniform("bit_reverse", 1, INTEGERS, _bit_reverse)

EQUAL = _uniform("equal", 2, ANY, np.equal, result=_truth)
NOT_EQUAL = _uniform("not_equal", 2, ANY, np.not_equal, result=_truth)
LESS = _uniform("less", 2, NUMBERS, np.less, folds.less, result=_truth)
LESS_EQUAL = _uniform("less_equal", 2, NUMBERS, np.less_equal, result=_truth)
GREATER = _uniform("greater", 2, NUMBERS, np.greater, result=_truth)
GREATER_EQUAL = _uniform("greater_equal", 2, NUMBERS, np.greater_equal, result=_truth)
COMPARISONS = (EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL)

ROUNDINGS = tuple(
    _uniform(name, 1, INEXACT if name == "round" else FLOATS, getattr(np, name))
    for name in ("floor", "ceil", "trunc", "round")
)
FLOAT_TESTS = tuple(
    _uniform(name, 1, FLOATS if name == "signbit" else INEXACT, getattr(np, name), result=_truth)
    for name in ("isnan", "isinf", "isfinite", "signbit")
)

_UNARY = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FLOAT_FUNCTIONS = (
    *(_uniform(name, 1, INEXACT, getattr(np, name)) for name in _UNARY.split()),
    *(_uniform(name, 2, FLOATS, getattr(np, name)) for name in ("atan2", "hypot", "logaddexp", "copysign")),
    _uniform("rsqrt", 1, FLOATS, lambda a: 1 / np.sqrt(a)),
    _uniform("erf", 1, FLOATS, _erf),
)

NATIVE_DIVIDE = _uniform(
    "native.divide", 2, INTEGERS, _as_unsigned(np.floor_divide), folds.divide, effect=Effect.PARTIAL
)
NATIVE_MODULO = _uniform("native.modulo", 2, INTEGERS, _as_unsigned(np.remainder), effect=Effect.PARTIAL)
"""Both read their operands as unsigned, and need a divisor other than 0."""
NATIVE_SHIFT_LEFT = _uniform("native.shift_left", 2, INTEGERS, np.left_shift, folds.shift_left)
NATIVE_SHIFT_RIGHT = _uniform("native.shift_right", 2, INTEGERS, np.right_shift, folds.shift)
"""Both give any value unless the distance is at least 0 and less than the type's bits."""
MULTIPLY_HIGH = _uniform(
    "native.multiply_high",
    2,
    ("uint",),
    lambda a, b: (a.astype(np.uint64) * b >> 32).astype(a.dtype),
    folds.multiply_high,
)
HIGHEST_BIT = _uniform("native.highest_bit", 1, ("uint",), _highest_bit)
UNPACK_HALF = _uniform(
    "native.unpack_half",
    1,
    ("uint",),
    lambda a: a.astype(np.uint16).view(np.float16).astype(np.float32),
    result=lambda _: dtypes.float32,
)
"""The float16 in the low bits of a uint32. A driver may flush subnormals."""
"""Both are for uint32 alone. The highest bit of 0 is all ones."""

EXACT_OPS = tuple(
    _uniform(f"native.exact_{name}", 2, FLOATS, getattr(np, name)) for name in ("add", "subtract", "multiply", "divide")
)
"""Each is rounded on its own: a driver may not fuse it with another op, or reassociate it."""

NATIVE_FMA = _uniform("native.fma", 3, FLOATS, lambda a, b, c: a * b + c)
"""It may flush subnormal numbers of any type."""

_NATIVE_UNARY = "sqrt exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
NATIVE_FUNCTIONS = (
    *(_uniform(f"native.{name}", 1, FLOATS, getattr(np, name)) for name in _NATIVE_UNARY.split()),
    *(_uniform(f"native.{name}", 2, FLOATS, getattr(np, name)) for name in ("atan2", "pow")),
    _uniform("native.rsqrt", 1, FLOATS, lambda a: 1 / np.sqrt(a)),
    _uniform("native.round", 1, FLOATS, np.round),  # A tie may go either way.
    _uniform("native.minimum", 2, NUMBERS, np.fmin),
    _uniform("native.maximum", 2, NUMBERS, np.fmax),
)


def _select_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[0] is dtypes.bool, "needs a bool condition")
    require(types[1] is types[2] and isinstance(types[1], DType), "needs two scalars of one type to choose from")
    return (types[1],)


def _vector_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(2 <= len(types) <= 4, "takes two to four parts")
    require(all(part is types[0].element for part in types), "needs scalars of one type")
    return (vector_type(types[0].element, len(types)),)


def _extract_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], VectorType) and 0 <= attributes["lane"] < types[0].width, "needs a vector's lane")
    return (types[0].element,)


SELECT = OpDef("select", ("condition", "a", "b"), _select_rule, numpy=np.where, fold=folds.select)
VECTOR = OpDef("vector", ("*parts",), _vector_rule, numpy=lambda *parts: np.stack(np.broadcast_arrays(*parts), -1))
EXTRACT = OpDef(
    "extract", ("vector",), _extract_rule, {"lane": int}, numpy=lambda a, lane: a[..., lane], fold=folds.extract
)


# NumPy's rules for operands of mixed types, which kernels and tensor code share

_ON_BOOLS = {ADD: OR, MAXIMUM: OR, MULTIPLY: AND, MINIMUM: AND}


def on_bools(definition: OpDef) -> OpDef:
    """The logical op that NumPy means by this one on booleans, or the op itself."""
    return _ON_BOOLS.get(definition, definition)


def operand_type(definition: OpDef, typed: list[DType], weak: list[DType], widens_signs: bool = False) -> DType:
    """The type to which all operands are cast. `weak` has the default types of the Python numbers among them."""
    kinds = KINDS[definition]
    only_inexact = kinds in (FLOATS, INEXACT)
    dtype = common_type(typed, [*weak, dtypes.float32] if only_inexact else weak, widens_signs)
    if dtype.is_bool and "bool" not in kinds:
        return dtypes.int32
    if dtype.category not in kinds:
        raise DTypeError(f"{definition.name} does not take {dtype}")
    return dtype
