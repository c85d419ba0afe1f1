from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel
def scale(factor: float, x: sl.Buffer[sk.float32, 2], out: sl.Buffer[sk.float32, 2], shift: int = 0):
    i = sl.global_id(0)
    for j in range(x.shape[1]):
        out[i, j] = factor * x[i, j] + shift


X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(
    "awkward",
    [
        lambda a: a.astype(">f4"),
        np.asfortranarray,
        lambda a: a.repeat(2, 1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), np.float32, offset=1).reshape(a.shape),
    ],
)
def test_awkward_host_arrays(awkward):
    out = awkward(np.zeros_like(X))
    scale(2, awkward(X), out, threads=3)
    np.testing.assert_array_equal(out, 2 * X)


@pytest.mark.parametrize("place", [np.asarray, sk.asarray])
def test_a_read_only_array_can_be_read_but_not_written(place):
    row, out = place(X[0]), np.zeros_like(X)
    frozen = (np if place is np.asarray else sk).broadcast_to(row, X.shape)
    scale(1, frozen, out, threads=3)
    np.testing.assert_array_equal(out, X[[0, 0, 0]])
    with pytest.raises(ValueError, match=r"parameter out is written, but .* read-only"):
        scale(1, place(X), frozen, threads=3)


def test_calls_in_flight_together():
    x, outs = sk.asarray(X), [sk.zeros(X.shape) for _ in range(3)]
    for _ in range(2):
        for n, out in enumerate(outs):
            scale(n + 0.5, x, out, n, threads=3)
    scale(out=outs[0], x=x, factor=-1, threads=(3, 1, 1), device=x.device)
    np.testing.assert_array_equal([np.asarray(out) for out in outs], [-X, 1.5 * X + 1, 2.5 * X + 2])


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"shift": 2**31}, OverflowError, "parameter shift is 2147483648, outside int32"),
        ({"shift": 1.5}, TypeError, "parameter shift must be int32, not 1.5"),
        ({"factor": "2"}, TypeError, "parameter factor must be a number, not str"),
        ({"x": X.astype(str)}, TypeError, r"parameter x: element type str\d+ is not supported"),
        ({"x": X.astype(np.int32)}, TypeError, "parameter x must be an array of float32, not of int32"),
        ({"x": X[0]}, ValueError, r"parameter x must have rank 2, but the array has the shape \(4,\)"),
        ({"x": X.tolist()}, TypeError, "parameter x must be an array of float32 with rank 2, not list"),
        ({"x": sk.ArraySpec((3, 4), "float32")}, TypeError, "needs an array to run on"),
        ({"extra": 1}, TypeError, "unexpected keyword argument 'extra'"),
        ({"threads": None}, TypeError, "either groups= or threads="),
        ({"groups": 1}, TypeError, "either groups= or threads="),
        ({"threads": -1}, ValueError, "each at least 0"),
        ({"threads": (1, 1, 1, 1)}, ValueError, "one to three integers"),
        ({"threads": 2**31 + 1}, ValueError, "ids are int32"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(changes, error, words):
    good = {"factor": 1.0, "x": sk.asarray(X), "out": sk.zeros(X.shape), "shift": 0, "threads": 3}
    scale(**good)
    with pytest.raises(error, match=words) as caught:
        scale(**good | changes)
    assert isinstance(caught.value, sk.Error)
    assert caught.value.location.file == __file__


def test_mixed_push_constants():
    @sk.kernel(workgroup_size=1)
    def echo(a: int, b: float, c: bool, d: sk.uint32, e, f, ints, floats):
        ints[0], ints[1], ints[2], ints[3] = a, c, sk.int32(d), e
        floats[0], floats[1] = b, f

    ints, floats = sk.zeros(4, dtype=sk.int32), sk.zeros(2)
    for huge in (1e300, 1e300, 3.0):
        echo(7, 0.5, True, 2**32 - 2, -9, huge, ints, floats, groups=1)
        assert np.asarray(ints).tolist() == [7, 1, -2, -9]
        assert np.asarray(floats).tolist() == [0.5, huge if huge < 4 else np.inf]


def test_scalars_past_the_push_constant_size():
    @sk.kernel(workgroup_size=1)
    def total(v: sl.Vector[sk.int32, 70], last: float, out: sl.Buffer[sk.float32]):
        out[0] = sum(k * item for k, item in enumerate(v)) + last

    outs = [sk.zeros(1) for _ in range(2)]
    for n, out in enumerate(outs):
        total(np.arange(70) + n, 0.5, out, groups=1)
    assert [np.asarray(out)[0] for out in outs] == [np.arange(70) @ (np.arange(70) + n) + 0.5 for n in range(2)]


@pytest.mark.parametrize("axis", range(3))
def test_more_than_65535_groups(axis):
    @sk.kernel(workgroup_size=1)
    def batches(axis: sl.Const[int], a, b, out, seen):
        i = sl.global_id(axis)
        out[i] = a[i] * b[sl.group_id(axis)]
        seen[i] = sl.num_groups(axis)

    n = 70_000
    out, seen = np.zeros((2, n), np.int32)
    batches(axis, np.full(n, 2, np.int32), np.full(n, 3, np.int32), out, seen, groups=(*[1] * axis, n))
    assert (out == 6).all()
    assert (seen == n).all()


def test_an_empty_grid_runs_nothing():
    out = np.ones_like(X)
    scale(0, X, out, threads=0)
    assert out.all()


def test_a_long_loop_is_right_or_an_error():
    @sk.kernel(workgroup_size=4)
    def total(outer: int, inner: int, out):
        result = 0
        for j in range(outer):
            for i in range(inner if sl.local_id(0) == 2 else 1):
                result += (j * inner + i) % 7
        sl.barrier()
        out[sl.local_id(0)] = result

    limit, out = sk.default_device().target.max_loop_iterations, np.zeros(4, np.int32)
    for outer, inner in ((1, 100_000), (400, 250), (1, 60_000), (3, 5)):
        if limit and outer * inner > limit:
            with pytest.raises(sk.KernelError, match=f"{limit:,} iterations") as caught:
                total(outer, inner, out, groups=1)
            assert caught.value.location.file == __file__
        else:
            total(outer, inner, out, groups=1)
            assert out[2] == sum(i % 7 for i in range(outer * inner))


def test_limits_are_named_with_the_device():
    target = sk.default_device().target

    def hoard(x: sl.Buffer[sk.float32], n: sl.Const[int]):
        tile = sl.shared(n, sk.float32)
        tile[sl.local_id(0)] = x[0]
        sl.barrier()
        x[0] = tile[1]

    for size, n, limit in (
        (64, target.max_shared_bytes // 4 + 1, target.max_shared_bytes),
        ((target.max_workgroup_invocations // 2, 3), 4, target.max_workgroup_invocations),
    ):
        with pytest.raises(sk.CompileError, match=f"allows {limit}") as caught:
            sk.kernel(workgroup_size=size)(hoard)(X[0].copy(), n, groups=1)
        assert target.name in caught.value.message


def test_specialization_constants_need_no_new_module(monkeypatch):
    @sk.kernel(workgroup_size=1)
    def series(
        out: sl.Buffer[sk.float32],
        n: sl.SpecConstant[int] = 4,
        step: sl.SpecConstant[float] = 0.5,
        negated: sl.SpecConstant[bool] = False,
        start: float = 1.0,
    ):
        for _ in range(n):
            start += step
        out[0] = -start if negated else start

    module, out = series.compile(target="vulkan1.1"), np.zeros(1, np.float32)
    assert [(c.id, c.name, c.default) for c in module.reflect().spec_constants] == [
        (0, "n", 4),
        (1, "step", 0.5),
        (2, "negated", False),
    ]
    series(out, groups=1)
    assert out[0] == 3
    monkeypatch.delattr("spvkit.runtime.launch.compile_cached")
    series(out, 10, negated=True, groups=1)
    assert out[0] == -6
    series(out, step=-2, start=3, groups=1)
    assert out[0] == -5
    assert series.check(out, 2, groups=1)["out"][0] == 2


def test_threads_compile_and_launch_one_kernel_together():
    @sk.kernel(debug=True)
    def fill(value: sl.Const[int], out):
        out[sl.global_id(0)] = value

    def work(n):
        out = sk.zeros(64, dtype=sk.int32)
        for _ in range(40):
            fill(n % 3, out, groups=1)
        return set(np.asarray(out).tolist())

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [{n % 3} for n in range(6)]


def test_an_array_larger_than_one_binding_is_bound_as_pages(monkeypatch):
    @sk.kernel(workgroup_size=1)
    def total(x, out):
        for value in x:
            out[0] += value

    device, out = sk.default_device(), np.zeros(1, np.float32)
    monkeypatch.setattr(device, "target", device.target._replace(max_binding_bytes=1024))
    total(np.ones(256, np.float32), out, groups=1)
    assert out[0] == 256
    host = np.arange(700, dtype=np.float32)
    x = sk.asarray(host)
    for part in np.s_[:257], np.s_[:], np.s_[3:], np.s_[::-2], np.s_[400:]:
        view, total_on_device = x[part], sk.zeros(1)
        for given in host[part], view, view:
            total(given, total_on_device, groups=1)
        assert total_on_device.item() == 3 * host[part].sum()
    total(x[1:5], x, groups=1)
    total(np.ones(1, np.float32), host[::-1], groups=1)
    assert (x[0].item(), host[-1]) == (10, 700)
    with pytest.raises(sk.DeviceError, match="can bind at most 1,024"):
        total.compile(x, out).kernel()(x, out, groups=1)
    monkeypatch.setattr(device, "target", device.target._replace(max_storage_buffers=3))
    with pytest.raises(sk.DeviceError, match="need 4 bindings of 1,024 bytes"):
        total(x, out, groups=1)
