"""The generator's distributions beyond the uniform, normal and exponential ones, which they are made from."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays, host_array
from spvkit.api.numpy.definition import fused
from spvkit.base.dtypes import DEFAULTS, float32, float64, int64
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.random.rejection import sample
from spvkit.random.streams import next_draw
from spvkit.tensor.shapes import as_shape, broadcast_shapes

if TYPE_CHECKING:
    from spvkit.random.generator import Generator

_Shape = tuple[int, ...]


def _distribution(rule: str = "", holds: Callable[..., Any] | None = None) -> Callable[[Callable[..., Array]], Any]:
    """Makes a method of a body that takes the generator, the shape, and the parameters, and runs in one trace."""

    def decorate(body: Callable[..., Array]) -> Callable[..., Array]:
        first, _, *own = inspect.signature(body).parameters.values()
        signature = inspect.Signature([first, *own, inspect.Parameter("size", first.kind, default=None)])

        @fused("generator")
        def drawn(generator: Generator, shape: _Shape, /, *parameters: Any) -> Array:
            return body(generator, shape, *parameters)

        @wraps(body)
        def method(*arguments: Any, **keywords: Any) -> Array:
            try:
                (bound := signature.bind(*arguments, **keywords)).apply_defaults()
            except TypeError as mismatch:
                raise ArgumentError(f"{body.__name__}: {mismatch}") from None
            generator, *given, size = bound.args
            parameters = [_as_parameter(x) for x in given]
            if holds:
                require(holds(*parameters), f"{body.__name__} needs {rule}")
            return drawn(generator, shape_for(size, *parameters), *parameters)

        method.__signature__ = signature  # type: ignore[attr-defined]
        return method

    return decorate


def _as_parameter(x: Any) -> Any:
    if not isinstance(x, list | tuple | range):
        return x
    return sk.asarray(x) if any(isinstance(item, Array) for item in x) else host_array(x, keeps_64_bits=True)


def shape_for(size: Any, *parameters: Any) -> _Shape:
    shape = own = broadcast_shapes(getattr(parameter, "shape", ()) for parameter in parameters)
    if size is not None and broadcast_shapes([own, shape := as_shape(size)]) != shape:
        raise ShapeError(f"parameters of shape {own} cannot be broadcast to the size {shape}")
    return shape


def _real(x: Any) -> Array:
    return sk.astype(x, DEFAULTS[float])


def _whole(x: Any) -> Array:
    if tracing.traced(x).dtype.part.is_float and not tracing.is_weak_operand(x):
        raise DTypeError(f"a count must be an integer, not {tracing.traced(x).dtype}")
    return sk.astype(x, int64)


def _inside(generator: Generator, shape: _Shape) -> Array:
    """Uniform, and neither 0 nor 1."""
    fraction = generator.random(shape)
    return sk.maximum(fraction, sk.finfo(fraction).eps / 4)


def _log_gamma(generator: Generator, shape: _Shape, a: Any) -> tuple[Array, Array]:
    """A gamma variable as a factor and the logarithm of another, since for a small shape it may underflow."""
    a = _real(a)
    d = sk.where(a < 1, a + 1, a) - 1 / 3
    t = _real(sample("gamma", next_draw(generator.state), shape, d))
    return d + d * t * (3 + t * (3 + t)), sk.where(a < 1, sk.log(_inside(generator, shape)) / a, 0)


def _gamma(generator: Generator, shape: _Shape, a: Any) -> Array:
    factor, logarithm = _log_gamma(generator, shape, a)
    return factor * sk.exp(logarithm)


def _chisquare(generator: Generator, shape: _Shape, df: Any) -> Array:
    return 2 * _gamma(generator, shape, df / 2)


def _noncentral(generator: Generator, shape: _Shape, df: Any, nonc: Any) -> Array:
    return _chisquare(generator, shape, _real(df) + 2 * _real(_poisson(generator, shape, nonc / 2)))


def _counted(generator: Generator, shape: _Shape, mode: Array, variance: Array, *cells: tuple[Any, Any]) -> Array:
    """The cells are counts at the mode, and their means. The first is the result's own."""
    offset = sk.astype(mode, cells[0][1].dtype) - cells[0][1]
    steps = sample("counts", next_draw(generator.state), shape, offset, variance, *(x for cell in cells for x in cell))
    return mode + sk.astype(steps, int64)


def _poisson(generator: Generator, shape: _Shape, lam: Any) -> Array:
    mean = sk.astype(lam, float64 if tracing.is_weak_operand(lam) else sk.result_type(lam, float32))
    mode = sk.astype(mean, int64)
    return _counted(generator, shape, mode, mean, (mode, mean))


