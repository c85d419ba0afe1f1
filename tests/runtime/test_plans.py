"""The cache of plans: equal graphs share one, different graphs never do, and each caller keeps its names and lines."""

import numpy as np
import pytest

import spvkit as sk
from spvkit.runtime import plans

pytestmark = pytest.mark.device

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def first(table, index, scale):
    return sk.take(table * scale, index, axis=1)


def second(values, at, gain):
    scaled = values * gain
    return sk.take(scaled, at, axis=1)


def test_equal_graphs_share_a_plan_and_keep_their_own_lines_and_names():
    for function, line, number in (first, 1, "scale"), (second, 2, "gain"):
        jitted = sk.jit(function)
        with sk.profile() as profile:
            assert jitted(X, np.int32([2]), 2.0).tolist() == [[4], [10]]
        assert [launch.name for launch in profile.launches] == [f"{function.__name__}_elementwise"]
        with pytest.raises(IndexError) as fault:
            jitted(X, np.int32([3]), 2.0).tolist()
        assert fault.value.location[:2] == (__file__, function.__code__.co_firstlineno + line)
        with pytest.raises(sk.Error, match=f"the argument {number}"):
            sk.jit(function)(X.astype(np.int32), np.int32([2]), 2**40)
    assert len(plans._plans) == 2


def test_a_program_has_its_own_names():
    for function in first, second:
        *_, module = sk.jit(function).compile(X, np.int32([2]), 2.0, target="vulkan1.1").modules
        assert module.reflect().entry_points[0].name == f"{function.__name__}_elementwise"


def test_graphs_that_differ_in_one_detail_do_not_share():
    functions = [
        lambda xp, a, b: a - b,
        lambda xp, a, b: b - a,
        lambda xp, a, b: a + b,
        lambda xp, a, b: xp.copysign(a, 0.0),
        lambda xp, a, b: xp.copysign(a, -0.0),
        lambda xp, a, b: a[:1] + b,
        lambda xp, a, b: a[1:] + b,
        lambda xp, a, b: (a + b, a - b)[0],
        lambda xp, a, b: (a + b, a - b)[1],
    ]
    for function in functions:
        result = sk.jit(lambda a, b, function=function: function(sk, a, b))(X, X * X)
        assert np.asarray(result).tobytes() == function(np, X, X * X).tobytes()
