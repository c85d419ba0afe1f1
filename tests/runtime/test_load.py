"""Small versions of what tools/soak runs."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.cache import BoundedCache

pytestmark = pytest.mark.device


@sk.kernel
def add_to(x: sl.Buffer[sk.int32], amount: int):
    x[sl.global_id(0)] += amount


def test_eight_threads_compile_launch_and_read_together(open_device):
    device, layer = open_device(), sk.jit(lambda x, k: x * 2 + k - x)
    shared = sk.zeros(64, sk.int32, device=device)

    def work(step):
        x = sk.zeros(64 + step % 2, sk.int32, device=device)
        for turn in range(1, 41):
            x = layer(x, step) + 1
            add_to(x, -1, threads=len(x))
            add_to(shared, 1, groups=1)
            if turn % 10 == 0:
                assert set(x.tolist()) == {turn * step}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert shared.tolist() == [320] * 64


def test_twenty_thousand_live_arrays(open_device):
    device = open_device()
    arrays = [sk.asarray(np.array([number], np.int32), device=device) for number in range(20_000)]
    assert [int(array[0]) for array in arrays[::97]] == list(range(0, 20_000, 97))
    assert device.context.stats.device_allocations <= 5


def test_launches_with_no_wait_hold_no_more_memory_as_they_go(run_script):
    """In a process of its own, since the count of blocks takes in whatever earlier tests left running."""
    outcome = run_script("""
        import gc, sys
        import spvkit as sk
        from spvkit import lang as sl

        @sk.kernel
        def add_to(x: sl.Buffer[sk.int32], amount: int):
            x[sl.global_id(0)] += amount

        x, held = sk.zeros(4, sk.int32), []
        for _ in range(3):
            for _ in range(1000):
                x = x + 1
                add_to(x, 1, threads=4)
            gc.collect()
            held.append((sys.getallocatedblocks(), x.device.context._heap.reserved_bytes))
        assert held[2][0] - held[1][0] < 200 and held[2][1] == held[1][1], held
        print(x.tolist())
    """)
    assert outcome == (0, f"{[6000] * 4}\n", "")


def test_arrays_freed_in_flight_are_reused_without_harm(open_device):
    device, rng = open_device(), np.random.default_rng(0)
    device.context._heap.spare_limit = 0
    total, expected = sk.zeros(8, sk.int32, device=device), np.zeros(8, np.int32)
    for size in [*rng.choice([8, 100, 5000], 100), 5_000_000, 8, 4_500_000]:
        host = np.full(size, rng.integers(100), np.int32)
        total += sk.asarray(host, device=device)[-8:]
        expected += host[-8:]
    assert total.tolist() == expected.tolist()


def test_a_memo_is_bounded_and_keeps_the_newest():
    memo = BoundedCache(8)
    for key in range(100):
        assert memo.keep(key, -key) == -key and memo[key] == -key and len(memo) <= 8
