"""Finds the kernel-language function that stands for a scalar op. It has the op's name."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.opdef import REGISTRY
from spvkit.kernels import complex_parts, floats, integer_bits, integer_pairs, integers, neighbours
from spvkit.kernels.by_name import op_functions
from spvkit.kernels.math import division, exponentials, fast, rounded, trigonometry
from spvkit.lang import native
from spvkit.lang.objects import KernelObject

_FUNCTIONS = op_functions(floats, division, exponentials, trigonometry)
# SwiftShader would turn a plain division by a constant into a product with its rounded reciprocal.
_ACCURATE = _FUNCTIONS | {"divide": native.exact_divide}
_WITH_ZERO = _ACCURATE | {
    "multiply": floats.multiply_with_zero,
    "divide": floats.divide_with_zero,
    "logaddexp": exponentials.logaddexp_with_zero,
}
_ROUNDED = op_functions(rounded)
_FAST = (
    _FUNCTIONS
    | {name: getattr(native, name) for name in _FUNCTIONS if f"native.{name}" in REGISTRY}
    | {name: function for name, function in vars(fast).items() if name in _FUNCTIONS}
)

_WORDS = op_functions(integers)
_NARROW_INTEGERS = op_functions(integer_bits)
_NATIVE_LONGS = _WORDS | _NARROW_INTEGERS
_PAIR_SHIFTS = {"native.shift_left": integer_pairs.shift_left, "native.shift_right": integer_pairs.shift_right}
_PAIRS = (
    _NATIVE_LONGS
    | op_functions(integer_pairs)
    | _PAIR_SHIFTS
    | {f"native.{name}": getattr(integer_pairs, name) for name in ("divide", "modulo", "minimum", "maximum")}
)
_KNOWN_SHIFTS = {"bitwise_left_shift": integers.bitwise_left_shift, "bitwise_right_shift": integers.bitwise_right_shift}
_ANY_FORMAT = op_functions(complex_parts, neighbours)


def implementation(
    name: str, dtype: DType, fast_math: bool, has_zero: bool = False, is_native: bool = True, rounds: bool = True
) -> KernelObject | None:
    """None where SPIR-V's own instruction has NumPy's meaning, and where a narrow type needs only to be widened.

    `has_zero` says that an operand is a constant zero, and `rounds` that the driver's `/` and `sqrt` are good enough.
    """
    if name in _ANY_FORMAT:
        return _ANY_FORMAT[name]
    if dtype.is_integer:
        if dtype.bits == 64:
            return (_NATIVE_LONGS if is_native else _PAIRS).get(name)
        return (_WORDS if dtype.is_basic else _NARROW_INTEGERS).get(name)
    if dtype is dtypes.float32:
        if name in _ROUNDED and not (rounds or has_zero):
            return _ROUNDED[name]
        return (_FAST if fast_math else _WITH_ZERO if has_zero else _ACCURATE).get(name)
    if dtype is dtypes.float64:
        from spvkit.kernels import float64

        return float64.implementation(name, is_native, fast_math, has_zero)
    if dtype.is_complex and dtype.accumulator is dtype:
        from spvkit.kernels import complex_math

        return complex_math.FUNCTIONS.get(name)
    return None


def with_known_last(name: str, dtype: DType, is_native: bool, rounds: bool, has_zero: bool) -> KernelObject | None:
    """A shorter function for when the last operand is a constant, which it takes as a Python number."""
    if name == "divide" and dtype is dtypes.float32 and not (rounds or has_zero):
        return rounded.divide_by_known
    return (_PAIR_SHIFTS | _KNOWN_SHIFTS).get(name) if dtype.is_integer and dtype.bits == 64 and not is_native else None


def conversion(source: DType, to: DType, saturate: bool) -> KernelObject | None:
    """A function of the value, the type to give, whether to saturate, and the last two arguments of `convert`."""
    if source.is_complex or to.is_complex:
        return complex_parts.convert
    if source.is_float or to.is_float:
        from spvkit.kernels import conversions

        return conversions.convert
    return None if source.is_basic and to.is_basic and not saturate else integer_bits.convert
