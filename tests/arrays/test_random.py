"""Random numbers: Philox's published vectors, a model in plain Python, and the moments of each distribution."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.random.streams import philox

pytestmark = pytest.mark.device

# The known answers that come with the Random123 library: counter, key, result.
KNOWN = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@sk.kernel(workgroup_size=1)
def encrypt(words, key):
    made = philox((words[0], words[1], words[2], words[3]), (key[0], key[1]))
    for lane in sl.static_range(4):
        words[lane] = made[lane]


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN)
def test_philox_gives_the_published_vectors(counter, key, expected):
    words = np.array(counter, np.uint32)
    encrypt(words, np.array(key, np.uint32), threads=1)
    assert words.tolist() == expected


def model(seed, draw, count):
    words = []
    for block in range(-(-count // 4)):
        a, b, c, d = block, 0, draw % 2**32, draw >> 32
        for turn in range(10):
            low, high = (seed + turn * 0x9E3779B9) % 2**32, ((seed >> 32) + turn * 0xBB67AE85) % 2**32
            (p, q), (r, s) = divmod(c * 0xCD9E8D57, 2**32), divmod(a * 0xD2511F53, 2**32)
            a, b, c, d = p ^ b ^ low, q, r ^ d ^ high, s
        words += a, b, c, d
    return words[:count]


def test_every_driver_gives_the_numbers_of_the_model():
    seed = 2**63 + 12345
    rng = sk.random.default_rng(seed)
    assert rng.bits(7).tolist() == model(seed, 0, 7)
    assert rng.random(5).tolist() == [(word >> 8) / 2**24 for word in model(seed, 1, 5)]
    pairs = np.reshape(model(seed, 2, 10), (5, 2)).tolist()
    assert rng.integers(-3, 1000, 5, "int32").tolist() == [((a + (b << 32)) * 1003 >> 64) - 3 for a, b in pairs]
    triples = np.reshape(model(seed, 3, 9), (3, 3)).tolist()
    assert rng.integers(2**64, size=3, dtype="uint64").tolist() == [b + (c << 32) for _, b, c in triples]
    u, v = (np.reshape(model(seed, 4, 200), (100, 2)).T >> 8) / 2**24
    np.testing.assert_allclose(rng.normal(size=100), np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v), atol=3e-6)


def test_the_count_of_draws_carries_into_its_high_word():
    rng = sk.random.default_rng(1)
    rng.state[2] = 2**32 - 1
    assert [rng.bits(2).tolist() for _ in range(2)] == [model(1, 2**32 - 1, 2), model(1, 2**32, 2)]


def test_jit_advances_a_generator_as_eager_code_does():
    def two(rng):
        return sk.stack([rng.random(3), rng.random(3)])

    eager, captured, passed = (sk.random.default_rng(7) for _ in range(3))
    expected = [two(eager).tolist() for _ in range(2)]
    capturing, taking = sk.jit(lambda: two(captured)), sk.jit(two)
    assert [capturing().tolist() for _ in range(2)] == expected == [taking(passed).tolist() for _ in range(2)]
    assert pickle.loads(pickle.dumps(eager)).bits().item() == passed.bits().item()
    for seeding in sk.jit(lambda seed: two(sk.random.default_rng(seed))), sk.jit(lambda _: two(sk.random.Generator(7))):
        assert [seeding(7).tolist() for _ in range(2)] == [expected[0]] * 2


def test_seeding_the_shared_generator_reaches_jitted_functions():
    noise = sk.jit(lambda: sk.random.rand(3))
    noise()
    sk.random.seed(7)
    assert noise().tolist() == sk.random.default_rng(7).random(3).tolist() != noise().tolist()


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda rng, n: rng.uniform(2, 5, n), 3.5, 3 / 12**0.5),
        (lambda rng, n: rng.random(n, "float64"), 0.5, 1 / 12**0.5),
        (lambda rng, n: rng.normal([1.0], 3, n), 1, 3),
        (lambda rng, n: rng.exponential(2, n), 2, 2),
        (lambda rng, n: rng.integers(1, 6, n, endpoint=True), 3.5, (35 / 12) ** 0.5),
        (lambda rng, n: rng.choice([5, 0, 1, 9], n, p=[0, 0.75, 0.25, 0]), 0.25, (3 / 16) ** 0.5),
    ],
)
def test_a_distribution_has_its_moments(draw, mean, deviation):
    values = np.asarray(draw(sk.random.default_rng(0), 40_000), float)
    np.testing.assert_allclose([values.mean(), values.std()], [mean, deviation], atol=0.03 * deviation)


def test_a_narrow_uniform_never_rounds_up_to_one():
    assert np.asarray(sk.random.default_rng(0).random(4000, sk.bfloat16), float).max() == 1 - 2**-8


def test_permutations_keep_every_element():
    rng = sk.random.default_rng(0)
    rows = sk.arange(100).reshape(50, 2)
    rng.shuffle(rows)
    assert sorted(rows.tolist()) == np.arange(100).reshape(50, 2).tolist() != rows.tolist()
    assert sorted(rng.choice(4, 2, replace=False, p=[0, 1, 0, 3]).tolist()) == [1, 3]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda rng: sk.random.default_rng(-1),
        lambda rng: sk.random.default_rng(1.5),
        lambda rng: sk.jit(lambda: sk.random.default_rng().random())(),
        lambda rng: rng.integers(3, 3),
        lambda rng: rng.integers(300, dtype="uint8"),
        lambda rng: rng.normal(scale=-1),
        lambda rng: rng.normal([1, 2], size=3),
        lambda rng: rng.random(dtype="int32"),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice(2, p=[1, -1]),
    ],
)
def test_a_mistake_names_the_callers_line(mistake):
    with pytest.raises(sk.Error, match=r"test_random\.py:\d+"):
        mistake(sk.random.default_rng(0))


@pytest.mark.parametrize("wrap", [lambda function: function, sk.jit], ids=["at once", "jit"])
def test_threads_that_share_a_generator_get_distinct_draws(wrap):
    rng, interval = sk.random.default_rng(0), sys.getswitchinterval()
    draw = wrap(lambda: rng.bits(4))
    draw()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            draws = list(pool.map(lambda _: draw(), range(400)))
    finally:
        sys.setswitchinterval(interval)
    assert len({x.tobytes() for x in draws}) == 400


def test_a_uniform_range_may_be_wider_than_the_greatest_float():
    drawn = np.asarray(sk.random.default_rng(0).uniform(-3e38, 3e38, 1000)) / 3e38
    assert -1 <= drawn.min() < -0.9 and 0.9 < drawn.max() <= 1
