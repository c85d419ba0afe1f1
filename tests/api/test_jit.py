import collections
import os
import subprocess
import sys

import numpy as np
import pytest
from tensor_checks import assert_matches, sample

import spvkit as sk

pytestmark = pytest.mark.device


def test_traced_once_for_each_shape_and_type(traces):
    scaled = sk.jit(lambda x, by: x * by)
    for by in 2.0, 3.5, -1.0:
        assert_matches(scaled(sk.ones(3), by), np.full(3, by))
    assert len(traces) == 1
    assert_matches(scaled(np.ones(3, np.float32), 4.0), np.full(3, 4.0))
    scaled(sk.ones(4), 1.0)
    scaled(sk.ones(4, sk.int32), 1.0)
    assert len(traces) == 4


def test_slices_of_one_shape_share_their_compilations(traces):
    host = sample(600)
    total = sk.jit(sk.sum)
    array = sk.asarray(host)
    for start in range(0, 500, 7):
        assert_matches(total(array[start : start + 50]), host[start : start + 50].sum())
    assert len(traces) <= 3


def test_calls_in_flight_keep_their_own_arguments_and_results():
    step = sk.jit(lambda x, shift: (x + shift).sum(axis=1) * shift)
    hosts = [sample((8, 8), seed=seed) for seed in range(200)]
    results = [step(sk.asarray(host), float(shift)) for shift, host in enumerate(hosts)]
    for shift, (host, result) in enumerate(zip(hosts, results, strict=True)):
        assert_matches(result, (host + shift).sum(axis=1) * shift)


def test_python_numbers_take_the_type_of_the_array():
    add = sk.jit(lambda x, number: x + number)
    assert_matches(add(sk.ones(2, sk.uint32), 2**31), np.full(2, 2**31 + 1, np.uint32))
    assert_matches(add(sk.ones(2), 10**12), np.full(2, 1e12))
    assert_matches(sk.jit(lambda x, n: x * (n + 1))(sk.ones(2, sk.uint32), 2), np.full(2, 3, np.uint32))
    with pytest.raises(OverflowError, match="the argument number is 2147483648"):
        add(sk.ones(2, sk.int32), 2**31)


def test_static_arguments():
    @sk.jit(static_argnames=["axis", "power"])
    def norm(x, axis, power=2):
        return (abs(x) ** power).sum(axis) if power else x

    host = sample((3, 4))
    assert_matches(norm(host, 0), (host**2).sum(0))
    assert_matches(norm(host, power=1, axis=1), abs(host).sum(1))
    with pytest.raises(sk.Error, match="'axes', which is not a parameter"):
        sk.jit(lambda x: x, static_argnames="axes")


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "a b")
    swap = sk.jit(lambda tree: {"pair": Pair(tree["x"][1] * 2, tree["x"][0] + tree["n"]), "label": tree["label"]})
    result = swap({"x": (sk.ones(2), sk.arange(2)), "n": 5, "label": "kept"})
    assert (result["pair"].a.tolist(), result["pair"].b.tolist(), result["label"]) == ([0, 2], [6, 6], "kept")


def test_captured_arrays_are_read_on_each_call():
    on_device, on_host, scale = sk.ones(3), np.ones(3, np.float32), 1
    add = sk.jit(lambda x: (x + on_device[::-1] + on_host) * scale)
    assert add(sk.zeros(3)).tolist() == [2, 2, 2]
    on_device[0], on_host[1] = 10, 20
    assert add(sk.zeros(3)).tolist() == [2, 21, 11]
    on_device, scale = sk.zeros(3), 2
    assert add(sk.zeros(3)).tolist() == [2, 40, 2]


def test_results_are_separate_arrays():
    x = sk.ones(3)
    results = sk.jit(lambda x: (x + 1, x + 1, x.copy(), x * 1))(x)
    for position, result in enumerate(results):
        result[...] = position
    assert [array.tolist()[0] for array in (x, *results)] == [1, 0, 1, 2, 3]


def test_a_returned_view_is_still_a_view():
    x = sk.zeros((3, 2))
    sk.jit(lambda x: x.T[1])(x[1:])[...] = 4
    assert x.tolist() == [[0, 0], [0, 4], [0, 4]]


def write_then_read(a, b):
    a[1:] = b[:-1] + 1
    return b * 2


@pytest.mark.parametrize(
    "arguments", [lambda x: (x, x), lambda x: (x[2:], x[:-2]), lambda x: (x[:5], x[5:]), lambda x: (x, x[::-1])]
)
def test_arguments_that_share_memory(arguments):
    host = np.arange(10, dtype=np.float32)
    array = sk.asarray(host)
    assert_matches(sk.jit(write_then_read)(*arguments(array)), write_then_read(*arguments(host)))
    assert_matches(array, host)


def test_an_argument_that_is_also_captured():
    state = sk.zeros(2)

    @sk.jit
    def bump(x):
        state[...] += 1
        return x * 10

    assert [bump(sk.ones(2)).tolist(), bump(state).tolist(), state.tolist()] == [[10, 10], [20, 20], [2, 2]]


def test_writes_reach_a_numpy_argument():
    host, expected = np.arange(4, dtype=np.float32), np.arange(4, dtype=np.float32)
    assert_matches(sk.jit(write_then_read)(host, host), write_then_read(expected, expected))
    np.testing.assert_array_equal(host, expected)
    host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sk.jit(write_then_read)(host, expected)


def test_jitted_functions_nest_and_can_be_methods():
    class Model:
        @sk.jit
        def double(self, x):
            return x * 2

    model = Model()
    assert sk.jit(lambda x: model.double(x) + 1)(sk.ones(1)).tolist() == [3]
    assert model.double(sk.ones(1)).tolist() == [2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x if x.sum() > 0 else -x,
        lambda x, n: np.asarray(x),
        lambda x, n: x[::n],
        lambda x, n: x.sum(axis=n),
        lambda x, n: sk.zeros(n),
    ],
)
def test_python_cannot_look_at_a_traced_value(function):
    with pytest.raises(sk.CompileError, match=r"use sk\.where, or name the argument in static_argnames") as caught:
        sk.jit(function)(sk.ones(3), 0)
    assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno)


def test_a_traced_array_that_leaks_cannot_be_used():
    def fail(x):
        raise ValueError(x + 1)

    with pytest.raises(ValueError) as caught:
        sk.jit(fail)(sk.ones(1))
    with pytest.raises(sk.CompileError, match="has no value outside it"):
        caught.value.args[0] * 2


def test_new_shapes_outside_jit_reuse_modules():
    def work(rows, columns):
        x = sk.ones((rows, columns))
        return sk.tanh(x * 3 + x[0]).mean(axis=1)

    executables = sk.default_device().executables
    work(5, 7)
    before = set(executables)
    assert_matches(work(11, 13), np.full(11, np.tanh(4)))
    assert set(executables) == before


def test_a_second_process_compiles_nothing(tmp_path):
    code = """if True:
        import sys, spvkit as sk
        print(sk.jit(lambda x: (x @ x).sum())(sk.ones((3, 3))).item(), "spvkit.compiler.pipeline" in sys.modules)
    """

    def run():
        environment = os.environ | {"SPVKIT_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()

    assert [run(), run()] == [["27.0", "True"], ["27.0", "False"]]
    for entry in (tmp_path / "modules").iterdir():
        entry.write_bytes(entry.read_bytes()[:-8])
    assert run() == ["27.0", "True"]
