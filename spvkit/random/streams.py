"""The state of a generator, and the random words that are drawn from it.

The state is four words on the device: the key, then the number of draws so far. Words 4n to 4n + 3 of a draw are
Philox of the counter (n, draws), so they depend neither on the device nor on how the work is divided.

That is Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
"""

from __future__ import annotations

import secrets
from math import prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.api.numpy.creation import is_sequence
from spvkit.base.dtypes import uint32, uint64
from spvkit.base.errors import BadValueError, CompileError, DTypeError
from spvkit.lang import native
from spvkit.tensor.shapes import as_integer, as_integers, short_runs
from spvkit.tensor.trace import active_trace

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


@sl.func
def philox(counter: tuple[Any, ...], key: tuple[Any, ...]) -> tuple[Any, ...]:
    """Four random words, from four words of counter and two of key."""
    (a, b, c, d), (low, high) = counter, key
    first, second = uint32(_MULTIPLIERS[0]), uint32(_MULTIPLIERS[1])
    for _ in sl.static_range(_ROUNDS):
        a, b, c, d = (
            native.multiply_high(c, second) ^ b ^ low,
            c * second,
            native.multiply_high(a, first) ^ d ^ high,
            a * first,
        )
        low, high = low + _KEY_STEPS[0], high + _KEY_STEPS[1]
    return a, b, c, d


def seeded_state(seed: Any, device: Any) -> Array:
    if isinstance(seed, Array):
        if seed.ndim or not seed.dtype.is_integer:
            raise DTypeError(f"a seed is one integer, not an array of {seed.dtype} with the shape {seed.shape}")
        wide = sk.astype(seed, uint64) if device is None else sk.astype(seed, uint64).to_device(device)
        return sk.pad(sk.stack([wide, wide >> 32], dtype=uint32), (0, 2))
    if seed is None and active_trace():
        raise CompileError("a generator that is made under jit needs a seed; make it outside to have a fresh one")
    if is_sequence(seed):
        seed = np.random.SeedSequence(as_integers(seed, "a seed"))
    if hasattr(seed, "generate_state"):
        seed = seed.generate_state(1, np.uint64).item()
    number = secrets.randbits(64) if seed is None else as_integer(seed, "a seed")
    if not 0 <= number < 2**64:
        raise BadValueError(f"a seed is an integer from 0 to 2**64 - 1, not {number}")
    return sk.asarray([number % 2**32, number >> 32, 0, 0], uint32, device=device)


@kernel(bounds="zero")
def _fill(state: Any, words: Any, low: sl.Const, high: sl.Const) -> None:
    block = sl.global_id(0)
    made = philox((uint32(block) + uint32(low), uint32(high), state[2], state[3]), (state[0], state[1]))
    for lane in sl.static_range(4):
        words[4 * block + lane] = made[lane]


@kernel(workgroup_size=1)
def _advance(state: Any, before: Any) -> None:
    """One dispatch takes a draw's number and counts it, so no two threads get the same."""
    for word in sl.static_range(4):
        before[word] = state[word]
    low = state[2] + 1
    state[2] = low
    state[3] += uint32(low == 0)


def draw(state: Array, shape: tuple[int, ...], each: int) -> Array:
    """`each` words for every element, along a last axis."""
    return _words(next_draw(state), shape=(*shape, each))


def next_draw(state: Array) -> Array:
    """The state as it was, which now belongs to one draw."""
    _advance(state, before := sk.empty_like(state), threads=1)
    return before


@composite("random.philox")
def _words(state: Array, *, shape: tuple[int, ...]) -> Array:
    if len(runs := short_runs(prod(shape))) == 1:
        return _part(state, shape, 0)
    return sk.concat([_part(state, (run.stop - run.start,), run.start) for run in runs]).reshape(shape)


def _part(state: Array, shape: tuple[int, ...], first: int) -> Array:
    words = sk.empty(shape, uint32, device=state.device)
    if words.size:
        _fill(state, words.ravel(), first // 4 % 2**32, first // 4 >> 32, threads=-(-words.size // 4))
    return words
