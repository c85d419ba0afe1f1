"""Exact scaling by powers of two, which keeps the steps of a formula in range wherever its result is."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.notation import Scalar


@sl.func
def digits(x: Scalar) -> int:
    """How many significant bits its type has."""
    return int(x.dtype.format.mantissa_bits + 1)


@sl.func
def reaches(x: Scalar, y: Scalar, limit: float) -> Scalar:
    return (abs(x) >= limit) | (abs(y) >= limit)


@sl.func
def is_huge(x: Scalar, y: Scalar) -> Scalar:
    """Whether a sum of a few such parts may overflow."""
    return reaches(x, y, x.dtype.format.greatest_finite / 4)


@sl.func
def for_sums(x: Scalar, y: Scalar, power: float = 1.0) -> Scalar:
    """A factor, to the given power, that leaves room above the larger part for sums and below it for all its digits."""
    room = 4.0 ** digits(x)
    return sl.select(is_huge(x, y), 0.25**power, sl.select(reaches(x, y, 1 / room), 1.0, x.dtype(room**power)))


@sl.func
def square_limits(x: Scalar) -> tuple[float, int]:
    """A size that is safe to square, as is its reciprocal, and how many doublings bring any other near that range."""
    third = x.dtype.format.bias // 3
    return 2.0**third, 2 * third + 4
