import numpy as np
import pytest
from scipy import stats

import spvkit as sk
from spvkit import lang as sl

pytestmark = pytest.mark.device


def reference(seed, stream):
    """pcg4d, then sfc32, in Python's integers."""
    mask = 2**32 - 1
    s = [(word & mask) * 1664525 + 1013904223 & mask for word in (stream, seed, stream >> 32, seed >> 32)]
    for shift in (16, 32):
        for at, (a, b) in enumerate([(1, 3), (2, 0), (0, 1), (1, 2)]):
            s[at] = s[at] + s[a] * s[b] & mask
        s = [word ^ word >> shift for word in s]
    a, b, c, count = s
    while True:
        yield (word := a + b + count & mask)
        a, b, c, count = b ^ b >> 9, 9 * c & mask, (c << 21 | c >> 11) + word & mask, count + 1


@sl.func
def walk(draw, n):
    """Every kind of control flow must carry the state."""
    total = 0
    for step in range(n):
        if draw() % 3 == 0:
            continue
        while draw() % 2:
            total += 1
            if step == 2 and draw() % 4 == 0:
                break
        total += 16 * (draw() % 2 == 0 or draw() % 2 == 0)
        if draw() % 8 == 0:
            return -total
    return total


@pytest.mark.parametrize("seed", [7, -3, 2**40 + 1])
def test_draws_follow_the_control_flow(seed):
    @sk.kernel(workgroup_size=32)
    def run(seed, out):
        i = sl.global_id(0)
        rng = sl.rng(seed, i)
        out[i, 0] = walk(lambda: rng.bits(), 5)
        out[i, 1] = rng.bits() >> 1

    streams = [reference(seed, i) for i in range(32)]
    expected = [[walk(stream.__next__, 5), next(stream) >> 1] for stream in streams]
    run(seed, out := np.zeros((32, 2), np.int32), groups=1)
    assert out.tolist() == run.check(seed, np.zeros_like(out), groups=1)["out"].tolist() == expected


def test_distributions():
    @sk.kernel
    def run(out):
        i = sl.global_id(0)
        rng = sl.rng(1, i)
        box, bell = rng.uniform(sl.vec2(-1, 2), 3), rng.normal(5, scale=2, size=2)
        for row, value in enumerate((*rng.random(2), *box, *bell, rng.integers(-2, 5), rng.integers(2**32 - 1))):
            out[row, i] = value

    run(out := np.zeros((8, 20_000), np.float32), threads=20_000)
    laws = [stats.uniform()] * 2 + [stats.uniform(-1, 4), stats.uniform(2, 1)] + [stats.norm(5, 2)] * 2
    laws.append(stats.uniform(0, 2**32))
    assert min(stats.kstest(row, law.cdf).pvalue for row, law in zip(out[[*range(6), 7]], laws, strict=True)) > 0.001
    values, counts = np.unique(out[6], return_counts=True)
    assert values.tolist() == [*range(-2, 5)] and stats.chisquare(counts).pvalue > 0.001
    with_neighbours = np.concatenate([out, np.roll(out, 1, axis=1)])
    assert abs(np.corrcoef(with_neighbours) - np.eye(16)).max() < 0.03


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: sl.rng(0.5), "a seed and a stream are integers"),
        (lambda: sl.rng(0).gauss(), "has no method gauss; it has bits, random"),
        (lambda: sl.rng(0).uniform(top=1), r"uniform\(\) takes low, high, size"),
        (lambda: sl.rng(0).integers(3, 3), "needs low < high"),
        (lambda: sl.rng(0).integers(2**40), "at most 32 bits"),
    ],
)
def test_misuse(draw, message):
    @sk.kernel
    def run(function, out):
        out[0] = function()

    with pytest.raises(sk.CompileError, match=message):
        run(draw, np.zeros(1, np.float32), threads=1)
