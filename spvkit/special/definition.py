"""What the special functions are made of: their operands' type, series, and rules of quadrature.

Every branch is computed everywhere. So each gets a harmless operand where it is not chosen, or its derivative would be
zero times infinity.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, wraps
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.weak_arrays import WeakArray
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.base.dtypes import DType
from spvkit.base.errors import DTypeError
from spvkit.base.promotion import common_type
from spvkit.tensor.shapes import broadcast_shapes
from spvkit.tensor.trace import active_trace


def elementwise(body: Callable[..., Array]) -> Callable[..., Array]:
    """The body gets its positional operands with one shape, in float32 or float64."""
    signature = inspect.signature(body)
    names = [name for name, parameter in signature.parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY]

    @wraps(body)
    def function(*arguments: Any, **keywords: Any) -> Array:
        given = signature.bind(*arguments, **keywords)
        dtype = float_type(common_type(*tracing.operand_types(given.args), widens_signs=True))
        if dtype.is_complex:
            raise DTypeError(f"{body.__name__} takes real numbers, not {dtype}")
        shape = broadcast_shapes(getattr(operand, "shape", ()) for operand in given.args)
        operands = [tracing.wrap(tracing.tensor(operand, dtype.accumulator, shape)) for operand in given.args]
        return sk.astype(body(*operands, **given.kwargs), dtype)

    of_arrays = fused(*names)(function)

    @lru_cache(1024)
    def of_numbers(texts: tuple[str, ...], **keywords: Any) -> Any:
        """The numbers are text, which tells -0.0 from 0.0."""
        from spvkit.api.jit.folding import folded

        return folded(lambda: body(*(sk.full((), float(text), sk.float64) for text in texts), **keywords))

    @wraps(of_arrays)
    def public(*arguments: Any, **keywords: Any) -> Array:
        if len(arguments) == len(names) and all(map(_is_known_number, arguments)) and keywords.get("out") is None:
            keywords.pop("out", None)
            # As in sk.sqrt(2), the result keeps all its digits until it meets an array.
            return sk.positive(of_numbers(tuple(repr(float(x)) for x in arguments), **keywords))
        return of_arrays(*arguments, **keywords)

    return public


def _is_known_number(x: Any) -> bool:
    if type(x) is WeakArray:
        return not (x.ndim or active_trace() or x.dtype.is_complex)
    return type(x) in (int, float, np.float64)


def together(function: Callable[..., Array], *operands: Sequence[Array]) -> list[Array]:
    """A function of several lists of operands, with one copy of its code."""
    return list(function(*map(sk.stack, operands)))


def magnitude(x: Array) -> Array:
    """`abs` with the derivative 1 at zero, for a function that is smooth there."""
    return sk.where(x < 0, -x, x)


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """The lowest power first."""
    total: Array = x * coefficients[-1] + coefficients[-2]
    for term in coefficients[-3::-1]:
        total = total * x + term
    return total


@cache
def _in_powers(terms: tuple[float, ...], epsilon: float) -> list[float]:
    kept = np.polynomial.chebyshev.chebtrim(terms, max(map(abs, terms)) * epsilon / 8)
    return [float(term) for term in np.polynomial.chebyshev.cheb2poly(kept)]


def series(table: tuple[float, ...], x: Array) -> Array:
    """One of `coefficients`, with the terms that matter in the type."""
    low, high = table[:2]
    return polynomial(_in_powers(table[2:], sk.finfo(x.dtype).eps), (x - (low + high) / 2) * (2 / (high - low)))


def by_width(x: Array, single: Any, double: Any) -> Any:
    return double if x.dtype.part is sk.float64 else single


def cos_and_sin_pi(x: Array) -> tuple[Array, Array]:
    """Of π x, with exact zeros."""
    halves = sk.round(x * 2)
    angle, turn = (x - halves * 0.5) * math.pi, halves - sk.floor(halves * 0.25) * 4
    cosine, sine, is_even = sk.cos(angle), sk.sin(angle), (turn == 0) | (turn == 2)
    cosine, sine = sk.where(is_even, cosine, -sine), sk.where(is_even, sine, cosine)
    return sk.where(turn < 2, cosine, -cosine), sk.where(turn < 2, sine, -sine)


def table(values: Any, dtype: DType) -> Array:
    return sk.asarray(np.asarray(values, dtype.dtype))


def over_half_line(exponent: Callable[[Array], Array], scale: Array) -> Array:
    """The integral of exp(exponent(u)) from 0 to infinity. The exponent is concave, and falls by about 1 in `scale`.

    It is the trapezoid rule after u = exp(t - exp(-t)), and the nodes lie along a new last axis.
    """
    t, step = np.linspace(*by_width(scale, (-2.8, 3.6, 40), (-3.6, 4.4, 112)), retstep=True)
    nodes = np.exp(t - np.exp(-t))
    weights = table(nodes * (1 + np.exp(-t)) * step, scale.dtype)
    return sk.sum(sk.exp(exponent(scale[..., None] * table(nodes, scale.dtype))) * weights, -1) * scale
