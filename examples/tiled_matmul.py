"""Multiplying matrices in tiles: reusing what was loaded.

With one output an invocation, every multiplication needs two loads from a buffer. If a workgroup first copies a tile
of each matrix to shared memory, each element loaded serves a whole row or column of the workgroup.

That pays on a GPU. On a software driver shared memory is no faster than a buffer and barriers are slow, so the plain
kernel may win. `a @ b` chooses a schedule to suit the device; all three are timed here.
"""

import timeit

import numpy as np

import spvkit as sk
from spvkit import lang as sl

TILE = 8
Matrix = sl.Buffer[sk.float32, 2]


@sk.kernel(workgroup_size=(TILE, TILE))
def plain(a: Matrix, b: Matrix, out: Matrix):
    column, row = sl.global_id(0), sl.global_id(1)
    if row < out.shape[0] and column < out.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, column]
        out[row, column] = total


@sl.func
def element_or_zero(matrix, row, column):
    return matrix[row, column] if row < matrix.shape[0] and column < matrix.shape[1] else 0.0


@sk.kernel(workgroup_size=(TILE, TILE))
def tiled(a: Matrix, b: Matrix, out: Matrix):
    a_tile = sl.shared((TILE, TILE), sk.float32)
    b_tile = sl.shared((TILE, TILE), sk.float32)
    column, row = sl.global_id(0), sl.global_id(1)
    x, y = sl.local_id(0), sl.local_id(1)
    total = 0.0
    # An invocation past the edge cannot return early: the others need its loads.
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = element_or_zero(a, row, start + x)
        b_tile[y, x] = element_or_zero(b, start + y, column)
        sl.barrier()  # The tiles are full.
        for k in sl.static_range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        sl.barrier()  # Nobody still reads them.
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = total


def multiply(kernel, a, b):
    out = sk.empty((a.shape[0], b.shape[1]))
    kernel(a, b, out, threads=out.shape[::-1])
    return out


def main():
    m, k, n = 150, 203, 170
    random = np.random.default_rng(0)
    left, right = random.random((m, k), np.float32), random.random((k, n), np.float32)
    tiled.check(left[:11, :20], right[:20, :9], np.zeros((11, 9), np.float32), threads=(9, 11))
    a, b = sk.asarray(left), sk.asarray(right)
    ways = {"plain": lambda: multiply(plain, a, b), "tiled": lambda: multiply(tiled, a, b), "a @ b": lambda: a @ b}
    for name, way in ways.items():
        np.testing.assert_allclose(np.asarray(way()), left.astype(np.float64) @ right, rtol=1e-5)
        seconds = min(timeit.repeat(lambda way=way: (way(), sk.synchronize()), number=1, repeat=3))
        print(f"{name}: {m}x{k}x{n} in {seconds * 1e3:.2f} ms on {sk.default_device().name}; matches NumPy")


if __name__ == "__main__":
    main()
