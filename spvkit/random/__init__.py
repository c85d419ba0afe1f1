"""Counter-based random numbers, with NumPy's names. The functions here share one generator on the default device."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import Any

from spvkit.api.array.array import Array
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


def _of_shared(name: str, method: str | None = None) -> Callable[..., Any]:
    method = method or name

    def function(*arguments: Any, **keywords: Any) -> Any:
        return getattr(_shared(), method)(*arguments, **keywords)

    # Pickle finds a function by its qualified name.
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"See `Generator.{method}`."
    return function


def seed(seed: Any = None) -> None:
    """Seeds the shared generator in place, so that jitted functions which have used it see the change."""
    state = _shared().state
    state[...] = seeded_state(seed, state.device)


def rand(*shape: int) -> Array:
    """`random(shape)`."""
    return _shared().random(shape)


def randn(*shape: int) -> Array:
    """`standard_normal(shape)`."""
    return _shared().standard_normal(shape)


random, uniform, normal, standard_normal = map(_of_shared, ("random", "uniform", "normal", "standard_normal"))
exponential, randint = _of_shared("exponential"), _of_shared("randint", "integers")
permutation, shuffle, choice = map(_of_shared, ("permutation", "shuffle", "choice"))
