"""Shifts and divisions by constants are exact, where they become products and just past where they stop."""

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


@sk.kernel
def divide(out, limit: sl.Const, divisor: sl.Const):
    i = min(sl.global_id(0), limit - 1)
    out[0, i], out[1, i] = divmod(i, divisor)


@sk.kernel
def shift(x, out):
    i = sl.global_id(0)
    for bits in sl.static_range(32):
        out[0, bits, i], out[1, bits, i] = x[i] >> bits, x[i] << bits


@pytest.mark.parametrize("limit", [1 << 22, (1 << 22) + 99])
@pytest.mark.parametrize("divisor", [3, 7, 49, 1024, 3137, (1 << 21) + 1])
def test_every_dividend(limit, divisor):
    divide(out := np.zeros((2, limit), np.int32), limit, divisor, threads=limit)
    np.testing.assert_array_equal(out, np.divmod(np.arange(limit), divisor))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_every_shift(dtype):
    edges = [edge + step for edge in (1 << 23, 1 << 24, 1 << 31, (1 << 32) - 2, 1) for step in (-1, 0, 1)]
    x = np.r_[edges, np.random.default_rng(0).integers(0, 1 << 32, 1024 - len(edges))].astype(np.uint32).view(dtype)
    shift(x, out := np.zeros((2, 32, len(x)), dtype), threads=len(x))
    bits = np.arange(32, dtype=dtype)[:, None]
    np.testing.assert_array_equal(out, [x >> bits, x << bits])
