"""Counter-based random numbers, with NumPy's names. The functions here share one generator on the default device."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import TYPE_CHECKING, Any

from spvkit.base.errors import missing_name
from spvkit.random.generator import Generator as Generator
from spvkit.random.generator import RandomState as RandomState
from spvkit.random.generator import default_rng as default_rng


@cache
def _shared() -> RandomState:
    # A new context has no trace, so the state is a real array even if jit is the first to ask.
    return Context().run(RandomState)


def _of_shared(name: str, method: str | None = None) -> Callable[..., Any]:
    method = method or name

    def function(*arguments: Any, **keywords: Any) -> Any:
        return getattr(_shared(), method)(*arguments, **keywords)

    # Pickle finds a function by its qualified name.
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`RandomState.{method}`, of the shared generator."
    return function


seed, get_state, set_state, bytes = map(_of_shared, ("seed", "get_state", "set_state", "bytes"))
rand, randn, randint, random = map(_of_shared, ("rand", "randn", "randint", "random"))
random_sample, ranf, sample = (_of_shared(name, "random") for name in ("random_sample", "ranf", "sample"))
permutation, shuffle, choice = map(_of_shared, ("permutation", "shuffle", "choice"))
uniform, triangular, normal, lognormal = map(_of_shared, ("uniform", "triangular", "normal", "lognormal"))
standard_normal, standard_t = map(_of_shared, ("standard_normal", "standard_t"))
standard_cauchy, laplace, logistic = map(_of_shared, ("standard_cauchy", "laplace", "logistic"))
exponential, standard_exponential = map(_of_shared, ("exponential", "standard_exponential"))
gamma, standard_gamma, beta, dirichlet = map(_of_shared, ("gamma", "standard_gamma", "beta", "dirichlet"))
chisquare, noncentral_chisquare = map(_of_shared, ("chisquare", "noncentral_chisquare"))
f, noncentral_f, multivariate_normal = map(_of_shared, ("f", "noncentral_f", "multivariate_normal"))
gumbel, pareto, power, rayleigh = map(_of_shared, ("gumbel", "pareto", "power", "rayleigh"))
vonmises, wald, weibull, zipf = map(_of_shared, ("vonmises", "wald", "weibull", "zipf"))
binomial, negative_binomial, multinomial = map(_of_shared, ("binomial", "negative_binomial", "multinomial"))
poisson, geometric, hypergeometric = map(_of_shared, ("poisson", "geometric", "hypergeometric"))
logseries = _of_shared("logseries")

if not TYPE_CHECKING:
    __all__ = sorted(
        name
        for name, value in globals().items()
        if name[0] != "_" and getattr(value, "__module__", "").startswith(__name__)
    )

    def __getattr__(name: str) -> object:
        raise missing_name(__name__, "numpy.random", name)
