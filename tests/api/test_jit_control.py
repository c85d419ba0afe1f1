"""Branches, loops and hand-written kernels inside jitted functions."""

from collections import OrderedDict

import numpy as np
import pytest
from tensor_checks import assert_matches, sample

import spvkit as sk
from spvkit import lang as sl
from spvkit.ir.parser import parse_function

pytestmark = pytest.mark.device

MODES = pytest.mark.parametrize("mode", [sk.jit, lambda function: function], ids=["jit", "eager"])


@sk.kernel
def axpy(a: float, x, y):
    i = sl.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


@sk.kernel
def count(n: int, out):
    out[0] = n


@MODES
def test_cond_runs_one_branch(mode):
    @mode
    def choose(x, scale):
        doubled = x * 2
        y, tag = sk.cond(x.sum() > 0, lambda v: (v * scale + doubled, 1), lambda v: (v[::-1], sk.argmax(v)), x)
        return y + 1, tag

    for x in (np.float32([1, 2, 3]), np.float32([-3, 1, -2])):
        y, tag = choose(sk.asarray(x), 3.0)
        assert_matches(y, (x * 5 if x.sum() > 0 else x[::-1]) + 1)
        assert int(tag) == 1


@MODES
@pytest.mark.parametrize("turns", [0, 1, 6])
def test_a_loop_swaps_updates_and_keeps_what_it_carries(mode, turns):
    def body(state):
        i, a, b, log, same = state
        log[i] = a.sum()
        return i + 1, b, a + b * step, log, same

    step, first = sk.asarray(np.int32([1, 2])), sk.ones(2, sk.int32)
    run = mode(lambda n, a: sk.while_loop(lambda s: s[0] < n, body, (0, a, a, sk.zeros(6, sk.int32), a * 9)))
    i, a, b, log, same = run(turns, first)
    x, y, expected = np.int32([1, 1]), np.int32([1, 1]), np.zeros(6, np.int32)
    for turn in range(turns):
        expected[turn], x, y = x.sum(), y, x + y * np.int32([1, 2])
    assert (i.item(), a.tolist(), b.tolist(), log.tolist()) == (turns, x.tolist(), y.tolist(), expected.tolist())
    assert (same.tolist(), first.tolist()) == ([9, 9], [1, 1])


@MODES
def test_a_write_to_a_state_or_a_result_reaches_no_other_array(mode):
    def body(state):
        state[1][0] += 10
        state[2][1] += 10
        return state[0] + 1, outside, state[3], state[3]

    @mode
    def work(x):
        for predicate in (x[0] > 0, True):
            sk.cond(predicate, lambda: x, lambda: -x).fill(9)
        return sk.while_loop(lambda s: s[0] < 3, body, (0, x, x, x))[1:]

    outside, x = sk.zeros(2), sk.ones(2)
    assert [part.tolist() for part in (*work(x), outside, x)] == [[0, 0], [1, 1], [1, 1], [0, 0], [1, 1]]


@MODES
def test_the_keys_of_a_dict_may_come_in_any_order(mode):
    @mode
    def work(given):
        def body(state):
            return [{"b": state[0]["b"] * 2, "a": state[0]["a"] + 1}]

        (last,) = sk.while_loop(lambda state: state[0]["a"] < 3, body, [given])
        return sk.cond(last["a"] > 5, lambda: last, lambda: {"b": last["b"] + 1, "a": -last["a"]})

    result = work(OrderedDict(a=sk.asarray(0), b=sk.asarray(1)))
    assert (result["a"].item(), result["b"].item()) == (-3, 9)


@MODES
def test_a_loop_carries_a_numpy_scalar_in_its_own_type_and_a_generator(mode):
    def body(state):
        return state[0] + 0.1, state[1], state[1].random(2)

    total, _, last = mode(
        lambda generator: sk.while_loop(lambda s: s[0] < 0.25, body, (np.float64(0.1), generator, sk.zeros(2)))
    )(sk.random.default_rng(1))
    twin = sk.random.default_rng(1)
    assert (total.item(), last.tolist()) == (0.1 + 0.1 + 0.1, [twin.random(2).tolist() for _ in range(2)][-1])


@MODES
@pytest.mark.parametrize("number", [3, 2.5, np.float32(2.5), np.int8(-3), np.float64(2.5)])
def test_any_number_reaches_a_kernels_plain_parameter(mode, number):
    @sk.kernel
    def fill(value, out):
        out[sl.global_id(0)] = value

    mode(lambda value, out: fill(value, out, threads=2))(number, out := sk.zeros(2))
    assert out.tolist() == [number] * 2


