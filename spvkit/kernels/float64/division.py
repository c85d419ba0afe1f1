"""`//` and `%`, bit for bit as in NumPy. Both start from the exact remainder of the magnitudes."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint64
from spvkit.kernels.float64 import wide
from spvkit.kernels.float64.encoding import is_zero, isfinite, isnan, nan_if
from spvkit.kernels.float64.wide import DIGIT_BITS, Wide, choose, pack, unpack
from spvkit.kernels.float64.words import TOP_BIT, top_bit
from spvkit.kernels.notation import Scalar


@sl.func
def _is_defined(x: Scalar, y: Scalar) -> Scalar:
    return isfinite(x) & ~is_zero(y) & ~isnan(y)


@sl.func
def _left_over(x: Scalar, y: Scalar) -> Wide:
    """C's fmod: it has x's sign."""
    a, b = unpack(x), unpack(y)
    rest, divisor = a.significand >> 2, (b.significand | TOP_BIT) >> 2
    rest -= sl.select(rest >= divisor, divisor, uint64(0))
    places = sl.select(_is_defined(x, y), a.exponent - b.exponent, 0)
    while places > 0:
        _, rest = wide.division_step(rest, divisor, min(places, DIGIT_BITS))
        places -= DIGIT_BITS
    rest += sl.select(top_bit(rest), divisor, uint64(0))
    return choose(wide.is_smaller(a, b), a, wide.normalized(a.negative, b.exponent + 2, rest))


@sl.func
def _wraps(left: Wide, y: Scalar) -> Scalar:
    """Whether the floor is one below the quotient cut toward zero."""
    return top_bit(left.significand) & (left.negative != top_bit(y))


@sl.func
def remainder(x: Scalar, y: Scalar) -> Scalar:
    left = _left_over(x, y)
    result = choose(_wraps(left, y), wide.add(left, unpack(y)), wide.with_sign(left, top_bit(y)))
    return nan_if(~_is_defined(x, y), pack(result))


@sl.func
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    left = _left_over(x, y)
    multiple = sl.select(is_zero(y), x, nan_if(~isfinite(x), pack(wide.subtract(unpack(x), left))))
    size = abs(multiple / y) + sl.select(_wraps(left, y), 1.0, x.dtype(0))
    quotient = sl.select(top_bit(x) != top_bit(y), -size, size)
    # That is a whole number but for its rounding errors. NumPy takes the nearest, and the lower of two.
    below = sl.floor(quotient)
    return sl.select(quotient - below > 0.5, below + 1.0, below)
