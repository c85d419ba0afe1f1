"""Matrices for the tests, and what the level arrays of a format mean, in plain Python."""

import numpy as np
import scipy.sparse

import spvkit as sk
from spvkit.sparse import Format

D, C, S = "dense", "compressed", "singleton"

NAMED = ["csr", "csc", "coo", "dcsr", "bsr"]
UNNAMED = {
    "dense rows": Format([C, D]),
    "blocked coo, by columns": Format([C, S, D, D], order=[0, 1, 1, 0], blocks=[3, 2]),
    "blocks within blocks": Format([D, C, C, S], order=[1, 0, 1, 0], blocks=[4, 5]),
    "all dense": Format([D, D], order=[1, 0]),
}


def skewed(shape=(36, 50), dtype=np.float32, seed=0):
    """Small integers, so that every sum is exact. It has a full row, empty rows at both ends, and explicit zeros."""
    random = np.random.default_rng(seed)
    chosen = random.random(shape) < 1 / np.arange(1, shape[1] + 1) ** 0.5 * random.random((shape[0], 1))
    chosen[shape[0] // 3], chosen[:2], chosen[-5:] = True, False, False
    rows, columns = np.nonzero(chosen)
    return scipy.sparse.csr_array((numbers(len(rows), dtype, seed), (rows, columns)), shape)


def numbers(shape, dtype=np.float32, seed=0):
    real, imaginary = np.random.default_rng([seed, 1]).integers(-3, 4, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def stored_entries(tensor):
    """Each index and value in storage order, by the definition of the levels."""
    values, arrays, count, counts = sk.sparse.unpack(tensor)
    used = iter([np.asarray(array)[:length].tolist() for array, length in zip(arrays, counts, strict=True)])
    format, nodes = tensor.format, [(0, (0,) * tensor.ndim)]
    for at, (kind, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        block = format.blocks[axis]
        step, size = (1, block) if axis in format.order[:at] else (block, tensor.shape[axis] // block)
        positions, coordinates = next(used) if kind == C else None, None if kind == D else next(used)
        children = []
        for parent, index in nodes:
            if kind == D:
                found = [(parent * size + digit, digit) for digit in range(size)]
            else:
                found = [
                    (p, coordinates[p]) for p in (range(*positions[parent : parent + 2]) if kind == C else [parent])
                ]
            children += [(p, (*index[:axis], index[axis] + digit * step, *index[axis + 1 :])) for p, digit in found]
        nodes = children
    assert [position for position, _ in nodes] == list(range(count))
    return [(index, value) for (_, index), value in zip(nodes, np.asarray(values)[:count], strict=True)]


def assert_holds(tensor, dense):
    """The tensor has each place at most once, and those values."""
    entries, found = stored_entries(tensor), np.zeros(tensor.shape, tensor.dtype)
    assert len(dict(entries)) == len(entries)
    for index, value in entries:
        found[index] = value
    assert_same(found, dense)


def assert_same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
