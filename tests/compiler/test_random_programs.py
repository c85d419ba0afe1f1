"""Seeded random tensor programs agree between NumPy and the device. SPVKIT_TEST_PROGRAMS sets how many run."""

import os
import random
from functools import partial

import numpy as np
import pytest
from tensor_checks import SCHEDULES, assert_matches, sample

import spvkit as sk

pytestmark = pytest.mark.device


def some_slices(dice, shape):
    return tuple(slice(dice.choice([None, None, 1, n // 2]), None, dice.choice([1, 1, 1, 2, -1])) for n in shape)


def fitted(xp, x, shape):
    """Any array of this shape that is made from x, by broadcasting or repeating its elements."""
    size = int(np.prod(shape))
    if not x.size:
        return xp.ones(shape, dtype=xp.int32)
    flat = xp.reshape(x, (1, -1))
    return xp.reshape(xp.reshape(xp.broadcast_to(flat, (-(-size // x.size), x.size)), (-1,))[:size], shape).copy()


def branch_and_loop(xp, x, number):
    def turn(state):
        state[1][::2] += state[0]
        return state[0] + 1, state[1][::-1] * 3 + x

    if xp is sk:
        last = sk.while_loop(lambda state: state[0] < number % 3, turn, (0, x))[1]
        return sk.cond(number > 0, lambda: last, lambda: last - x).copy()
    state = np.int32(0), x.copy()
    while state[0] < number % 3:
        state = turn(state)
    return state[1] if number > 0 else state[1] - x


def step(xp, dice, pool):
    """Integers wrap alike everywhere, so results must match exactly."""
    x, y = dice.choice(pool[-4:]), dice.choice(pool)
    axis = dice.randrange(x.ndim)
    match dice.randrange(17):
        case 0:
            return x[some_slices(dice, x.shape)]
        case 1:
            return xp.permute_dims(x, dice.sample(range(x.ndim), x.ndim))
        case 2:
            rows = dice.choice([n for n in range(1, 13) if x.size % n == 0])
            return xp.reshape(x.copy(), (rows, x.size // rows))
        case 3:
            return x * dice.randint(-3, 3) + fitted(xp, y, [dice.choice([1, n, n]) for n in x.shape])
        case 4:
            return xp.where(x % 3 > 0, x, x[::-1] // 2)
        case 5:
            return xp.sum(x, axis=axis, dtype=xp.int32, keepdims=x.ndim == 1 or dice.random() < 0.5)
        case 6:
            return x - xp.max(x, axis=axis, keepdims=True) if x.size else -x
        case 7:
            return x @ fitted(xp, y, (x.shape[-1], dice.randint(1, 9)))
        case 8:
            return x.copy()
        case 9:
            return xp.take(x, xp.reshape(y, (-1,))[:7] % x.shape[axis], axis=axis) if x.size else x
        case 10:
            return xp.cumsum(x, axis=axis, dtype=xp.int32)
        case 11:
            return xp.sort(x, axis=axis).copy() + xp.argsort(x, axis=axis, stable=True).astype(xp.int32)
        case 12:
            return xp.concat([x, fitted(xp, y, x.shape)[::-1], x], axis=axis)
        case 13:
            return xp.pad(x, dice.randint(0, 2), mode=dice.choice(["constant", "edge"]) if x.size else "constant")
        case 14 if x.size:
            rows = fitted(xp, y, (5,)) % len(x)
            x[rows] = fitted(xp, x, (5, *x.shape[1:])) + 1
            return x
        case 15:
            return branch_and_loop(xp, x, xp.sum(y, dtype=xp.int32))
    part = x[some_slices(dice, x.shape)]
    if dice.random() < 0.5:
        part[...] = fitted(xp, y, part.shape)
    else:
        part += part[::-1]
    return x


def program(xp, seed, *arrays):
    dice, pool = random.Random(seed), list(arrays)
    for _ in range(dice.randint(3, 12)):
        pool.append(step(xp, dice, pool))
    return [pool[-1], *dice.sample(pool, 2)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPVKIT_TEST_PROGRAMS", 36))))
def test_random_program(seed):
    dice = random.Random(-seed)
    shapes = [[dice.choice([1, 2, 3, 4, 8, 13, 20]) for _ in range(dice.randint(1, 3))] for _ in range(3)]
    hosts = [sample(shape, "int32", seed) for shape in shapes]
    copies = [host.copy() for host in hosts]
    expected = [*program(np, seed, *copies), *copies]
    eager = partial(program, sk, seed)
    for run in [sk.jit(eager, schedule=SCHEDULES[seed % 3]), eager][: 1 + (seed % 2 == 0)]:
        arrays = list(map(sk.asarray, hosts))
        for array, host in zip([*run(*arrays), *arrays], expected, strict=True):
            assert_matches(array, host)


@pytest.mark.parametrize(
    ("function", "big", "small"),
    [(pow, np.int32(3), np.int32(2**30 + 1)), (np.remainder, np.float32(3e38), np.float32(7e-30))],
)
def test_ops_that_loop_are_right_inside_long_reductions(function, big, small):
    """Fused, they would pass the number of turns at which some drivers leave a loop."""
    x, y = np.full((2, 4096), big), np.full((2, 4096), small)
    x[:, :-1] = 0 if function is np.remainder else 1
    x[0] = big
    actual = sk.jit(lambda x, y: sk.max(x**y if function is pow else x % y, axis=1))(x, y)
    np.testing.assert_array_equal(actual, function(x, y).max(axis=1))
