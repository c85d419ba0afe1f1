"""Random numbers. As on CUDA, a seed gives the same ones each time, and other ones than the CPU's."""

from __future__ import annotations

from typing import Any

import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.random import Generator
from spvkit.torch.table import decomposition, rule, typed, wide, widened


@rule("uniform_ uniform rand rand_like")
def _uniform(rng: Generator, out: Any, start_from: float | None, to: float = 1.0) -> Array:
    low = start_from or 0.0
    drawn = typed(rng.uniform(low, to, out.shape, wide(out.dtype)), out.dtype)
    # Rounding to a narrow type can reach the upper end.
    return sk.where(drawn == to, low, drawn)


@rule("normal_ normal_functional normal randn randn_like")
def _normal(rng: Generator, out: Any, mean: Any = 0.0, std: Any = 1.0) -> Array:
    if out.dtype.is_complex:
        pairs = rng.normal(0.0, 0.5**0.5, (*out.shape, 2), out.dtype.part)
        return mean + std * pairs.view(out.dtype)[..., 0]
    return rng.normal(mean, std, out.shape, wide(out.dtype))


@rule("random_")
def _integers(rng: Generator, out: Any, start_from: int | None, to: int | None = None) -> Array:
    dtype = out.dtype
    greatest = int(2 / sk.finfo(dtype).eps) if dtype.is_float else int(dtype.greatest)
    return rng.integers(start_from or 0, greatest if to is None else to - 1, out.shape, endpoint=True)


@rule("bernoulli bernoulli_")
def _bernoulli(rng: Generator, x: Array, p: Any = None) -> Array:
    p = x if p is None else p
    require((p >= 0) & (p <= 1), "a probability must be from 0 to 1")
    return rng.random(x.shape, sk.float32) < p


@rule("native_dropout")
def _dropout(rng: Generator, x: Array, p: float, train: bool | None) -> tuple[Array, Any]:
    if train is False:
        return x, True
    is_kept = rng.random(x.shape, sk.float32) >= p
    return widened(x) * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


@rule("multinomial")
def _multinomial(rng: Generator, x: Array, num_samples: int, replacement: bool) -> Array:
    x = widened(x)
    require(
        sk.all((x >= 0) & sk.isfinite(x), -1) & sk.any(x > 0, -1),
        "probabilities must be finite, 0 or more, and not all 0",
    )
    if not replacement:
        # The first arrivals of exponential clocks are a sample without replacement.
        return sk.topk(sk.where(x > 0, x / rng.exponential(1.0, x.shape, x.dtype), -1), num_samples)[1]
    sums = sk.cumsum(sk.atleast_2d(x), -1)
    drawn = (1 - rng.random((sums.shape[0], num_samples), x.dtype)) * sums[:, -1:]
    return sk.vmap(sk.searchsorted)(sums, drawn)


rule("randperm")(lambda rng, n: rng.permutation(n))
rule("exponential_ exponential")(lambda rng, out, lambd: rng.exponential(1 / lambd, out.shape, wide(out.dtype)))
rule("poisson")(lambda rng, x: rng.poisson(widened(x)))
rule("binomial")(lambda rng, x, y: rng.binomial(typed(x, sk.int64), y))
rule("_standard_gamma")(lambda rng, x: rng.standard_gamma(widened(x), dtype=wide(x.dtype)))


@decomposition("_sample_dirichlet")
def _dirichlet(concentration: torch.Tensor, generator: Any = None) -> torch.Tensor:
    """No share is 0 or 1, where the density may be infinite."""
    limits = torch.finfo(concentration.dtype)
    gammas = torch._standard_gamma(concentration).clamp(min=limits.tiny)
    return (gammas / gammas.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)


@rule("rrelu_with_noise")
def _randomized_relu(rng: Generator, x: Array, noise: Array, lower: float, upper: float, training: bool) -> Array:
    if not training:
        return sk.where(x > 0, x, widened(x) * ((lower + upper) / 2))
    noise[...] = sk.where(x > 0, 1, rng.uniform(lower, upper, x.shape, wide(x.dtype)))
    return x * noise
