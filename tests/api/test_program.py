"""A Program is called like its function, whether it was just compiled or loaded from a folder."""

import re
from collections import namedtuple

import numpy as np
import pytest

import spvkit as sk
from spvkit.base.target import named_target

pytestmark = pytest.mark.device
Pair = namedtuple("Pair", "low high")


@pytest.fixture(params=["compiled", "loaded"])
def build(request, tmp_path):
    def make(function, *arguments, static=(), **keywords):
        program = sk.jit(function, static_argnames=static).compile(*arguments, **keywords)
        if request.param == "compiled":
            return program
        program.save(tmp_path / "program")
        return sk.load(tmp_path / "program")

    return make


def floats(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("target", [None, "vulkan1.1"])
def test_arrays_in_any_layout(build, target):
    def layer(x, w, scale):
        return sk.tanh(x @ w * scale).sum(axis=-1)

    big, w = floats(12, 12), floats(5, 3)
    program = build(layer, sk.broadcast_to(sk.zeros(5), (4, 5)), sk.ArraySpec((5, 3), "float32"), 1.0, target=target)
    for view in (
        lambda a: a[:4, :5],
        lambda a: a[9:1:-2, 2:7],
        lambda a: a.T[:4, :5],
        lambda a: a.ravel()[3:23].reshape(4, 5),
    ):
        for array in big, big.astype(">f4"), sk.asarray(big):
            close(program(view(array), scale=2, w=w), np.tanh(view(big) @ w * 2).sum(axis=-1))


def test_nesting_numbers_and_static_arguments(build):
    def summary(state, count, power, *, on):
        x = state["x"] ** power + state["shift"][0] * state["shift"][1]
        return {
            "range": Pair(x.min(), x.max()),
            3: [x[::-1], sk.where(on, count, 0)],
            "more": (None, "a", np.int8(3), 0.5),
        }

    x = np.arange(4, dtype=np.float32)
    program = build(summary, {"x": x, "shift": (1.0, np.float32(1))}, 1, 2, on=True, static="power")
    for static in (2,), ():
        got = program({"shift": [3, 0.5], "x": x}, -7, *static, on=True)
        assert (got["range"].low.item(), got["range"].high.item()) == (1.5, 10.5)
        assert [part.tolist() for part in got[3]] == [[10.5, 5.5, 2.5, 1.5], -7]
        assert [(type(value), value) for value in got["more"]] == [
            (type(None), None),
            (str, "a"),
            (np.int8, 3),
            (float, 0.5),
        ]
    with pytest.raises(ValueError, match="power is compiled in as 2; compile the function again for 3"):
        program({"shift": [3, 0.5], "x": x}, 0, 3, on=True)
    with pytest.raises(TypeError, match=r"state must be a dict with the keys \['x', 'shift'\], not \['x'\]"):
        program({"x": x}, 0, on=True)
    with pytest.raises(TypeError, match=r"state\['shift'\] must be a tuple or list of length 2"):
        program({"x": x, "shift": 1.0}, 0, on=True)


def accumulate(total, x):
    total += x
    return total * x


@pytest.mark.parametrize("make", [np.array, sk.asarray])
@pytest.mark.parametrize(
    ("first", "second"), [(np.s_[:3], np.s_[3:]), (np.s_[3:], np.s_[:3]), (np.s_[::2], np.s_[::-2])]
)
def test_the_caller_sees_what_was_written(build, make, first, second):
    program, expected = build(accumulate, floats(3), floats(3)), floats(6)
    array = make(expected)
    close(program(array[first], array[second]), accumulate(expected[first], expected[second]))
    close(array, expected)


@pytest.mark.parametrize("make", [np.array, sk.asarray])
def test_one_array_twice_is_refused_only_if_it_is_written(build, make):
    x = make(floats(4))
    close(build(lambda a, b: a * b, x[1:], x[1:])(x[1:], x[1:]), floats(4)[1:] ** 2)
    program = build(accumulate, x[1:], x[1:])
    for other in x[1:], x[:3]:
        with pytest.raises(ValueError, match="writes total, which shares memory with x"):
            program(x[1:], other)
    with pytest.raises(ValueError, match="read-only"):
        program((np if make is np.array else sk).broadcast_to(x[0:1], (3,)), floats(3))


def test_captured_arrays_are_constants_or_state(build):
    table, mask, seen = floats(3), sk.asarray([True, False, True, True])[1:], sk.zeros(3)

    def step(x):
        seen[...] += sk.where(mask, x * table, 0)
        return seen.copy(), x[1:]

    program, x = build(step, floats(3)), floats(3)
    program(x)
    total, tail = program(x)
    close(total, 2 * x * table * [0, 1, 1])
    close(tail, x[1:])


def test_empty_arrays_and_no_kernels_at_all(build):
    a, b = floats(2, 0), floats(0, 2)
    close(build(lambda a, b: a @ b, a, b)(a, b), np.zeros((2, 2)))
    assert build(lambda a: (a.T, a + 1), a)(a)[1].shape == (2, 0)


def test_spilled_scalars_and_a_split_grid(build):
    target = named_target("vulkan1.1")._replace(max_push_constant_bytes=4, max_groups=(2, 2, 2))
    program = build(lambda x, a, b: x * a + b, floats(5000), 1.0, 1, target=target)
    assert str(program).count("groups") > 1
    close(program(floats(5000), 0.5, 7), floats(5000) * 0.5 + 7)


def test_each_dispatch_of_a_split_grid_counts_its_own_work():
    target = named_target("vulkan1.1")._replace(max_groups=(7, 2, 2))
    text = str(sk.jit(sk.negative).compile(floats(20_000), target=target))
    pieces = np.array(re.findall(r"(\d+) x 1 x 1 groups (\d+) operations", text.replace(",", "")), int)
    assert len(set(pieces[:, 0])) > 1
    np.testing.assert_allclose(pieces[:, 1], 20_000 * pieces[:, 0] / pieces[:, 0].sum(), atol=1)


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((floats(4), 1), {}, ValueError, r"x was compiled with the shape \(3,\), not \(4,\)"),
        ((np.zeros(3), 1), {}, TypeError, "x was compiled as an array of float32, not of float64"),
        (([1.0] * 3, 1), {}, TypeError, "x must be an array, not list"),
        ((floats(3), 1.5), {}, TypeError, "n was compiled as int, so it cannot be float"),
        ((floats(3), 2**31), {}, OverflowError, "the argument n is 2147483648"),
        ((floats(3),), {}, TypeError, r"\(x, n\): the argument n is missing"),
        ((floats(3), 1, 2), {}, TypeError, "too many positional arguments"),
        ((floats(3), 1), {"n": 1}, TypeError, "'n' is given twice"),
        ((floats(3), 1), {"base": 1}, TypeError, "'base' was not an argument when the program was compiled"),
    ],
)
def test_wrong_arguments(build, arguments, keywords, error, message):
    program = build(lambda x, n, base=0: sk.astype(x, sk.int32) + n + base, floats(3), 1)
    with pytest.raises(error, match=message) as caught:
        program(*arguments, **keywords)
    assert caught.value.location.file == __file__


