"""`sk.random.Generator`."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.trees import Node
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays, is_sequence
from spvkit.api.numpy.definition import as_operands
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.random import distributions
from spvkit.random.families import Families, shape_for
from spvkit.random.streams import draw, seeded_state
from spvkit.tensor.shapes import as_integer, as_shape, index_type


def _float_type(dtype: Any) -> DType:
    if not (found := as_dtype(float if dtype is None else dtype)).is_float:
        raise DTypeError(f"this distribution needs a float type, not {found}")
    return found


def _standard(distribution: Callable[..., Array], size: Any, dtype: Any, out: Any) -> Array:
    """With its default parameters, and NumPy's `out`."""
    if out is None:
        return distribution(size=size, dtype=dtype)
    if size is not None and as_shape(size) != out.shape:
        raise ShapeError(f"the size {size} is not the shape of out, {out.shape}")
    out[...] = distribution(size=out.shape, dtype=out.dtype if dtype is None else dtype)
    return out  # type: ignore[no-any-return]


class Generator(Families, Node):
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
        return draw(self.state, shape_for(size, *parameters), each)

    def bits(self, size: Any = None) -> Array:
        """The generator's own uint32 words."""
        return self._words(size, 1)[..., 0]

    def bytes(self, length: int) -> builtins.bytes:
        return self.bits(-(-as_shape(length)[0] // 4)).tobytes()[:length]

    def spawn(self, n_children: int) -> list[Generator]:
        """Generators whose keys are drawn from this one."""
        return [Generator._from_tree(None, {"state": sk.pad(key, (0, 2))}) for key in self.bits((n_children, 2))]

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Array:
        """Floats in [0, 1), by default float32."""
        return _standard(self.uniform, size, dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None) -> Array:
        """Floats from `low` to `high`."""
        (low, high), dtype = as_operands(low, high), _float_type(dtype)
        return distributions.uniform(self._words(size, dtype.words, low, high), low, high, dtype)

    def standard_normal(self, size: Any = None, dtype: Any = None, out: Any = None) -> Array:
        """Normal floats of mean 0 and variance 1. In float32 they reach 5.77 standard deviations."""
        return _standard(self.normal, size, dtype, out)

    def standard_exponential(self, size: Any = None, dtype: Any = None, *, out: Any = None) -> Array:
        return _standard(self.exponential, size, dtype, out)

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
        return sk.take(population, self._order(sk.size(population, axis), 0), axis=axis)

    def _order(self, shape: Any, axis: int) -> Array:
        words = self._words(shape, 2)
        # Keys of 64 bits, since a tie keeps two elements in their order.
        return sk.argsort(sk.astype(words[..., 0], dtypes.uint64) << 32 | words[..., 1], axis)

    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Array:
        """Each line along the axis is shuffled by itself. With no axis, all the elements are."""
        array = as_arrays(self.state, x)[1]
        lines = array.reshape(-1) if axis is None else array
        result = sk.take_along_axis(lines, self._order(lines.shape, axis or 0), axis or 0).reshape(array.shape)
        return result if out is None else sk.positive(result, out=out)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Permutes an array in place, along an axis."""
        if isinstance(x, list):
            x[:] = [x[at] for at in self.permutation(len(x)).tolist()]
            return
        if not isinstance(x, Array | StructArray | np.ndarray):
            raise ArgumentError(f"shuffle writes an array or a list, not a {type(x).__name__}; use permutation")
        x[...] = self.permutation(x, axis)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Array:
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
            chosen = self.integers(count, size=wanted, dtype=index_type(count))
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


class RandomState(Generator):
    """A generator with the methods of NumPy's older interface too."""

    def seed(self, seed: Any = None) -> None:
        """In place, so that jitted functions which have used the generator see the change."""
        self.state[...] = seeded_state(seed, self.state.device)

    def get_state(self) -> Array:
        return sk.copy(self.state)

    def set_state(self, state: Array) -> None:
        if getattr(state, "shape", None) != (4,):
            raise ArgumentError("set_state takes what spvkit's get_state gave")
        self.state[...] = state

    def rand(self, *shape: int) -> Array:
        """`random(shape)`."""
        return self.random(shape)

    def randn(self, *shape: int) -> Array:
        """`standard_normal(shape)`."""
        return self.standard_normal(shape)

    randint, random_sample = Generator.integers, Generator.random


def default_rng(seed: Any = None, *, device: Any = None) -> Generator:
    """The same seed gives the same numbers on every device. With none, the system picks one."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)
