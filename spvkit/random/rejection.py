"""Distributions that are drawn by rejection. Each element makes its own attempts, in float32, until one is accepted.

Attempt t of element n takes Philox of the counter (n, t + 1, draws), which no other draw uses. The samplers give small
numbers, such as a distance from the mode, from which array code makes the result in its own type.
"""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.base.dtypes import float32, uint32
from spvkit.ir.opdef import require
from spvkit.random.streams import philox

_MOST_ATTEMPTS = 200
"""Each is accepted at least a third of the time, unless a parameter is NaN."""


@sl.func
def _gamma(u: Any, v: Any, w: Any, p: Any) -> Any:
    """Marsaglia and Tsang, "A simple method for generating gamma variables". It gives t, for d * (1 + t)**3."""
    d = p[0]
    t = sl.sqrt(-2 * sl.log(u)) * sl.cos(2 * math.pi * v) / sl.sqrt(9 * d)
    # What is left of log1p after three terms.
    rest = (
        -(t**4) * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t / 7)))
        if abs(t) < 0.1
        else sl.log1p(t) - t + t * t / 2 - t**3 / 3
    )
    return t > -1 and sl.log(w) < 3 * d * rest, t


@sl.func
def _log_poisson(count: Any, excess: Any, mean: Any) -> Any:
    """The logarithm of a Poisson probability, with `excess` as count - mean, so that nothing large cancels."""
    if count == 0:
        return -mean
    r = excess / mean
    series = excess * r * (1 / 2 - r * (1 / 6 - r * (1 / 12 - r / 20)))
    deviance = series if abs(r) < 0.05 else count * sl.log(count / mean) - excess
    stirling = 0.08106147 if count == 1 else (1 / 12 - (1 / 360 - 1 / (1260 * count * count)) / (count * count)) / count
    return -deviance - 0.5 * sl.log(2 * math.pi * count) - stirling


@sl.func
def _counts(u: Any, v: Any, w: Any, p: Any) -> Any:
    """Stadlober's ratio of uniforms. It gives the distance from the mode.

    The probability is a product of Poisson ones, for counts that rise and fall with the result in turn. The parameters
    are the mode less the mean, the variance, and each count's value at the mode and its mean.
    """
    offset, variance = p[0], p[1]
    width = math.sqrt(8 / math.e) * sl.sqrt(variance + 0.5) + (3 - math.sqrt(12 / math.e))
    step = sl.floor(0.5 - offset + width * (v - 0.5) / u)
    is_possible, gain = True, float32(0)
    for cell in sl.static_range(len(p) // 2 - 1):
        sign, count, mean = 1 - 2 * (cell % 2), p[2 + 2 * cell], p[3 + 2 * cell]
        is_possible = is_possible and count + sign * step >= 0
        gain += _log_poisson(count + sign * step, sign * (offset + step), mean) - _log_poisson(
            count, sign * offset, mean
        )
    return variance == 0 or (is_possible and 2 * sl.log(u) <= gain), 0.0 if variance == 0 else step


@sl.func
def _zipf(u: Any, v: Any, w: Any, p: Any) -> Any:
    """Devroye, "Non-uniform random variate generation", X.6, within int64. The parameter is the exponent less 1."""
    a = p[0]
    x = sl.floor(sl.exp(-sl.log1p(u * sl.expm1(-43.6 * a)) / a))
    return v * x * -sl.expm1(-a * sl.log1p(1 / x)) <= -sl.expm1(-a * math.log(2)), x


@sl.func
def _von_mises(u: Any, v: Any, w: Any, p: Any) -> Any:
    """Best and Fisher's wrapped Cauchy envelope, in half angles, which keep their digits near 0."""
    kappa = p[0]
    root = sl.hypot(1.0, 2 * kappa)
    least = (1 + 1 / (root + 2 * kappa)) / 2
    half = sl.atan(sl.sqrt(least / (least + 2 * kappa)) * sl.tan(math.pi * (u - 0.5)))
    c = least + 2 * kappa * sl.sin(half) ** 2
    return sl.log(c / v) + 1 - c >= 0, 2 * half


_SAMPLERS = {"gamma": _gamma, "counts": _counts, "zipf": _zipf, "von_mises": _von_mises}


@kernel
def _first_accepted(sampler: Any, count: sl.Const, state: Any, parameters: Any, out: Any) -> None:
    i = sl.global_id(0)
    own = [parameters[min(i, len(parameters) - 1), at] for at in sl.static_range(count)]
    attempt, is_accepted, value = 0, False, float32(0)
    while not is_accepted and attempt < _MOST_ATTEMPTS:
        attempt += 1
        words = philox((uint32(i), uint32(attempt), state[2], state[3]), (state[0], state[1]))
        u, v, w = [(float32(word >> 9) + 0.5) * 2.0**-23 for word in words[:3]]
        is_accepted, value = sampler(u, v, w, own)
    out[i] = value if is_accepted else math.nan


@composite("random.rejection")
def _accepted(state: Array, parameters: Array, *, sampler: str, count: int) -> Array:
    require(sampler in _SAMPLERS and parameters.ndim == 2, "needs a known sampler, and a matrix of parameters")
    out = sk.empty(count, float32, device=state.device)
    _first_accepted(_SAMPLERS[sampler], parameters.shape[1], state, parameters, out, threads=count)
    return out


def sample(sampler: str, draw: Array, shape: tuple[int, ...], *parameters: Any) -> Array:
    """`draw` is the state for this draw alone. Inside a trace."""
    columns = sk.broadcast_arrays(*(sk.astype(parameter, float32) for parameter in parameters))
    rows = sk.stack([sk.broadcast_to(x, shape) if x.size > 1 or 0 in shape else x for x in columns], -1)
    return _accepted(draw, rows.reshape(-1, len(columns)), sampler=sampler, count=math.prod(shape)).reshape(shape)
