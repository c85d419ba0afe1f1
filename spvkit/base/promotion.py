"""The type of an operation on operands of several types.

In a kernel it has 64 bits only if an operand has. Array code, which passes `widens_signs`, is closer to NumPy.
"""

from __future__ import annotations

from functools import cache

from spvkit.base import dtypes
from spvkit.base.dtypes import BY_NAME, DEFAULTS, DType
from spvkit.base.errors import DTypeError

_RANK = {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3, "packed": 4}


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one integer or float type is a value of another of that family."""
    if wide.format and narrow.format:
        return wide.format.holds(narrow.format)
    return bool(wide.least <= narrow.least and wide.greatest >= narrow.greatest)


def complex_of(part: DType) -> DType:
    return next(c for c in (dtypes.complex32, dtypes.complex64, dtypes.complex128) if holds(c.part, part))


def float_of(dtype: DType) -> DType:
    """The type of a quotient, a mean or a function such as exp."""
    if dtype.is_float or dtype.is_complex:
        return dtype
    return dtypes.float64 if dtype.bits == 64 else dtypes.float32


@cache
def promote(a: DType, b: DType, widens_signs: bool = False) -> DType:
    """Only with `widens_signs` may mixed signs widen: to int64, or with uint64 to float64."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: _RANK[dtype.category])
    if high.category == "packed":
        raise DTypeError(f"{high} is a pair of numbers; unpack it first")
    if high.is_complex:
        return complex_of(promote(low.part, high.part))
    if _RANK[low.category] < _RANK[high.category]:
        return high
    family = [dtype for dtype in BY_NAME.values() if _RANK[dtype.category] == _RANK[a.category]]
    choices = [dtype for dtype in family if dtype in (a, b)] + [dtype for dtype in family if dtype.host == dtype.name]
    result = next((dtype for dtype in choices if holds(dtype, a) and holds(dtype, b)), None)
    if result is None and widens_signs:
        return dtypes.float64
    if result is None or (result.bits == 64 > max(a.bits, b.bits) and not widens_signs):
        raise DTypeError(f"{a} and {b} have no common type of {max(a.bits, b.bits)} bits; cast one of them")
    return result


def promote_weak(typed: DType, weak: DType) -> DType:
    """For a typed value and a Python number, whose default type is `weak`."""
    if _RANK[typed.category] >= _RANK[weak.category]:
        return typed
    if weak.is_complex:
        return complex_of(float_of(typed))
    return float_of(typed) if weak.is_float else weak


def _is_wide_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits > 8


def common_type(typed: list[DType], weak: list[DType], widens_signs: bool = False) -> DType:
    """For any number of operands, whatever their order."""
    ranked = sorted(typed, key=lambda dtype: (-_RANK[dtype.category], -dtype.bits))
    result = ranked[0] if ranked else dtypes.bool
    for dtype in weak:
        if widens_signs and _RANK[result.category] < min(_RANK[dtype.category], _RANK["float"]):
            result = DEFAULTS[dtype.python_type]
        else:
            result = promote_weak(result, dtype)
    if widens_signs and DEFAULTS[float] is dtypes.float64 and result.part.is_float:
        # These are NumPy's floats, which hold the integers that they meet.
        ranked += [dtypes.float64 if dtype.bits > 16 else dtypes.float32 for dtype in typed if _is_wide_integer(dtype)]
    for dtype in ranked:
        result = promote(result, dtype, widens_signs)
    return result