def _binomial(generator: Generator, shape: _Shape, n: Any, p: Any) -> Array:
    n, p = _whole(n), sk.astype(p, float64)
    mode = sk.minimum(sk.astype((n + 1) * p, int64), n)
    return _counted(generator, shape, mode, n * p * (1 - p), (mode, n * p), (n - mode, n * (1 - p)))


def _hypergeometric(generator: Generator, shape: _Shape, good: Any, bad: Any, taken: Any) -> Array:
    good, bad, taken = map(_whole, (good, bad, taken))
    total = sk.astype(good + bad, float64)
    mode, share = sk.astype((taken + 1) / (total + 2) * (good + 1), int64), taken / sk.maximum(total, 1)
    variance = share * (1 - share) * good * bad / sk.maximum(total - 1, 1)
    mode = sk.clip(mode, sk.maximum(taken - bad, 0), sk.minimum(good, taken))
    cells = (mode, good * share), (taken - mode, bad * share), (bad - taken + mode, bad * (1 - share))
    return _counted(generator, shape, mode, variance, *cells, (good - mode, good * (1 - share)))


def _by_halves(amounts: Array, totals: Array, take: Callable[[Array, Array, Array], Array]) -> Array:
    """Shares each total among the amounts on the last axis. `take` gives the left half's part of a total."""
    levels = [
        sk.pad(
            amounts,
            [(0, 0)] * (amounts.ndim - 1) + [(0, (1 << (amounts.shape[-1] - 1).bit_length()) - amounts.shape[-1])],
        )
    ]
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    totals = totals[..., None]
    for level in levels[-2::-1]:
        left = take(totals, level[..., ::2], level[..., 1::2])
        totals = sk.stack([left, totals - left], -1).reshape(*totals.shape[:-1], 2 * totals.shape[-1])
    return sk.copy(totals[..., : amounts.shape[-1]])


def _vectors(generator: Generator, given: Any, name: str, dtype: Any = None) -> Array:
    array = sk.asarray(given, dtype, device=generator.state.device)
    if not array.ndim or not array.shape[-1]:
        raise ShapeError(f"{name} needs an axis with at least one element, not the shape {array.shape}")
    return array


def _are_positive(*parameters: Any) -> Any:
    first, *rest = parameters
    return (first > 0) & _are_positive(*rest) if rest else first > 0


_SCALE = _distribution("a scale that is not negative", lambda *parameters: parameters[-1] >= 0)


