"""Running totals: a loop that looks serial, made parallel.

Each total needs the one before, but addition can be regrouped. In round r every invocation adds the value 2**r places
to its left, so a workgroup of 64 is done in six rounds. The running totals of the workgroups' own sums, found the same
way, then say what to add to each workgroup. Sorting, filtering and sparse formats are all built on this.

`sl.workgroup_scan(total)` does the rounds in one call; they are written out here to show how.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl

ROUNDS = 6
SIZE = 2**ROUNDS
Integers = sl.Buffer[sk.int32]


@sk.kernel(workgroup_size=SIZE)
def scan_groups(x: Integers, out: Integers, sums: Integers):
    # Each round writes the row that the last one did not, so one barrier a round is enough.
    rows = sl.shared((2, SIZE), sk.int32)
    i, lane = sl.global_id(0), sl.local_id(0)
    total = x[i] if i < len(x) else 0
    for r in sl.static_range(ROUNDS):
        rows[r % 2, lane] = total
        sl.barrier()
        if lane >= 2**r:
            total += rows[r % 2, lane - 2**r]
    if i < len(out):
        out[i] = total
    if lane == SIZE - 1:
        sums[sl.group_id(0)] = total


@sk.kernel(workgroup_size=SIZE)
def add_earlier_groups(out: Integers, totals: Integers):
    i, group = sl.global_id(0), sl.group_id(0)
    if group > 0 and i < len(out):
        out[i] += totals[group - 1]


def prefix_sum(x):
    groups = -(-len(x) // SIZE)
    out, sums = sk.empty_like(x), sk.empty(groups, sk.int32)
    scan_groups(x, out, sums, groups=groups)
    if groups > 1:
        add_earlier_groups(out, prefix_sum(sums), groups=groups)
    return out


def main():
    values = np.random.default_rng(0).integers(-100, 100, 300_007, np.int32)
    scan_groups.check(values[:100], np.zeros(100, np.int32), np.zeros(2, np.int32), groups=2)
    x = sk.asarray(values)
    np.testing.assert_array_equal(np.asarray(prefix_sum(x)), values.cumsum())
    seconds = min(timeit.repeat(lambda: (prefix_sum(x), sk.synchronize()), number=1, repeat=3))
    print(f"{len(values):,} running totals in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