def test_control_flow_nests():
    @sk.jit
    def collatz_steps(limit):
        def steps(n):
            def turn(s):
                return {
                    "n": sk.cond(s["n"] % 2 == 0, lambda: s["n"] // 2, lambda: 3 * s["n"] + 1),
                    "count": s["count"] + 1,
                }

            return sk.while_loop(lambda s: s["n"] != 1, turn, {"n": n, "count": 0})["count"]

        return sk.while_loop(lambda s: s[0] <= limit, lambda s: (s[0] + 1, s[1] + steps(s[0])), (1, 0))[1]

    assert collatz_steps(7).item() == 0 + 1 + 7 + 2 + 5 + 8 + 16


def test_a_loop_reads_unaligned_views_and_stores_no_broadcast():
    x = sk.arange(2000.0)[3:1003]
    run = sk.jit(lambda x: sk.while_loop(lambda v: v[0] < 9, lambda v: sk.max(x[:, None] + v, axis=0) - 1000, x))
    assert_matches(run(x), np.arange(3.0, 1003) + 6)
    assert sum(run.compile(x)._compiled.plan.buffers) < 10 * x.nbytes


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, sk.CompileError, "sk.cond or sk.while_loop"),
        (lambda x: sk.cond(x > 0, lambda: x, lambda: x), ValueError, "one element"),
        (lambda x: sk.cond(x[0] > 0, x, x), TypeError, "takes functions"),
        (lambda x: sk.cond(x[0] > 0, lambda: x, lambda: x[1:]), ValueError, r"shape \(3,\) where"),
        (lambda x: sk.cond(x[0] > 0, lambda: x, lambda: (x,)), TypeError, "same nesting"),
        (lambda x: sk.cond(x[0] > 0, lambda: x.__setitem__(0, 1), lambda: None), sk.CompileError, "from outside"),
        (lambda x: sk.while_loop(lambda s: s < 3, lambda s: s + x[0], 0), TypeError, "int32 before an iteration"),
        (lambda x: sk.while_loop(lambda s: s.__iadd__(1)[0] < 3, lambda s: s, x), sk.CompileError, "cond_fn cannot"),
        (lambda x: count(x[0].astype(sk.int64), x, threads=1), TypeError, "must be int32, not int64"),
        (lambda x: (k := [], sk.cond(x[0] > 0, lambda: k.append(x + 1), lambda: None), k), sk.CompileError, "inside"),
    ],
)
def test_misuse_is_explained(function, error, message):
    with pytest.raises(error, match=message):
        sk.jit(function)(sk.ones(3))


@MODES
def test_a_kernel_runs_between_array_functions(mode):
    @mode
    def work(a, x, y):
        before, total = y * 1, sk.zeros_like(y)
        axpy(a, x * 2, y, threads=len(y))
        axpy(a * 2, y[::-1], total, threads=len(y))
        axpy(1, total[:3], total[3:6], threads=3)
        return total + before

    for start in (0, 3):
        x, whole = sample(70), sample(80, seed=1)
        device = sk.asarray(whole)
        actual, y = work(0.5, sk.asarray(x), device[start : start + 70]), whole[start : start + 70]
        before = y.copy()
        y += x
        total = y[::-1].copy()
        total[3:6] += total[:3]
        assert_matches(actual, total + before)
        assert_matches(device, whole)


def test_a_kernel_in_a_loop_writes_what_is_carried_and_a_captured_host_array():
    host = np.zeros(4, np.float32)

    def turn(state):
        axpy(state[0], ones, state[1], threads=4)
        return state[0] + 1, state[1]

    ones = sk.ones(4)
    sk.jit(lambda: axpy(1.0, sk.while_loop(lambda s: s[0] < 5, turn, (0.0, ones))[1], host, threads=4))()
    assert (host.tolist(), ones.tolist()) == ([11] * 4, [1] * 4)


@pytest.mark.parametrize("form", ["jit", "compiled", "saved"])
def test_a_kernel_with_no_buffer_runs(form, tmp_path, capsys):
    @sk.kernel(workgroup_size=1)
    def show(n: int):
        print(n)

    @sk.kernel(workgroup_size=1)
    def greet():
        print("hello")

    @sk.kernel
    def idle(n: int):
        pass

    @sk.jit
    def function(n):
        show(n, groups=1), greet(groups=1), idle(n, groups=1), show(3, groups=1)

    if form != "jit":
        function = function.compile(1)
    if form == "saved":
        function.save(tmp_path)
        function = sk.load(tmp_path)
    function(7), sk.synchronize()
    assert capsys.readouterr().out.split() == ["7", "hello", "3"]


def test_a_kernel_that_only_asserts_still_runs():
    @sk.kernel(debug=True)
    def positive(x):
        assert x[sl.global_id(0) % len(x)] > 0

    checked = sk.jit(lambda x: positive(x - 1, threads=1))
    with pytest.raises(sk.KernelError, match="assert"):
        checked(sk.ones(4)), sk.synchronize()


def test_changing_what_a_kernel_reads_traces_its_caller_again():
    settings = [1.0]

    @sk.kernel
    def fill(out):
        out[sl.global_id(0)] = settings[0]

    run = sk.jit(lambda: (out := sk.empty(2), fill(out, threads=2))[0])
    assert run().tolist() == [1, 1]
    settings[0] = 2.0
    assert run().tolist() == [2, 2]


def test_the_text_of_a_trace_with_a_kernel_and_a_loop_parses_back():
    def turn(y):
        axpy(2.0, y[::-1] + 1, y, threads=4)
        return y

    text = str(sk.jit(lambda x: sk.while_loop(lambda y: y[0] < 9, turn, x)).lower(sk.ones(4)))
    assert "kernel = func axpy" in text
    assert str(parse_function(text)) == text