class Families:
    """Floats have the default type, and counts are int64."""

    @_SCALE
    def laplace(self: Any, shape: _Shape, loc: Any = 0.0, scale: Any = 1.0) -> Array:
        u = _inside(self, shape)
        return _real(loc + scale * sk.where(u < 0.5, sk.log(2 * u), -sk.log(2 - 2 * u)))

    @_SCALE
    def logistic(self: Any, shape: _Shape, loc: Any = 0.0, scale: Any = 1.0) -> Array:
        u = _inside(self, shape)
        return _real(loc + scale * sk.log(u / (1 - u)))

    @_SCALE
    def gumbel(self: Any, shape: _Shape, loc: Any = 0.0, scale: Any = 1.0) -> Array:
        return _real(loc - scale * sk.log(-sk.log(_inside(self, shape))))

    @_SCALE
    def lognormal(self: Any, shape: _Shape, mean: Any = 0.0, sigma: Any = 1.0) -> Array:
        return sk.exp(_real(mean + sigma * self.standard_normal(shape)))

    @_SCALE
    def rayleigh(self: Any, shape: _Shape, scale: Any = 1.0) -> Array:
        return _real(scale * sk.sqrt(2 * self.standard_exponential(shape)))

    @_distribution("a >= 0", lambda a: a >= 0)
    def weibull(self: Any, shape: _Shape, a: Any) -> Array:
        return sk.where(_real(a) == 0, 0, self.standard_exponential(shape) ** (1 / _real(a)))

    @_distribution("a > 0", _are_positive)
    def pareto(self: Any, shape: _Shape, a: Any) -> Array:
        return sk.expm1(self.standard_exponential(shape) / _real(a))

    @_distribution("a > 0", _are_positive)
    def power(self: Any, shape: _Shape, a: Any) -> Array:
        return _inside(self, shape) ** (1 / _real(a))

    @_distribution()
    def standard_cauchy(self: Any, shape: _Shape) -> Array:
        return sk.tan(math.pi * (_inside(self, shape) - 0.5 + 2.0**-25))

    @_distribution("left <= mode <= right, and left < right", lambda a, m, b: (a <= m) & (m <= b) & (a < b))
    def triangular(self: Any, shape: _Shape, left: Any, mode: Any, right: Any) -> Array:
        u, span = self.random(shape), right - left
        rising, falling = left + sk.sqrt(u * span * (mode - left)), right - sk.sqrt((1 - u) * span * (right - mode))
        return _real(sk.where(u * span < mode - left, rising, falling))

    @_distribution("mean > 0 and scale > 0", _are_positive)
    def wald(self: Any, shape: _Shape, mean: Any, scale: Any) -> Array:
        y = self.standard_normal(shape) ** 2 * _real(mean / (2 * scale))
        ratio = 1 + y + sk.sqrt(y * (y + 2))
        return _real(mean * sk.where(self.random(shape) * (1 + ratio) <= ratio, 1 / ratio, ratio))

    @_distribution("kappa >= 0", lambda mu, kappa: kappa >= 0)
    def vonmises(self: Any, shape: _Shape, mu: Any, kappa: Any) -> Array:
        angle = _real(sample("von_mises", next_draw(self.state), shape, kappa)) + _real(mu)
        return angle - 2 * math.pi * sk.round(angle / (2 * math.pi))

    @_distribution("a shape and a scale that are not negative", lambda a, scale: (a >= 0) & (scale >= 0))
    def gamma(self: Any, _: _Shape, shape: Any, scale: Any = 1.0) -> Array:
        return _gamma(self, _, shape) * _real(scale)

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = None) -> Array:
        return sk.astype(self.gamma(shape, 1.0, size), dtype or float, copy=False)

    @_distribution("a > 0 and b > 0", _are_positive)
    def beta(self: Any, shape: _Shape, a: Any, b: Any) -> Array:
        (x, log_x), (y, log_y) = _log_gamma(self, shape, a), _log_gamma(self, shape, b)
        return x / (x + y * sk.exp(log_y - log_x))

    @_distribution("df > 0", _are_positive)
    def chisquare(self: Any, shape: _Shape, df: Any) -> Array:
        return _chisquare(self, shape, df)

    @_distribution("df > 0 and nonc >= 0", lambda df, nonc: (df > 0) & (nonc >= 0))
    def noncentral_chisquare(self: Any, shape: _Shape, df: Any, nonc: Any) -> Array:
        return _noncentral(self, shape, df, nonc)

    @_distribution("dfnum > 0 and dfden > 0", _are_positive)
    def f(self: Any, shape: _Shape, dfnum: Any, dfden: Any) -> Array:
        return _chisquare(self, shape, dfnum) / _chisquare(self, shape, dfden) * _real(dfden / dfnum)

    @_distribution("dfnum > 0, dfden > 0 and nonc >= 0", lambda m, n, nonc: (m > 0) & (n > 0) & (nonc >= 0))
    def noncentral_f(self: Any, shape: _Shape, dfnum: Any, dfden: Any, nonc: Any) -> Array:
        return _noncentral(self, shape, dfnum, nonc) / _chisquare(self, shape, dfden) * _real(dfden / dfnum)

    @_distribution("df > 0", _are_positive)
    def standard_t(self: Any, shape: _Shape, df: Any) -> Array:
        return sk.rsqrt(_chisquare(self, shape, df) / _real(df)) * self.standard_normal(shape)  # type: ignore[no-any-return]

    @_distribution("lam from 0 to 2**62", lambda lam: (lam >= 0) & (lam <= 2.0**62))
    def poisson(self: Any, shape: _Shape, lam: Any = 1.0) -> Array:
        return _poisson(self, shape, lam)

    @_distribution("n >= 0, and p from 0 to 1", lambda n, p: (n >= 0) & (p >= 0) & (p <= 1))
    def binomial(self: Any, shape: _Shape, n: Any, p: Any) -> Array:
        return _binomial(self, shape, n, p)

    @_distribution("n > 0, and p above 0 and at most 1", lambda n, p: (n > 0) & (p > 0) & (p <= 1))
    def negative_binomial(self: Any, shape: _Shape, n: Any, p: Any) -> Array:
        return _poisson(self, shape, _gamma(self, shape, n) * _real((1 - p) / p))

    @_distribution(
        "counts from 0, and nsample <= ngood + nbad", lambda g, b, n: (g >= 0) & (b >= 0) & (n >= 0) & (n <= g + b)
    )
    def hypergeometric(self: Any, shape: _Shape, ngood: Any, nbad: Any, nsample: Any) -> Array:
        return _hypergeometric(self, shape, ngood, nbad, nsample)

    @_distribution("p above 0 and at most 1", lambda p: (p > 0) & (p <= 1))
    def geometric(self: Any, shape: _Shape, p: Any) -> Array:
        trials = sk.ceil(self.standard_exponential(shape) / -sk.log1p(-_real(p)))
        return sk.astype(sk.maximum(trials, 1), int64, saturate=True)

    @_distribution("p from 0 and below 1", lambda p: (p >= 0) & (p < 1))
    def logseries(self: Any, shape: _Shape, p: Any) -> Array:
        """By Kemp's mixture of geometric distributions."""
        rate = -sk.log1p(-sk.exp(_inside(self, shape) * sk.log(_real(1 - p))))
        return sk.astype(1 + self.standard_exponential(shape) / rate, int64, saturate=True)

    @_distribution("a > 1", lambda a: a > 1)
    def zipf(self: Any, shape: _Shape, a: Any) -> Array:
        return sk.astype(sample("zipf", next_draw(self.state), shape, a - 1), int64, saturate=True)

    def dirichlet(self: Any, alpha: Any, size: Any = None) -> Array:
        alpha = _vectors(self, alpha, "alpha")
        require(alpha >= 0, "dirichlet needs alpha >= 0")
        return _dirichlet(self, alpha, shape_for(size, alpha[..., 0]))

    def multinomial(self: Any, n: Any, pvals: Any, size: Any = None) -> Array:
        """The last probability is what the others leave."""
        n, p = as_arrays(self.state, n)[1], _vectors(self, pvals, "pvals", float64)[..., :-1]
        rest = 1 - sk.sum(p, -1, keepdims=True)
        require(
            sk.all(n >= 0) & sk.all(p >= 0) & sk.all(rest > -1e-6),
            "multinomial needs n >= 0, and probabilities whose sum is at most 1",
        )
        return _multinomial(self, n, sk.concat([p, sk.maximum(rest, 0)], -1), shape_for(size, n, rest[..., 0]))

    def multivariate_hypergeometric(self: Any, colors: Any, nsample: Any, size: Any = None) -> Array:
        colors = _vectors(self, colors, "colors")
        require(
            sk.all(colors >= 0) & (nsample >= 0) & (nsample <= sk.sum(colors)),
            "the counts must be from 0, and nsample at most all",
        )
        return _urn(self, colors, nsample, shape_for(size, colors[..., 0]))

    def multivariate_normal(
        self: Any,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Array:
        """A covariance that is not positive semidefinite raises, unless `check_valid` is "ignore"."""
        mean, cov = (sk.asarray(x, DEFAULTS[float], device=self.state.device) for x in (mean, cov))
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ShapeError(f"a mean of shape {mean.shape} does not fit a covariance of shape {cov.shape}")
        if method not in ("svd", "eigh", "cholesky") or check_valid not in ("warn", "raise", "ignore"):
            raise BadValueError('method is "svd", "eigh" or "cholesky", and check_valid "warn", "raise" or "ignore"')
        if method == "cholesky":
            factor = sk.linalg.cholesky(cov)
        else:
            # As correlations, so that a small variance keeps its digits beside a large one.
            deviations = sk.sqrt(sk.abs(sk.diagonal(cov)))
            units = sk.where(deviations > 0, deviations, 1)
            values, vectors = sk.linalg.eigh(ratios := cov / units / units[:, None])
            slack = tol + 16 * len(mean) * sk.finfo(cov).eps
            if check_valid != "ignore":
                require(
                    sk.all(values >= -slack) & sk.all(sk.abs(ratios - ratios.T) <= slack),
                    "the covariance must be symmetric and positive semidefinite",
                )
            factor = deviations[:, None] * vectors * sk.sqrt(sk.maximum(values, 0))
        return sk.add(mean, sk.matmul(self.standard_normal((*shape_for(size), len(mean))), factor.T))


@fused("generator", "alpha")
def _dirichlet(generator: Generator, alpha: Array, shape: _Shape) -> Array:
    factors, logarithms = _log_gamma(generator, (*shape, alpha.shape[-1]), alpha)
    weights = factors * sk.exp(logarithms - sk.max(logarithms, -1, keepdims=True))
    return weights / sk.sum(weights, -1, keepdims=True)


@fused("generator", "n", "p")
def _multinomial(generator: Generator, n: Array, p: Array, shape: _Shape) -> Array:
    def take(totals: Array, left: Array, right: Array) -> Array:
        return _binomial(generator, totals.shape, totals, sk.where(left > 0, left / (left + right), 0))

    return _by_halves(p, sk.broadcast_to(_whole(n), shape), take)


@fused("generator", "colors", "taken")
def _urn(generator: Generator, colors: Array, taken: Any, shape: _Shape) -> Array:
    def take(totals: Array, left: Array, right: Array) -> Array:
        return _hypergeometric(generator, totals.shape, left, right, totals)

    return _by_halves(_whole(colors), sk.broadcast_to(_whole(taken), shape), take)