def test_a_program_is_not_traced(build):
    program = build(lambda x: x + 1, floats(3))
    with pytest.raises(sk.CompileError, match="inside a jitted function"):
        sk.jit(program)(floats(3))


def test_a_device_that_lacks_something_is_refused(build):
    device = sk.default_device().target
    wide = device._replace(name="Wide", max_groups=(2**31 - 1,) * 3, max_binding_bytes=2**32 - 1)
    huge = sk.ArraySpec(device.max_binding_bytes // 4 + 4, "float32")
    with pytest.raises(sk.DeviceError, match=r"(?s)compiled for Wide, and cannot run on .*maxStorageBufferRange"):
        build(lambda x: x + 1, huge, target=wide)(np.broadcast_to(np.float32(0), huge.shape))


@pytest.mark.parametrize("given", [np.s_[:4, 1:4], np.s_[6::-2, ::2]])
@pytest.mark.parametrize("part", [lambda a: a, lambda a: a.T[1:, ::-1], lambda a: a[2, 1, ...], lambda a: a[:0]])
def test_a_view_of_a_strided_argument_is_a_view_of_the_original(build, given, part):
    expected, array = floats(8, 5), sk.asarray(floats(8, 5))
    view, flat = build(lambda a: (part(a), a.reshape(-1)), floats(4, 3))(array[given])
    close(flat, expected[given].ravel())
    view[...] = part(expected[given])[...] = 7
    close(array, expected)
    with pytest.raises(ValueError, match="read-only"):
        flat[0] = 1
