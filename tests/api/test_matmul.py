import numpy as np
import pytest
from tensor_checks import SCHEDULES, assert_matches, check, sample

import spvkit as sk

pytestmark = pytest.mark.device


def product(xp, a, b):
    return a @ b


@pytest.mark.parametrize(
    ("m", "k", "n"), [(2, 2, 9), (33, 17, 65), (64, 64, 64), (7, 130, 3), (131, 67, 129), (100, 120, 140)]
)
def test_every_schedule_at_odd_sizes(m, k, n):
    check(product, sample((m, k)), sample((k, n), seed=1), schedules=SCHEDULES)


def test_the_largest_tiles():
    check(product, sample((390, 421)), sample((421, 412), seed=1), schedules=["software"], eager=False)
    check(product, sample((2050, 9)), sample((9, 1930), seed=1), schedules=["gpu"], eager=False)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((5, 7), (7,)),
        ((3, 5, 7), (7,)),
        ((7,), (3, 7, 2)),
        ((5, 1), (1, 4)),
        ((3, 5, 7), (7, 6)),
        ((5, 7), (3, 7, 6)),
        ((2, 1, 5, 7), (3, 7, 6)),
        ((2, 0), (0, 2)),
        ((0, 3), (3, 2)),
        ((0, 2, 3), (0, 3, 2)),
        ((70_000, 1, 1), (70_000, 1, 1)),
        ((9, 2, 3), (9, 3, 2)),
    ],
)
def test_shapes(a, b):
    check(product, sample(a, "int32"), sample(b, "int32", seed=1), schedules=["software", "gpu"], eager=len(a) < 3)


@pytest.mark.parametrize(("a", "b"), [((70_000, 5, 2), (70_000, 2, 4)), ((2, 5, 300_001), (2, 300_001, 4))])
def test_more_groups_than_one_dispatch_and_more_turns_than_one_loop(a, b):
    check(product, sample(a, "int32"), sample(b, "int32", seed=1), schedules=["software"], eager=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b, c: a.T @ b,
        lambda xp, a, b, c: a @ b.T,
        lambda xp, a, b, c: a[1:, ::-2] @ b[::2, 3:],
        lambda xp, a, b, c: xp.tanh(a @ b + c[0]) + c,
        lambda xp, a, b, c: (a * 2 + 1) @ xp.abs(b - c[:, :1]),
        lambda xp, a, b, c: a @ b @ c - c @ a,
        lambda xp, a, b, c: (a @ b).T.sum(axis=1),
        lambda xp, a, b, c: (a > 1) @ (b > 1),
        lambda xp, a, b, c: a.astype(xp.int32) @ b,
    ],
)
def test_views_prologues_and_epilogues(function):
    check(function, *(sample((36, 36), seed=seed) for seed in range(3)), schedules=["software", "gpu"], eager=False)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_infinity_and_nan_stay_in_their_row_and_column(schedule):
    a, b = sample((9, 11)), sample((11, 7), seed=1)
    a[-1, -1], b[-1, -1] = np.inf, np.nan
    with np.errstate(all="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    assert_matches(sk.jit(sk.matmul, schedule=schedule)(a, b), expected)
