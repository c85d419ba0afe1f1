"""Counter-based random numbers, with NumPy's names. The functions here share one generator on the default device."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import Any

from spvkit.api.array import Array
from spvkit.random.generator import Generator, default_rng
from spvkit.random.streams import seeded_state

__all__ = [
    "Generator",
    "choice",
    "default_rng",
    "exponential",
    "normal",
    "permutation",
    "rand",
    "randint",
    "randn",
    "random",
    "seed",
    "shuffle",
    "standard_normal",
    "uniform",
]


@cache
def _shared() -> Generator:
    # A new context has no trace, so the state is a real array even if jit is the first to ask.
    return Context().run(Generator)


def _of_shared(name: str) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        return getattr(_shared(), name)(*arguments, **keywords)

    function.__name__, function.__doc__ = name, f"See `Generator.{name}`."
    return function


def seed(seed: Any = None) -> None:
    """In place, so that jitted functions which have used the shared generator see it."""
    state = _shared().state
    state[...] = seeded_state(seed, state.device)


def rand(*shape: int) -> Array:
    return _shared().random(shape)


def randn(*shape: int) -> Array:
    return _shared().standard_normal(shape)


random, uniform, normal, standard_normal = map(_of_shared, ("random", "uniform", "normal", "standard_normal"))
exponential, randint = map(_of_shared, ("exponential", "integers"))
permutation, shuffle, choice = map(_of_shared, ("permutation", "shuffle", "choice"))
