"""Arrays of more elements than an int32 counts, and of more bytes than one allocation.

Most tests lower both limits, so that the arrays can be small. The last ones have the real sizes, and touch little.
"""

import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file
from tensor_checks import SCHEDULES

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.errors import ShapeError
from spvkit.tensor import composite, shapes

pytestmark = pytest.mark.device

PAGE, MOST = 2**16, 2**16 - 1
ROWS = np.array([5, 54, 0, 54, -1])


@pytest.fixture
def small(open_device, monkeypatch):
    adapter = sk.default_device()._adapter
    device = open_device(
        target=adapter.target._replace(max_binding_bytes=2 * PAGE - 1, part_bytes=2 * PAGE),
        limits=adapter.limits._replace(max_allocation_bytes=2 * PAGE),
    )
    monkeypatch.setattr(shapes, "MAX_INDEX", MOST)
    composite._decomposition.cache_clear()
    yield device
    composite._decomposition.cache_clear()


def matrix(dtype):
    return np.random.default_rng(0).integers(0, 9, (57, 1204)).astype(dtype)


def written(x, key, values, add=None):
    x = x.copy()
    add.at(x, key, values) if add else x.__setitem__(key, values)
    return x


CASES = {
    "elementwise": ("uint8", lambda xp, x: x * 2 + x[::-1]),
    "bytes of a view": ("int32", lambda xp, x: x.reshape(-1).view("uint8")[2 * PAGE - 3 : 2 * PAGE + 4] + 1),
    "transpose": ("uint8", lambda xp, x: x.T + 1),
    "column": ("int32", lambda xp, x: written(x, (slice(None), 7), x[:, 5])),
    "sum": ("uint8", lambda xp, x: x.sum()),
    "sums across": ("float32", lambda xp, x: x.sum(0)),
    "rows less their maxima": ("float32", lambda xp, x: x - x.max(1, keepdims=True)),
    "argmax": ("int32", lambda xp, x: (x + xp.arange(x.size).reshape(x.shape) // 68000).argmax()),
    "running sums": ("int32", lambda xp, x: xp.cumsum(x, dtype="int32")),
    "matmul": ("float32", lambda xp, x: x @ x[:9].T),
    "rows": ("uint8", lambda xp, x: x[ROWS]),
    "elements": ("int32", lambda xp, x: x.reshape(-1)[ROWS * 1250]),
    "write elements": ("uint8", lambda xp, x: written(x.reshape(-1), ROWS * 1250, x[0, :5])),
    "add at": ("int32", lambda xp, x: written(x.reshape(-1), ROWS * 1250, x[0, :5], xp.add)),
    "write a row": ("int32", lambda xp, x: written(x, (x[0, 0] * 0 + 55,), x[1])),
    "pad": ("uint8", lambda xp, x: xp.pad(x.reshape(-1), 3)),
    "sort a part": ("int32", lambda xp, x: xp.sort(x[52:55], 1)),
    "count": ("uint8", lambda xp, x: xp.searchsorted(xp.arange(5), x).sum()),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_numpys_answer(small, name):
    dtype, function = CASES[name]
    x = sk.asarray(matrix(dtype), device=small)
    np.testing.assert_array_equal(sk.jit(lambda x: function(sk, x))(x), function(np, matrix(dtype)))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_family_of_schedules(small, schedule):
    def work(x):
        return x[:, :5] @ x[:5], x.sum(1), x.T * 2

    found = sk.jit(work, schedule=schedule)(sk.asarray(x := matrix("float32"), device=small))
    for actual, expected in zip(found, work(x), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_views_on_either_side_of_an_allocations_end(small):
    @sk.kernel
    def mark(x):
        x[sl.global_id(0)] += 100

    host = matrix("int32").reshape(-1)
    x, tail = sk.asarray(host, device=small), sk.jit(lambda x: (x[1:], x + 1))
    for start in 32700, 32764, 32768, 65533:
        mark(x[start : start + 8], threads=8)
        host[start : start + 8] += 100
        view, plus = tail(x[start : start + 8])
        assert (view.tolist(), plus[0].item()) == (host[start + 1 : start + 8].tolist(), host[start] + 1)
    assert x[-1].item() == host[-1]
    np.testing.assert_array_equal(x[x > 100], host[host > 100])
    np.testing.assert_array_equal(sk.bincount(x), np.bincount(host))
    np.testing.assert_array_equal(sk.full(host.shape, 7, sk.int32, device=small), np.full_like(host, 7))


def test_a_view_across_allocations_goes_wherever_an_array_does(small):
    @sk.kernel
    def double(x: sl.Buffer[sk.float32]):
        x[sl.global_id(0)] *= 2

    host = np.arange(40_000, dtype=np.float32)
    x, state = sk.asarray(host, device=small), []
    doubled = sk.jit(lambda: state[-1] * 2)
    for start, stop in (0, 5), (0, 6), (0, 7), (0, 9), (32764, 32777), (32760, 32775), (0, 11):
        state.append(x[start:stop])
        np.testing.assert_array_equal(doubled(), host[start:stop] * 2)
    for part in slice(32736, 32800), slice(32768, 32832):
        np.testing.assert_array_equal(sk.asarray(sk.image(x[part].reshape(8, 8), "r32_float")).ravel(), host[part])
        double.compile(target=small.target).kernel()(x[part], threads=64)
        host[part] *= 2
    np.testing.assert_array_equal(x, host)


def test_a_batch_of_short_scatters_may_be_long(small):
    gradient = sk.vmap(sk.grad(lambda row, at: row[at].sum()))
    found = gradient(sk.asarray(matrix("float32"), device=small), sk.asarray(np.tile(ROWS, (57, 1)), device=small))
    np.testing.assert_array_equal(found, written(np.zeros((57, 1204)), (slice(None), ROWS), 1, np.add))


def test_a_view_of_a_long_array_is_not_pickled_with_a_program(small):
    part = sk.asarray(matrix("uint8"), device=small)[3]
    with pytest.raises(ShapeError, match="captured view"):
        pickle.dumps(sk.jit(lambda: part + 1).compile(target=small.target))


@pytest.mark.parametrize("skipped", [0, 1, 70])
@pytest.mark.parametrize("count", [PAGE // 4, PAGE // 4 + 9])
def test_an_array_of_about_one_binding(small, skipped, count):
    host = np.arange(skipped + count, dtype=np.int32)
    last, rest = sk.jit(lambda x: (x[-3:] + 1, x[::-1] * 2))(sk.asarray(host, device=small)[skipped:])
    np.testing.assert_array_equal(last, host[-3:] + 1)
    np.testing.assert_array_equal(rest, host[skipped:][::-1] * 2)


def test_a_long_table_serves_lengths_that_vary(small, tmp_path):
    save_file({"table": matrix("float32")}, tmp_path / "f")
    table = sk.load_weights(tmp_path / "f", device=small)["table"]
    look_up, window = sk.jit(lambda ids: table[ids] * 2), sk.jit(lambda at: table[at : at + 2] * 2)
    for count in 2, 3, 5, 54:
        ids = np.arange(count)[::-1] + 3
        np.testing.assert_array_equal(look_up(sk.asarray(ids, device=small)), matrix("float32")[ids] * 2)
        np.testing.assert_array_equal(window(count), matrix("float32")[count : count + 2] * 2)


def test_a_long_draw_starts_as_a_short_one(small):
    long, short = (np.asarray(sk.random.default_rng(1, device=small).bits(count)) for count in (MOST + 9, MOST))
    np.testing.assert_array_equal(long[:MOST], short)


def test_memory_that_the_device_lacks_is_refused():
    with pytest.raises(sk.DeviceError, match="cannot allocate 4,398,046,511,104 bytes"):
        sk.empty(2**38, sk.complex128)


def test_the_real_limits(monkeypatch):
    x, around = sk.empty(2**31 + 4096, sk.uint8), slice(2**31 - 3, 2**31 + 5)
    x[around] = sk.arange(8, dtype=sk.uint8)
    x[np.array([2**31 + 1, -1, 2**31 + 1])] = np.uint8([40, 50, 60])
    assert (x[around] + 1).tolist() == [1, 2, 3, 4, 61, 6, 7, 8]
    assert x[np.array([2**31 - 1, -1])].tolist() == [2, 50]
    assert sk.jit(lambda x, i: x[i])(x, sk.asarray(np.int32([-1, -4097]))).tolist() == [50, 2]
    x[:: 2**27] = 3
    assert x[:: 2**27].sum().item() == 3 * 17
    download, sizes = x.device.context.download, []
    monkeypatch.setattr(x.device.context, "download", lambda *to: sizes.append(to[-1].size) or download(*to))
    assert x[:: 2**27].tolist() == [3] * 17 and sizes == [17]
    assert sk.shares_memory(x[2**31 :], x[-1:])


def test_positions_past_int32_do_not_wrap():
    shape = 70_000, 70_000
    assert sk.jit(lambda: sk.arange(2**31)[-2:] + sk.arange(2**33)[-2:])().tolist() == [
        2**31 + 2**33 - n for n in (4, 2)
    ]
    assert sk.ravel_multi_index(([69_999], [5]), shape).tolist() == [69_999 * 70_000 + 5]
    assert [part.item() for part in sk.unravel_index([2**32], shape)] == list(divmod(2**32, 70_000))
    ends = sk.jit(lambda a: (a[:, None] * 2 + a).reshape(-1)[-70_002:-69_998])(sk.arange(70_000))
    assert ends.tolist() == [3 * 69_998, 3 * 69_998 + 1, 2 * 69_999, 2 * 69_999 + 1]


@pytest.mark.parametrize("k", [2**31 - 1, 2**31])
def test_diagonals_past_int32_do_not_wrap(k):
    def corners(one):
        wide, tall = sk.broadcast_to(one, (2, 2**32)), sk.broadcast_to(one, (k - 3, 8))
        return sk.stack([sk.eye(2, 2**32, k)[:, k : k + 2], sk.tril(wide, k)[:, k : k + 2], sk.tril(tall, 7)[-2:, :2]])

    np.testing.assert_array_equal(sk.jit(corners)(sk.ones(())), [np.eye(2), np.tri(2), np.ones((2, 2))])


def test_a_long_axis_takes_short_integers():
    assert sk.jit(lambda by: sk.roll(sk.arange(2**32), by)[:2] + 0)(sk.ones((), sk.int8)).tolist() == [2**32 - 1, 0]
    assert 2**31 < sk.jit(lambda: sk.random.default_rng(0).choice(2**36, 8))().max().item() < 2**36


@pytest.mark.parametrize(
    "function",
    [
        sk.sort,
        sk.median,
        sk.ndimage.label,
        lambda x: sk.topk(x, 2),
        lambda x: sk.scan(lambda total, row: (total + row, None), 0.0, x),
        # The host would make a table as long.
        lambda x: sk.delete(x, 3),
        lambda x: sk.triu_indices(x.size, m=2),
        lambda x: sk.ndimage.zoom(x[:3], 1e9),
        lambda x: sk.ndimage.median_filter(x[:3], x.size),
        lambda x: sk.signal.get_window("hann", x.size),
        lambda x: sk.signal.firwin(x.size, 0.5),
    ],
)
def test_what_counts_in_int32_says_so(function):
    with pytest.raises(ShapeError, match="give it a copy of a smaller part"):
        sk.jit(lambda x: function(x)).compile(sk.ArraySpec(3 * 10**9, sk.float32))


def test_a_kernel_refuses_what_its_indices_cannot_reach():
    @sk.kernel
    def first(x, out):
        out[0] = x[0, 0]

    x = sk.broadcast_to(sk.ones(()), (2**16, 2**16))
    for launch in first, sk.jit(lambda x, out, threads: first(x, out, threads=1)):
        with pytest.raises(ShapeError, match="4,294,967,296 elements"):
            launch(x, sk.zeros(1), threads=1)
