"""Adding two vectors: the smallest whole program.

A kernel is what one invocation does. A launch starts many, in workgroups of a fixed size, and each finds its element
from its id. Arrays stay on the device between launches, and a launch returns at once; reading a result waits for it.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl


@sk.kernel(workgroup_size=64)
def add(x: sl.Buffer[sk.float32], y: sl.Buffer[sk.float32], out: sl.Buffer[sk.float32]):
    i = sl.global_id(0)
    # threads= is rounded up to whole workgroups, so the last few invocations have no element.
    if i < len(out):
        out[i] = x[i] + y[i]


def main():
    count = 1_000_003
    x, y = np.random.default_rng(0).random((2, count), np.float32)
    on_device = sk.asarray(x), sk.asarray(y), sk.empty(count)

    def run():
        add(*on_device, threads=count)
        sk.synchronize()

    run()  # The first launch compiles the kernel.
    np.testing.assert_array_equal(np.asarray(on_device[2]), x + y)
    seconds = min(timeit.repeat(run, number=1, repeat=5))
    print(f"Added {count:,} pairs in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
