"""Counting values into bins: atomics.

`counts[bin] += 1` is a read and then a write, so two invocations at once can lose a count. An atomic does both as one
step. Atomics on one address take turns, so each workgroup counts in shared memory, where they are cheap and meet only
the workgroup's own, and adds its counts to the buffer once at the end.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl

SIZE, GROUPS = 64, 32


@sk.kernel(workgroup_size=SIZE)
def count(x: sl.Buffer[sk.float32], counts: sl.Buffer[sk.int32], bins: sl.Const[int]):
    # A shared array's size must be known when compiling; the kernel is compiled once for each value of a Const.
    own = sl.shared(bins, sk.int32)
    for b in range(sl.local_id(0), bins, SIZE):
        own[b] = 0  # Shared memory starts with anything in it.
    sl.barrier()
    for i in range(sl.global_id(0), len(x), SIZE * sl.num_groups(0)):
        if 0 <= x[i] < 1:
            sl.atomic_add(own, int(x[i] * bins), 1)
    sl.barrier()
    for b in range(sl.local_id(0), bins, SIZE):
        sl.atomic_add(counts, b, own[b])


def histogram(x, bins):
    """Of the values from 0 to 1."""
    counts = sk.zeros(bins, sk.int32)
    count(x, counts, bins, groups=GROUPS)
    return np.asarray(counts)


def main():
    values = np.random.default_rng(0).normal(0.5, 0.2, 1_000_000).astype(np.float32)
    count.check(values[:1000], np.zeros(128, np.int32), 128, groups=3)
    x = sk.asarray(values)
    np.testing.assert_array_equal(histogram(x, 128), np.histogram(values, 128, (0, 1))[0])
    seconds = min(timeit.repeat(lambda: histogram(x, 128), number=1, repeat=5))
    print(f"Counted {len(values):,} values in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
