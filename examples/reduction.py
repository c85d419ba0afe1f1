"""Summing a vector: invocations that work together.

One invocation adding everything would leave the device idle. Here each adds a share of its own, then its workgroup
folds those subtotals in half, again and again, in shared memory. A barrier stands between writing a place and another
invocation reading it. Workgroups cannot wait for each other, so a second launch adds their results.

`sl.workgroup_reduce(subtotal)` does the middle step in one call; it is written out here to show how.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl

SIZE, GROUPS = 64, 32


@sk.kernel(workgroup_size=SIZE)
def sum_by_group(x: sl.Buffer[sk.float32], sums: sl.Buffer[sk.float32]):
    subtotal = 0.0
    # Neighbouring invocations read neighbouring elements, which a GPU fetches together.
    for i in range(sl.global_id(0), len(x), SIZE * sl.num_groups(0)):
        subtotal += x[i]
    subtotals = sl.shared(SIZE, sk.float32)
    lane, half = sl.local_id(0), SIZE // 2
    subtotals[lane] = subtotal
    while half > 0:
        sl.barrier()
        if lane < half:
            subtotals[lane] += subtotals[lane + half]
        half //= 2
    if lane == 0:
        sums[sl.group_id(0)] = subtotals[0]


def total(x):
    sums, result = sk.empty(GROUPS), sk.empty(1)
    sum_by_group(x, sums, groups=GROUPS)
    sum_by_group(sums, result, groups=1)
    return result.item()


def main():
    values = np.random.default_rng(0).random(1_000_003, np.float32)
    sum_by_group.check(values[:1000], np.zeros(3, np.float32), groups=3)  # Raises if a barrier is missing.
    x = sk.asarray(values)
    np.testing.assert_allclose(total(x), values.sum(dtype=np.float64), rtol=1e-6)
    seconds = min(timeit.repeat(lambda: total(x), number=1, repeat=5))
    print(f"Summed {len(values):,} numbers in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
