"""A warm call runs recorded commands, and nobody can tell."""

import gc
import threading
import types
import weakref

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.runtime import replay
from spvkit.runtime.scalar_table import Passed, Row, ScalarTable
from spvkit.vulkan import descriptors

pytestmark = pytest.mark.device

STEPS = 40


@sk.kernel(bounds="zero")
def add(x: sl.Buffer[sk.float32], y: sl.Buffer[sk.float32], out: sl.Buffer[sk.float32], by: float):
    i = sl.global_id(0)
    out[i] = x[len(x) - 1 - i] + sl.copysign(y[i], by) + by


def chain(x, w, by):
    for step in range(STEPS):
        add(x, w, x := sk.empty_like(x), by if step == STEPS // 2 else 1.0, threads=len(x))
    return x


def expected(x, w, by):
    return x + (STEPS - 1) * (w + 1) + np.copysign(w, by) + by


@pytest.fixture
def device(open_device):
    return open_device()


@pytest.fixture
def function(device):
    """Warm, so that its kernel is known to be fast."""
    jitted, x = sk.jit(chain), sk.ones(64, device=device)
    for _ in range(20):
        np.asarray(jitted(x, x, 1.0))
    return jitted


def recorded_anew(device, action):
    stats = device.context.stats
    before = stats.dispatches - stats.replayed
    action()
    return stats.dispatches - stats.replayed - before


def test_only_steps_whose_values_change_are_recorded_again(device, function, monkeypatch):
    w, hosts = sk.ones(64, device=device), [np.arange(64, dtype=np.float32) * n for n in range(12)]
    inputs, results = [sk.asarray(host, device=device) for host in hosts], []
    numbers = [*map(float, range(6)), 0.0, 0.0, -0.0, 0.0, -0.0, -0.0]
    counts = [
        recorded_anew(device, lambda x=x, by=by: results.append(function(x, w, by)))
        for x, by in zip(inputs, numbers, strict=True)
    ]
    for result, host, by in zip(results, hosts, numbers, strict=True):
        np.testing.assert_array_equal(np.asarray(result), expected(host, 1, by))
    assert max(counts[6:]) == 3
    w[:] = 2
    counts = [recorded_anew(device, lambda: np.asarray(function(inputs[1], w, 5.0))) for _ in range(3)]
    monkeypatch.setattr(device.context, "record", None)
    np.testing.assert_array_equal(np.asarray(function(inputs[1], w, 5.0)), expected(hosts[1], 2, 5))
    assert counts[-1] == 0


def test_a_number_that_stops_changing_no_longer_divides_the_recording(device, function, monkeypatch):
    x, run, replays = sk.ones(64, device=device), device.context.replay, []
    monkeypatch.setattr(device.context, "replay", lambda *given: replays.append(given) or run(*given))

    def recordings(by):
        replays.clear()
        np.testing.assert_array_equal(np.asarray(function(x, x, by)), expected(np.ones(64), 1, by))
        return len(replays)

    for by in 2.0, 3.0:
        counts = [recordings(by) for _ in range(40)]
        assert counts[-1] < counts[10]
    # After it has held for long, it is taken to hold again.
    counts = [recordings(by) for by in [3.0] * 30 + [4.0] * 10]
    assert counts[-1] == counts[29]


@pytest.fixture
def loads(device, monkeypatch):
    """For each submission, how much of the watchdog's allowance its recordings take."""
    found, queue = [0], device.context._queue
    run, submit = queue.replay, queue.submit

    def replayed(recording, is_last):
        found[-1] += recording.load
        return run(recording, is_last)

    monkeypatch.setattr(queue, "replay", replayed)
    monkeypatch.setattr(queue, "submit", lambda: (found.append(0), submit()))
    return found


def test_a_call_is_one_submission_if_the_watchdog_allows(device, loads):
    @sk.jit
    def function(x):
        for _ in range(STEPS):
            x = x - x.mean()
        return x

    x, stats = sk.ones(1 << 14, device=device), device.context.stats

    def submissions():
        device.synchronize()
        before, loads[:] = stats.submissions, [0]
        result = function(x)
        started = stats.submissions - before
        assert not np.asarray(result).any()
        return started

    assert [submissions() for _ in range(6)][-1] == 1
    for executable in device.executables.values():
        pace = executable.pipeline(False, "").pace
        pace.expect(1 << 20)
    assert [submissions() for _ in range(6)][-1] > 1 and max(loads) <= 1.5


@pytest.fixture
def tables(monkeypatch):
    """As on a GPU, and sooner."""
    monkeypatch.setattr(replay, "gains_from_a_table", lambda device: True)
    monkeypatch.setattr(replay, "_CHANGES_FOR_A_TABLE", 3)


def test_lengths_and_numbers_that_keep_changing_are_replayed(device, tables):
    def decode(cache, length, by):
        for layer in range(6):
            cache[layer + 1, :length] = cache[layer, :length] * by - cache[layer, :length].max()

    host = np.random.default_rng(0).standard_normal((7, 1024), np.float32)
    cache, jitted, counts = sk.asarray(host, device=device), sk.jit(decode), []
    # Without a wait, so that each call's numbers must reach its own launches. Then they settle, and change again.
    for length in *range(601, 700, 8), 1001, 555, *[777] * 34, *range(801, 810):
        counts.append(recorded_anew(device, lambda n=length: jitted(cache, n, n / 1024)))
        decode(host, length, length / 1024)
        cache[0], host[0] = cache[6] / 8, host[6] / 8
    np.testing.assert_allclose(np.asarray(cache), host, rtol=1e-4, atol=1e-6)
    assert counts[0] and counts[12] == counts[-1] == 0


def test_a_table_may_be_written_in_an_earlier_submission(device, tables, monkeypatch):
    """The validation layer must find the grids' barrier there too."""

    @sk.jit
    def shrink(x):
        for _ in range(5):
            x = x - x.max() / 2
        return x.min()

    def upload(allocation, offset, data):
        staged = sk.asarray(np.frombuffer(data, np.uint8), device=device)
        device.context.copy(staged.storage.allocation, 0, allocation, offset, len(data))
        device.context._queue.submit()

    x, write = sk.ones(8000, device=device), ScalarTable.write

    def written(table, scalars):
        table._context = types.SimpleNamespace(upload=upload)
        return write(table, scalars)

    monkeypatch.setattr(ScalarTable, "write", written)
    counts = [recorded_anew(device, lambda n=length: shrink(x[:n])) for length in range(5001, 5400, 32)]
    assert counts[-1] < counts[0] and shrink(x[:5003]).item() == 1 / 32


def test_a_table_allows_for_the_work_of_each_call_with_few_recordings(device):
    rows = [Row("<i", [Passed(0)], [1, 1, 1], [Passed(at), 5], None) for at in range(2)]
    table, allowed = ScalarTable(device, rows), {}
    for n in map(int, np.random.default_rng(0).integers(1, 1000, 300)):
        key = table.write([n, n * n])
        limits = allowed.setdefault(key, [table.find(row)[2] for row in rows])
        assert n + 5 <= limits[0] and n * n + 5 <= limits[1] <= 4 * (n * n + n + 10)
    assert len(allowed) <= 20


def test_a_fault_names_its_own_call_when_numbers_come_from_a_table(device, tables):
    @sk.kernel(workgroup_size=1)
    def visit(counts: sl.Buffer[sk.int32], at: int):
        counts[at] += 1

    @sk.jit
    def walk(counts, at):
        for step in range(5):
            visit(counts, at + step, threads=1)

    counts = sk.zeros(16, sk.int32, device=device)
    assert [recorded_anew(device, lambda at=at: walk(counts, at)) for at in range(12)][-1] == 0
    assert counts.tolist() == np.convolve([1] * 12, [1] * 5).tolist()
    walk(counts, 13)
    walk(counts, 30)
    with pytest.raises(IndexError, match="index 16"):
        counts.tolist()


def test_a_warm_call_sees_each_change_among_many_captured_arrays(device):
    def step(arrays):
        arrays[0] += 1
        return sum(array.sum() for array in arrays)

    hosts = [np.full(4, n, np.float32) for n in range(10)]
    arrays = [sk.asarray(host, device=device) for host in hosts]
    jitted, dropped = sk.jit(lambda: step(arrays)), weakref.ref(arrays[5].storage)
    for change in (
        lambda xs: xs[5] + 1,
        lambda xs: xs[0],
        lambda xs: xs[0][...],
        lambda xs: xs[1] + 2,
        lambda xs: xs[5][:3],
        lambda xs: xs[1][:3] * 2,
        lambda xs: xs[5].astype(np.int32),
    ):
        assert [float(jitted()) for _ in range(3)] == [step(hosts) for _ in range(3)]
        hosts[5], arrays[5] = change(hosts), change(arrays)
    gc.collect()
    assert float(jitted()) == step(hosts) and dropped() is None


def test_results_feed_later_calls_with_no_wait(device, function):
    x, w = sk.zeros(64, device=device), sk.ones(64, device=device)
    for _ in range(30):
        x = function(x, w, 1.0)
        x += 1
    assert (np.asarray(x) == 30 * (2 * STEPS + 1)).all()


def test_threads_have_their_own_temporaries(device, function):
    w, found = sk.ones(64, device=device), {}

    def work(n):
        x = sk.full(64, float(n), device=device)
        found[n] = {float(value) for _ in range(20) for value in np.asarray(function(x, w, 1.0))}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {n: {n + 2.0 * STEPS} for n in range(4)}


@pytest.mark.parametrize("loss", ["memory", "descriptors", "speed", "profile"])
def test_a_recording_that_no_longer_holds_is_not_used(device, function, monkeypatch, loss):
    context, x = device.context, sk.ones(64, device=device)

    def call():
        assert (np.asarray(function(x, x, 1.0)) == 1 + 2 * STEPS).all()

    assert [recorded_anew(device, call) for _ in range(4)][-1] == 0
    if loss == "profile":
        with sk.profile() as profile:
            call()
            device.synchronize()
        assert len(profile.launches) == STEPS
        return
    if loss == "memory":
        context._heap.release_unused()
        assert not context.kept
    elif loss == "descriptors":
        monkeypatch.setattr(descriptors, "MAX_POOLS", len(context._descriptors._pools))
        context._descriptors._sets_left = 0
        np.asarray(sk.ones(7, device=device) * 2)
    else:
        for executable in device.executables.values():
            executable.pipeline(False, "").pace.share = 1
    assert recorded_anew(device, call) >= STEPS - 1
    counts = [recorded_anew(device, call) for _ in range(20)]
    # How soon a pipeline counts as fast again depends on the clock.
    assert counts[-1] == 0 or loss == "speed"


def test_temporaries_count_as_spare_memory_and_go_with_their_function(device):
    context, x = device.context, sk.ones(1 << 12, device=device)
    context._heap.spare_limit = 5 * x.nbytes
    functions = [sk.jit(lambda x, by=by: chain(x, x, by)) for by in (1.0, 2.0, 3.0)]
    for function in functions:
        np.asarray(function(x))
    assert 0 < sum(entry.nbytes for entry in context.kept.values()) <= 5 * x.nbytes
    del functions, function
    gc.collect()
    assert not context.kept


def test_plans_that_are_no_longer_called_give_their_memory_to_others(device):
    @sk.jit
    def function(x):
        for _ in range(5):
            add(x, x, x := sk.empty_like(x), 1.0, threads=1)
        return x

    x = sk.ones(1 << 18, device=device)
    for size in range(len(x) - 30, len(x)):
        function(x[:size])
        function(x[:size])
    assert device.context._heap.reserved_bytes <= 32 * x.nbytes


def test_a_fault_names_its_own_step(device):
    @sk.kernel(workgroup_size=1)
    def follow(table: sl.Buffer[sk.int32], at: sl.Buffer[sk.int32]):
        at[0] = table[at[0]]

    @sk.jit
    def walk(table, at):
        at = sk.copy(at)
        for _ in range(5):
            follow(table, at, threads=1)
        return sk.take(table[:3], at)

    table, at = sk.asarray(np.int32([1, 2, 0, 3, 9]), device=device), sk.zeros(1, sk.int32, device=device)
    for _ in range(8):
        assert walk(table, at).tolist() == [0]
    assert device.context.stats.replayed
    for start, text in (3, "out of bounds"), (4, "bad index 9"):
        at[0] = start
        with pytest.raises(IndexError, match=text):
            walk(table, at).tolist()
    at[0] = 1
    assert walk(table, at).tolist() == [1]


def test_the_body_of_a_loop_is_replayed(device, function):
    @sk.jit
    def repeated(x, w):
        return sk.while_loop(lambda x: x[0] < 1000, lambda x: chain(x, w, 1.0), x)

    found = repeated(sk.zeros(64, device=device), sk.ones(64, device=device))
    assert recorded_anew(device, lambda: repeated(found * 0, found * 0 + 1)) < 4 * STEPS
    assert (np.asarray(found) == 13 * 2 * STEPS).all()
