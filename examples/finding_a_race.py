"""Finding a race: a bug that running the kernel may never show.

This kernel smooths a signal several times in shared memory. It has a barrier after its writes, but none after its
reads, so a fast invocation may overwrite a value that a slow one still needs. A driver that happens to run the
workgroup in step gives the right answer every time; another does not. `check` does not depend on luck: it records who
touched each element, and when. It needs no device.
"""

import time

import numpy as np

import spvkit as sk
from spvkit import lang as sl

SIZE, PASSES = 64, 4


@sk.kernel(workgroup_size=SIZE)
def smooth(rings: sl.Buffer[sk.float32, 2], repaired: sl.Const[bool]):
    tile = sl.shared(SIZE, sk.float32)
    ring, lane = sl.group_id(0), sl.local_id(0)
    value = rings[ring, lane]
    for _ in range(PASSES):
        tile[lane] = value
        sl.barrier()
        value = (tile[(lane - 1) % SIZE] + tile[(lane + 1) % SIZE]) / 2
        if repaired:
            sl.barrier()
    rings[ring, lane] = value


def main():
    rings = expected = np.random.default_rng(0).random((1000, SIZE), np.float32)
    for _ in range(PASSES):
        expected = (np.roll(expected, 1, axis=1) + np.roll(expected, -1, axis=1)) / 2

    try:
        smooth.check(rings, repaired=False, groups=len(rings))
    except sk.KernelError as race:
        print(f"The checker says:\n\n{race}\n")
    else:
        raise SystemExit("the checker missed the race")

    start = time.perf_counter()
    results = smooth.check(rings, repaired=True, groups=len(rings))  # It works on copies, and returns them.
    print(f"With the second barrier, {rings.size:,} invocations pass in {(time.perf_counter() - start) * 1e3:.0f} ms")
    np.testing.assert_allclose(results["rings"], expected, rtol=1e-6)

    smooth(rings, repaired=True, groups=len(rings))
    np.testing.assert_allclose(rings, expected, rtol=1e-6)
    print(f"The repaired kernel matches NumPy, in the checker and on {sk.default_device().name}")


if __name__ == "__main__":
    main()
