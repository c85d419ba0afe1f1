"""Joining, splitting, rearranging and spacing agree with NumPy, at once and under jit."""

import numpy as np
import pytest
from tensor_checks import assert_matches, check, sample

import spvkit as sk

pytestmark = pytest.mark.device
X = sample((3, 4))

CASES = {
    "concat": lambda xp, x: xp.concat([x, x[:1] * 2, x[:0]]),
    "concat_last": lambda xp, x: xp.concat((x, x[:, ::-2]), axis=-1),
    "concat_flat": lambda xp, x: xp.concat([x.T, x[0]], axis=None),
    "concat_promotes": lambda xp, x: xp.concat([x > 0, x]),
    "stack": lambda xp, x: xp.stack([x, -x], axis=-1),
    "stacks": lambda xp, x: xp.vstack([xp.hstack([x[0, :2], x[1, :2]]), x]),
    "column_stack": lambda xp, x: xp.dstack([xp.column_stack([x[:, 0], x])] * 2),
    "append": lambda xp, x: xp.append(x, [1.0, 2.0]),
    "split": lambda xp, x: xp.split(x, [1, 3], axis=1)[1] + xp.hsplit(x, 2)[1] + xp.vsplit(x, 3)[2][:, :2],
    "array_split": lambda xp, x: xp.array_split(x, 3, axis=1)[1] + xp.unstack(x, axis=1)[2],
    "tile": lambda xp, x: xp.tile(x, (2, 1, 3)),
    "repeat": lambda xp, x: xp.repeat(x, 2, axis=0),
    "repeat_none": lambda xp, x: xp.repeat(x, 0),
    "repeat_each": lambda xp, x: xp.repeat(x, [2, 0, 1, 3], axis=1),
    "roll_flat": lambda xp, x: xp.roll(x, 2**40 + 1),
    "roll": lambda xp, x: xp.roll(x, (1, -5, 1), axis=(0, 1, 0)),
    "triangles": lambda xp, x: xp.tril(x, k=1) + 2 * xp.triu(x[None], k=-1),
    "triangle_of_bools": lambda xp, x: xp.triu(x > 0),
    "diagonal": lambda xp, x: xp.diagonal(x.reshape(2, 2, 3), -1, 2, 0),
    "diagonal_outside": lambda xp, x: xp.diagonal(x, 7),
    "diag": lambda xp, x: xp.diag(xp.diag(x, 1), -2) + xp.diag(x[0], 1),
    "rot90": lambda xp, x: xp.rot90(xp.fliplr(xp.flipud(x)), 3),
    "meshgrid": lambda xp, x: xp.subtract(*xp.meshgrid(x[0], x[:, 0])),
    "broadcast": lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0])[0],
    "pad_constants": lambda xp, x: xp.pad(x, ((1, 2), (3, 1)), constant_values=((1, 2), (3, 4))),
    "pad_constant": lambda xp, x: xp.pad(x, 2, constant_values=-np.inf),
    "pad_empty": lambda xp, x: xp.pad(x[:0], 1, constant_values=7),
    "pad_edge": lambda xp, x: xp.pad(x, (2, 1), mode="edge"),
    "pad_reflect": lambda xp, x: xp.pad(x[:1], ((1, 1), (9, 8)), mode="reflect"),
    "pad_symmetric": lambda xp, x: xp.pad(x, (7, 2), mode="symmetric"),
    "pad_wrap": lambda xp, x: xp.pad(x, (7, 2), mode="wrap"),
    "linspace": lambda xp, x: xp.linspace(-1, 5, 4) + xp.linspace(3, 2, 4, endpoint=False) + xp.linspace(7, 9, 1),
    "linspace_of_integers": lambda xp, x: xp.linspace(-10, 10, 7, dtype="int32"),
    "logspace": lambda xp, x: xp.logspace(0, 2, 5),
}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_numpy_gives(case):
    check(CASES[case], X)


@pytest.mark.parametrize(("start", "stop"), [(-1.7345479901708288e16, 1e-6), (-7.3, -0.1), (3.1, -2.2), (0.1, 9.7)])
def test_linspace_without_its_end_is_the_start_of_a_longer_one(start, stop):
    assert sk.linspace(start, stop, 376, endpoint=False).tolist() == sk.linspace(start, stop, 377).tolist()[:-1]


def test_linspace_has_exact_ends_and_does_not_overflow():
    values = np.asarray(sk.linspace(-3e38, 3e38, 4))
    assert (values[0], values[-1]) == (np.float32(-3e38), np.float32(3e38)) and np.isfinite(values).all()


def test_shifts_and_ends_may_be_traced():
    function = sk.jit(lambda x, shift, stop: sk.roll(x, shift, 1) + sk.linspace(0, stop, 4))
    for shift in -5, 2:
        assert_matches(function(X, shift, 2.5), np.roll(X, shift, 1) + np.linspace(0, 2.5, 4))


def test_counts_on_the_device_repeat_at_once_but_not_under_jit():
    counts = sk.asarray([1, 0, 2])
    assert_matches(sk.repeat(X, counts, axis=0), np.repeat(X, [1, 0, 2], axis=0))
    with pytest.raises(sk.CompileError):
        sk.jit(lambda x, counts: sk.repeat(x, counts, axis=0))(X, counts)


def test_a_padded_and_rolled_stencil_is_one_kernel():
    stencil = sk.jit(lambda x: sk.pad(x, 1, mode="edge")[2:, 1:-1] + sk.roll(x, 1, 1) + sk.tril(x))
    assert len(stencil.compile(X).modules) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.concat([]),
        lambda xp, x: xp.concat([x, x.T]),
        lambda xp, x: xp.concat([x, x[0]]),
        lambda xp, x: xp.concat([x[0, 0, ...]]),
        lambda xp, x: xp.stack([x, x[1:]]),
        lambda xp, x: xp.split(x, 2),
        lambda xp, x: xp.pad(x, -1),
        lambda xp, x: xp.pad(x, (1, 2, 3)),
        lambda xp, x: xp.pad(x, 1, mode="mirror"),
        lambda xp, x: xp.pad(x[:0], 1, mode="edge"),
        lambda xp, x: xp.repeat(x, -1),
        lambda xp, x: xp.repeat(x, [1, 2], axis=0),
        lambda xp, x: xp.roll(x, (1, 2, 3), axis=(0, 1)),
        lambda xp, x: xp.linspace(0, 1, -1),
        lambda xp, x: xp.meshgrid(x, indexing="yx"),
    ],
)
def test_what_numpy_refuses_is_refused_with_the_callers_line(call):
    with pytest.raises(ValueError):
        call(np, X)
    with pytest.raises(ValueError, match=r"test_manipulation\.py:\d+"):
        call(sk, sk.asarray(X))
