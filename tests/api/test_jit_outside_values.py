"""What a jitted function takes from outside must not go stale, or land on the wrong device."""

from types import SimpleNamespace

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@pytest.fixture
def other():
    others = [device for device in sk.devices() if device is not sk.default_device()]
    if not others:
        pytest.skip("needs two devices")
    return others[0]


class Layer:
    def __init__(self):
        self.weight = sk.ones(2)
        self.settings = SimpleNamespace(bias=0.0)

    @sk.jit
    def apply(self, x):
        return x * self.weight + self.settings.bias

    def plain(self, x):
        return x * self.weight + self.settings.bias


@pytest.mark.parametrize("form", ["method", "bound", "closure"])
def test_rebinding_an_attribute_is_seen(form):
    layer, x = Layer(), sk.ones(2)
    closure = sk.jit(lambda x: x * layer.weight + layer.settings.bias)
    apply = {"method": layer.apply, "bound": sk.jit(layer.plain), "closure": closure}[form]
    assert apply(x).tolist() == [1, 1]
    layer.weight = sk.full(2, 3.0)
    assert apply(x).tolist() == [3, 3]
    layer.settings.bias = 0.5
    assert apply(x).tolist() == [3.5, 3.5]
    assert apply.compile(x)(x).tolist() == [3.5, 3.5]


def test_a_captured_numpy_array_is_read_through_a_cast():
    host, target = np.zeros(2, np.int16), sk.zeros(2)

    @sk.jit
    def use(target):
        target[:] = host
        return sk.asarray(host, sk.float32)

    use(target)
    host[:] = 5
    assert (use(target).tolist(), target.tolist()) == ([5, 5], [5, 5])


@pytest.mark.parametrize("look", [float, int, bool, range, np.asarray, sk.Array.tolist, sk.Array.item])
def test_python_cannot_look_at_a_captured_array(look):
    captured = sk.asarray(1)
    with pytest.raises(sk.CompileError, match="captured array is read each time"):
        sk.jit(lambda: look(captured))()


def test_numpy_arrays_that_share_memory_with_a_written_one():
    host = np.zeros(3, np.float32)

    @sk.jit
    def bump(a, b):
        before = sk.add(host, b)
        a += 1
        return before, host + b

    assert [part.tolist() for part in bump(host, host)] == [[0] * 3, [2] * 3]
    with pytest.raises(sk.Error, match="a is written, and overlaps the NumPy array b"):
        bump(host, host[::-1])


def test_static_values_that_compare_equal_are_told_apart():
    signed = sk.jit(lambda x, by: sk.copysign(x, by), static_argnames="by")
    assert [signed(sk.ones(1), np.float32(zero)).item() for zero in (0.0, -0.0)] == [1, -1]
    scaled = sk.jit(lambda x, by: x * by, static_argnames="by")
    assert [scaled(sk.asarray([1]), kind(1)).dtype for kind in (np.int8, np.float32)] == [sk.int64, sk.float32]


@pytest.mark.parametrize("scale", [lambda n: n**-1, lambda n: 2**-n, lambda n: 1 - 3 * 2**-n, lambda n: 10**n + 7**n])
def test_powers_of_run_time_integers_are_pythons(scale):
    assert sk.jit(lambda x, n: x * scale(n))(sk.ones(1), 4).item() == scale(4)


def test_a_function_runs_where_its_captured_arrays_and_device_arguments_say(other):
    there, host = sk.ones(2, device=other), np.ones(2, np.float32)
    makers = [
        lambda: there,
        lambda: sk.ones(2, device=other),
        lambda: sk.empty(2, device=other) * 0 + 1,
        lambda: sk.arange(1, 2, device=other),
        lambda: sk.asarray([1, 1], device=other),
        lambda: sk.ones(2).to_device(other),
    ]
    for make in makers:
        add = sk.jit(lambda x, make=make: x + make())
        assert (add(host).device, add(there).tolist()) == (other, [2, 2])
        with pytest.raises(sk.DeviceError, match="mixes"):
            add(sk.ones(2))
    with pytest.raises(sk.DeviceError, match="no device matches"):
        sk.jit(lambda: sk.zeros(2, device="no such device"))()


def test_a_function_runs_on_the_device_of_what_it_captures(other):
    there = sk.ones(1, device=other)
    add, host = sk.jit(lambda x: x + there), np.zeros(1, np.float32)
    results = add(host), add.compile(host)(host), add.compile(there)(there)
    assert [(result.item(), result.device) for result in results] == [(1, other), (1, other), (2, other)]


def test_lists_and_fill_values_follow_the_arrays_device(other):
    there = sk.ones(2, device=other)
    assert {y.device for y in (there + [1, 2], sk.clip(there, min=[0, 2]), sk.full(2, there[0]))} == {other}  # noqa: RUF005


@pytest.mark.parametrize(
    "use",
    [
        lambda xp, x, host: x + host,
        lambda xp, x, host: x[host],
        lambda xp, x, host: xp.array(host[::-1]),
        lambda xp, x, host: xp.where(x > 11, host, 0),
    ],
)
def test_an_op_keeps_what_a_numpy_array_held_before_python_changed_it(use):
    def work(xp, x):
        host, results = np.zeros(3, np.int32), []
        for at in range(3):
            host[at] = 2
            results.append(use(xp, x, host))
            host[at] = 0
        return xp.stack(results)

    x, jitted = np.int32([10, 20, 30]), sk.jit(lambda x: work(sk, x))
    assert jitted(x).tolist() == jitted(x).tolist() == work(np, x).tolist()


def test_a_numpy_array_that_both_sides_write_is_refused():
    @sk.kernel
    def clear(out):
        out[sl.global_id(0)] = 0

    host = np.zeros(3, np.float32)
    with pytest.raises(sk.CompileError, match="both on the device and by Python"):
        sk.jit(lambda: (clear(host, threads=3), host.fill(7))[1])()
