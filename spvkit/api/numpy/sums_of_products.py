"""NumPy's products and sums along a line that the Array API lacks."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import statistic_type, working_type
from spvkit.api.numpy.mixed_arithmetic import integer_type
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import checked_size


@fused("a", "b")
def inner(a: Any, b: Any, /) -> Array:
    return sk.tensordot(a, b, axes=((-1,), (-1,))) if sk.ndim(a) and sk.ndim(b) else sk.dot(a, b)


@fused("a", "b")
def vdot(a: Any, b: Any, /) -> Array:
    return sk.vecdot(*map(sk.ravel, as_arrays(a, b)))


@fused("a", "b")
def kron(a: Any, b: Any) -> Array:
    rank = max(sk.ndim(a), sk.ndim(b))
    a, b = (sk.expand_dims(x, tuple(range(rank - x.ndim))) for x in as_arrays(a, b))
    product = sk.expand_dims(a, tuple(range(1, 2 * rank, 2))) * sk.expand_dims(b, tuple(range(0, 2 * rank, 2)))
    return product.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@fused("a", "v")
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    """Directly, not by FFT."""
    long, short = sorted(map(sk.atleast_1d, as_arrays(a, v)), key=lambda x: -x.size)
    if (long.ndim, short.ndim) != (1, 1) or not short.size:
        raise ShapeError(f"convolve takes two vectors that are not empty, not {sk.shape(a)} and {sk.shape(v)}")
    reach = short.size - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    if mode not in margins:
        raise BadValueError(f"convolve has no mode {mode!r}; choose from {', '.join(margins)}")
    dtype, before = sk.result_type(long, short), margins[mode][0]
    wide = sk.int32 if dtype.is_bool else dtype.accumulator
    padded = sk.astype(sk.pad(long, margins[mode]), wide)
    windows = padded.viewed(strided(checked_size((padded.size - reach, short.size)), (1, 1)))
    products = windows * sk.astype(short[::-1], wide)
    if mode != "valid" and dtype.part.is_float:
        # The padding takes no part, though its zeros times an infinite weight are NaN.
        places = iota(len(windows))[:, None] + (iota(short.size) - before)
        products = sk.where((places >= 0) & (places < long.size), products, 0)
    return sk.astype(sk.sum(products, -1, wide), dtype)


@fused("p", "x")
def polyval(p: Any, x: Any) -> Array:
    """`p` has the coefficients, that of the highest power first."""
    coefficients = tracing.traced(p)
    dtype = sk.result_type(coefficients, x)
    if dtype.part.is_float and (own := integer_type(x)):
        x = sk.astype(x, working_type(own))
    total = sk.zeros(sk.shape(x), sk.result_type(coefficients, x))
    for power, coefficient in enumerate(coefficients):
        total = (total * x if power else total) + coefficient
    return sk.astype(total, dtype)


@fused("y", "x", "dx")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    common = sk.result_type(y) if x is None else sk.result_type(y, x)
    heights = sk.moveaxis(sk.astype(y, working_type(common)), axis, -1)
    widths = dx if x is None else sk.diff(x if sk.ndim(x) == 1 else sk.moveaxis(x, axis, -1))
    area = sk.sum((heights[..., 1:] + heights[..., :-1]) * widths / 2, -1)
    return sk.astype(area, sk.result_type(statistic_type(common), dx))
