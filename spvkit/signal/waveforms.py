"""Test signals."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.errors import BadValueError
from spvkit.ndimage.definition import choice, with_operands

_SHORT_NAMES = {
    **dict.fromkeys(("lin", "li"), "linear"),
    **dict.fromkeys(("quad", "q"), "quadratic"),
    **dict.fromkeys(("log", "lo"), "logarithmic"),
    "hyp": "hyperbolic",
}


@with_operands("t")
def chirp(
    t: Any, f0: float, t1: float, f1: float, method: str = "linear", phi: float = 0, vertex_zero: bool = True
) -> Array:
    """A cosine whose frequency is f0 at the time 0 and f1 at t1. `phi` is in degrees."""
    (t,), f0, t1, f1 = as_inexact(t), float(f0), float(t1), float(f1)
    method = _SHORT_NAMES.get(method, method)
    if choice(method, ("linear", "quadratic", "logarithmic", "hyperbolic"), "method") == "linear" or f0 == f1:
        cycles = t * (f0 + t * ((f1 - f0) / t1 / 2))
    elif method == "quadratic":
        bend = (f1 - f0) / t1**2 / 3
        cycles = t * (f0 + t * t * bend) if vertex_zero else t * f1 + ((t1 - t) ** 3 - t1**3) * bend
    elif f0 * f1 <= 0:
        raise BadValueError(f"a {method} chirp needs frequencies of one sign, not {f0} and {f1}")
    elif method == "logarithmic":
        rate = math.log(f1 / f0) / t1
        cycles = sk.expm1(t * rate) * (f0 / rate)
    else:
        pole = f1 * t1 / (f1 - f0)
        cycles = sk.log(sk.abs(1 - t / pole)) * (-pole * f0)
    return sk.cos(cycles * math.tau + math.radians(phi))


def _share_of_period(t: Array, parameter: Any) -> Array:
    share = as_inexact(t)[0] % math.tau / math.tau
    return sk.where((parameter >= 0) & (parameter <= 1), share, sk.nan)


@with_operands("t", "width")
def sawtooth(t: Any, width: Any = 1) -> Array:
    """With the period 2π, it rises from -1 to 1 in the share `width` of that, and falls in the rest."""
    share = _share_of_period(t, width)
    return sk.where(share < width, share, 1 - share) / sk.where(share < width, width, 1 - width) * 2 - 1


@with_operands("t", "duty")
def square(t: Any, duty: Any = 0.5) -> Array:
    """With the period 2π, it is 1 for the share `duty` of that, and then -1."""
    share = _share_of_period(t, duty)
    return sk.where(share < duty, 1, sk.where(share >= duty, -1, share))
