"""A launch leaves out its assertions only if none can fail."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.compiler.proofs import Proof

INDICES = [
    (lambda i, a, b: i + a, True),
    (lambda i, a, b: a - i, True),
    (lambda i, a, b: i * a + b, True),
    (lambda i, a, b: (i + a) // 3, True),
    (lambda i, a, b: i % (abs(a) + 1) + b, True),
    (lambda i, a, b: min(i + a, b), True),
    (lambda i, a, b: i - a if i >= a else b, False),
    (lambda i, a, b: (i + a) >> 1 if i != b else -b, False),
    (lambda i, a, b: i * (a << 29) + b, False),
    (lambda i, a, b: (i + a) & b, False),
]


@sk.kernel(workgroup_size=8)
def read(index: sl.Const, x, out, a: int, b: int):
    i = sl.global_id(0)
    out[i] = x[index(i, a, b)]


@pytest.mark.parametrize(("index", "is_often_proved"), INDICES)
def test_a_proof_holds_only_if_every_index_is_good(index, is_often_proved):
    x = np.zeros(1)
    kernel, random, proved = read.lower(index, x, x, 0, 0), np.random.default_rng(0), 0
    proof = Proof(kernel)
    for threads, length, a, b in random.integers((1, 0, -4, -4), (20, 40, 20, 20), (400, 4)).tolist():
        given = {"a": a, "b": b, "x.shape0": length, "out.shape0": threads}
        scalars = {value: given.get(value.name) for value in proof.parameters}
        if proof.holds((-(-threads // 8), 1, 1), (threads, 1, 1), scalars):
            assert all(0 <= index(i, a, b) % 2**32 < length for i in range(threads))
            proved += 1
    assert proved > 40 or not is_often_proved
