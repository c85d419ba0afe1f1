import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import Target


def test_independent_ops_share_their_code():
    def size(count):
        @sk.kernel
        def products(x: sl.Buffer[sk.float64]):
            for k, value in enumerate([x[2 * k] * x[2 * k + 1] for k in range(count)]):
                x[k] = value

        return len(bytes(products.compile(target="vulkan1.1")))

    assert size(4) < 2 * size(1)


def test_a_devices_own_multiply_adds_share_their_fallback(monkeypatch):
    monkeypatch.delenv("SPVKIT_EMULATE", raising=False)

    def size(count):
        @sk.kernel
        def tile(x: sl.Buffer[sk.float64]):
            for k, value in enumerate([sl.fma(x[0], x[1], x[k]) for k in range(count)]):
                x[k] = value

        return len(bytes(tile.compile(target=Target("doubles", features=("shaderFloat64",)))))

    assert size(32) < 6 * size(1)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(3))
def test_rolled_ops_keep_their_order_with_memory_and_branches(seed):
    random = np.random.default_rng(seed)
    steps = tuple((int(random.integers(4)), *map(int, random.integers(8, size=3))) for _ in range(14))

    @sl.func
    def compute(row):
        values = [row[k] for k in range(8)]
        for number, (kind, a, b, into) in enumerate(steps):
            x, y = values[a], values[b]
            values[into] = (x + y, x - y, x * y, x / y)[kind]
            if number % 4 == 3:
                row[a] = values[into]
                values[b] = row[into] if values[a] > 1.5 else row[a]
        for k, value in enumerate(values):
            row[k] = value

    @sk.kernel
    def kernel(x):
        compute(x[sl.global_id(0)])

    x = random.uniform(1, 2, (64, 8))
    expected = x.copy()
    with np.errstate(all="ignore"):
        for row in expected:
            compute(row)
    kernel(x, threads=len(x))
    np.testing.assert_array_equal(x, expected)
