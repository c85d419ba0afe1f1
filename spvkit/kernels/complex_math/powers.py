"""The complex square root and power."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import int32
from spvkit.kernels.complex_math.scaling import for_sums
from spvkit.kernels.math.parts import add, multiply
from spvkit.kernels.notation import Scalar

# NumPy too multiplies out whole exponents below this, so that 1j**2 is exactly -1.
_MULTIPLIED_OUT = 100


@sl.func
def root_parts(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The sizes of the real and imaginary parts of sqrt(x + iy)."""
    factor = for_sums(x, y)
    a, b = multiply(x, factor), multiply(y, factor)
    larger = multiply(sl.sqrt(multiply(0.5, add(abs(a), sl.hypot(a, b)))), for_sums(x, y, -0.5))
    smaller = sl.select(sl.isinf(y), math.inf, sl.select(larger == 0, 0.0, abs(y) / add(larger, larger)))
    larger = sl.select(sl.isinf(y), math.inf, larger)
    return sl.select(x < 0, smaller, larger), sl.select(x < 0, larger, smaller)


@sl.func
def sqrt(z: Scalar) -> Scalar:
    real, imag = root_parts(z.real, z.imag)
    return complex(real, sl.copysign(imag, z.imag))


@sl.func
def _whole_power(z: Scalar, n: Scalar) -> Scalar:
    """For n > 0. It starts from a power of z, because a product with 1 would turn an infinity into NaN."""
    result, started, left = z, n & 1 != 0, n >> 1
    while left != 0:
        z = z * z
        result = sl.select(left & 1 != 0, sl.select(started, result * z, z), result)
        started, left = started | (left & 1 != 0), left >> 1
    return result


@sl.func
def pow(z: Scalar, w: Scalar) -> Scalar:
    whole = (w.imag == 0) & (abs(w.real) < _MULTIPLIED_OUT) & (sl.floor(w.real) == w.real)
    product = _whole_power(z, int32(sl.select(whole, abs(w.real), 0.0)))
    # Parts of a product that overflows cancel to NaN, and one that underflows has no reciprocal.
    usable = whole & ((sl.isfinite(product) & (product != 0)) | ~sl.isfinite(z))
    result = sl.select(usable, sl.select(w.real < 0, 1 / product, product), sl.exp(w * sl.log(z)))
    of_zero = sl.select(w.real > 0, 0.0, z.dtype.part(math.nan))
    return sl.select(w == 0, 1, sl.select(z == 0, complex(of_zero, of_zero), result))
