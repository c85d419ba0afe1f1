"""The complex logarithms. The real part keeps its digits near the unit circle, where it is near zero."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float64
from spvkit.kernels.complex_math.scaling import digits, reaches, square_limits
from spvkit.kernels.float64 import cancelling
from spvkit.kernels.math.parts import add, multiply, subtract, sum_error
from spvkit.kernels.notation import Function, Scalar


@sl.func
def _square(x: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded square and exactly what it lacks, by Dekker's split of x into halves."""
    spread = multiply(x, 2.0 ** ((digits(x) + 1) // 2) + 1)
    head = subtract(spread, subtract(spread, x))
    tail, square = subtract(x, head), multiply(x, x)
    lost = add(subtract(multiply(head, head), square), multiply(add(head, head), tail))
    return square, add(lost, multiply(tail, tail))


@sl.func
def _plus_squares(start: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """start + x² + y², however much of it cancels."""
    if x.dtype is float64:
        return cancelling.plus_squares(float64(start), x, y)
    (x_head, x_tail), (y_head, y_tail) = _square(x), _square(y)
    heads = add(x_head, y_head)
    # Where this sum cancels, it is exact.
    rough, lost = add(start, heads), sum_error(x_head, y_head, heads)
    closer = add(rough, lost)
    closest = add(closer, x_tail)
    return add(add(closest, y_tail), add(sum_error(rough, lost, closer), sum_error(closer, x_tail, closest)))


@sl.func
def _logarithm(x: Scalar, y: Scalar, excess: Scalar, real_log: Function, base: float) -> Scalar:
    """Of x + iy. `excess` is x² + y² - 1, and need be right only near the unit circle."""
    limit, doublings = square_limits(x)
    large, small = reaches(x, y, limit), ~reaches(x, y, 1 / limit)
    factor = sl.select(large, 2.0**-doublings, sl.select(small, 2.0**doublings, x.dtype(1)))
    shift, slope = 2 * doublings * math.log(2, base), 1 / math.log(base)
    a, b = multiply(x, factor), multiply(y, factor)

    near = (excess > -0.5) & (excess < 1) & ~large
    square = sl.select(near, add(1.0, excess), a * a + b * b)
    # The rounding error of 1 + excess comes back as a first-order term, with the slope at 1.
    lost = subtract(excess, subtract(square, 1.0)) * slope
    rest = sl.select(near, lost, sl.select(large, shift, sl.select(small, -shift, x.dtype(0))))
    real = sl.select(sl.isinf(x) | sl.isinf(y), math.inf, multiply(0.5, add(real_log(square), rest)))
    return complex(real, sl.atan2(y, x) * slope)


@sl.func
def _of_whole(z: Scalar, real_log: Function, base: float) -> Scalar:
    return _logarithm(z.real, z.imag, _plus_squares(-1.0, z.real, z.imag), real_log, base)


@sl.func
def log(z: Scalar) -> Scalar:
    return _of_whole(z, sl.log, math.e)


@sl.func
def log2(z: Scalar) -> Scalar:
    return _of_whole(z, sl.log2, 2.0)


@sl.func
def log10(z: Scalar) -> Scalar:
    return _of_whole(z, sl.log10, 10.0)


@sl.func
def log1p(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    return _logarithm(add(1.0, x), y, _plus_squares(add(x, x), x, y), sl.log, math.e)
