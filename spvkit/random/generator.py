"""`sk.random.Generator`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.trees import Node
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays, is_sequence
from spvkit.api.numpy.definition import as_operands
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.random import distributions
from spvkit.random.streams import draw, seeded_state
from spvkit.tensor.shapes import as_integer, as_shape, broadcast_shapes


def _float_type(dtype: Any) -> DType:
    if not (found := as_dtype(float if dtype is None else dtype)).is_float:
        raise DTypeError(f"this distribution needs a float type, not {found}")
    return found


class Generator(Node):
    """NumPy's Generator, with its state on the device: a jitted function that uses one advances it at every call."""

    def __init__(self, seed: Any = None, *, device: Any = None) -> None:
        self.state = seeded_state(seed, device)

    def _to_tree(self) -> tuple[str, dict[str, Any]]:
        return "random generator", {"state": self.state}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> Generator:
        generator = cls.__new__(cls)
        generator.state = parts["state"]
        return generator

    def _words(self, size: Any, each: int, *parameters: Any) -> Array:
        shape = own = broadcast_shapes(getattr(parameter, "shape", ()) for parameter in parameters)
        if size is not None and broadcast_shapes([own, shape := as_shape(size)]) != shape:
            raise ShapeError(f"parameters of shape {own} cannot be broadcast to the size {shape}")
        return draw(self.state, shape, each)

    def bits(self, size: Any = None) -> Array:
        """The generator's own uint32 words."""
        return self._words(size, 1)[..., 0]

    def random(self, size: Any = None, dtype: Any = None) -> Array:
        """Floats in [0, 1), by default float32."""
        return self.uniform(size=size, dtype=dtype)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Floats from `low` to `high`."""
        (low, high), dtype = as_operands(low, high), _float_type(dtype)
        return distributions.uniform(self._words(size, dtype.words, low, high), low, high, dtype)

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Array:
        """Normal floats of mean 0 and variance 1. In float32 they reach 5.77 standard deviations."""
        return self.normal(size=size, dtype=dtype)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """`loc + scale * standard_normal(size)`."""
        (loc, scale), dtype = as_operands(loc, scale), _float_type(dtype)
        require(scale >= 0, "a scale cannot be negative")
        return distributions.normal(self._words(size, 2 * dtype.words, loc, scale), loc, scale, dtype)

    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Exponentially distributed floats whose mean is `scale`."""
        (scale,), dtype = as_operands(scale), _float_type(dtype)
        require(scale >= 0, "a scale cannot be negative")
        return distributions.exponential(self._words(size, dtype.words, scale), scale, dtype)

    def integers(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False) -> Array:
        """Integers in [low, high), or in [0, low) with no `high`. Each one's probability is right to 1 part in 2³²."""
        low, high = as_operands(*((0, low) if high is None else (low, high)))
        dtype = as_dtype(dtype)
        if not (dtype.is_integer or dtype.is_bool) or any(sk.result_type(end).part.is_float for end in (low, high)):
            raise DTypeError("integers needs ends and a type that are integers")
        last = high if endpoint else high - 1
        require(low <= high if endpoint else low < high, "there is no integer from low up to high")
        require((low >= dtype.least) & (last <= dtype.greatest), f"the range from low to high does not fit {dtype}")
        return distributions.integers(self._words(size, dtype.words + 1, low, last), low, last, dtype)

    def _population(self, x: Any) -> Array:
        if is_sequence(x):
            return as_arrays(self.state, x)[1]
        return sk.arange(*as_shape(x), device=self.state.device)

    def permutation(self, x: Any, axis: int = 0) -> Array:
        """A shuffled `range(x)`, or a copy of an array that is shuffled along an axis."""
        population = self._population(x)
        words = self._words(sk.size(population, axis), 2)
        # Keys of 64 bits, since a tie keeps two elements in their order.
        return sk.take(population, sk.argsort(sk.astype(words[:, 0], dtypes.uint64) << 32 | words[:, 1]), axis=axis)

    def shuffle(self, x: Array, axis: int = 0) -> None:
        """Permutes an array in place, along an axis."""
        if not isinstance(x, Array | np.ndarray):
            raise ArgumentError(f"shuffle writes an array, not a {type(x).__name__}; use permutation")
        x[...] = self.permutation(x, axis)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0) -> Array:
        """From `range(a)`, or from an array along an axis. `p` has weights, which need not sum to 1."""
        population, shape = self._population(a), () if size is None else as_shape(size)
        count, wanted = sk.size(population, as_integer(axis, "the axis")), math.prod(shape)
        if wanted > count and not (replace and count):
            raise BadValueError(f"{wanted} cannot be chosen from {count}" + " without replacement" * (not replace))
        if not wanted:
            chosen = sk.zeros(shape, dtypes.int32, device=population.device)
        elif p is not None:
            chosen = self._by_weight(as_arrays(self.state, p)[1], count, wanted, replace)
        elif replace:
            chosen = self.integers(count, size=wanted, dtype=dtypes.int32)
        else:
            chosen = self.permutation(count)[:wanted]
        return population[(*[slice(None)] * (axis % population.ndim), chosen.reshape(shape))]

    def _by_weight(self, weights: Array, count: int, wanted: int, replace: bool) -> Array:
        if weights.shape != (count,):
            raise ShapeError(f"p must have {count} weights, not the shape {weights.shape}")
        least = 1 if replace else wanted
        is_usable = sk.all(weights >= 0) & (sk.count_nonzero(weights) >= least)
        require(is_usable, f"p must have no negative weight, and at least {least} above 0")
        weights = sk.astype(weights / sk.max(weights), float_type(weights.dtype).accumulator)
        if not replace:
            # The first to arrive in a race of exponential clocks.
            return sk.argsort(self.exponential(size=count) / weights)[:wanted]
        bounds = sk.cumulative_sum(weights)
        return sk.searchsorted(bounds, (1 - self.random(wanted, bounds.dtype)) * bounds[-1])


def default_rng(seed: Any = None, *, device: Any = None) -> Generator:
    """The same seed gives the same numbers on every device. With none, the system picks one."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)
