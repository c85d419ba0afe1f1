"""What a kernel reads from Python while it is compiled: it is guarded, or refused if no guard could check it."""

import collections
import dataclasses
import datetime
import functools
import itertools
import os
import random
import secrets
import time
import uuid
from types import SimpleNamespace

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.lang.kernel import KernelSource

pytestmark = pytest.mark.device


def kernel_of(read):
    @sk.kernel
    def fill(out):
        out[0] = read()

    return fill


def launched(kernel, *arguments):
    out = sk.zeros(1)
    kernel(out, *arguments, threads=1)
    return out[0]


class Noisy:
    @property
    def noise(self):
        return random.gauss(0, 1)


RNG, OLD_RNG, PYTHON_RNG = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
COUNTER, STACK, NOISY = itertools.count(), [1.0] * 99, Noisy()
QUEUE = collections.deque(STACK)
IMPURE = [
    lambda: random.random(),
    lambda: random.choice([1, 2]),
    lambda: PYTHON_RNG.uniform(0, 1),
    lambda: np.random.rand(),
    lambda: np.random.default_rng().random(),
    lambda: RNG.normal(size=3)[0],
    lambda: OLD_RNG.rand(),
    lambda: secrets.randbelow(9),
    lambda: uuid.uuid4().int % 9,
    lambda: os.urandom(1)[0],
    lambda: time.time() % 9,
    lambda: time.perf_counter(),
    lambda: datetime.datetime.now().second,
    lambda: datetime.date.today().day,
    lambda: next(COUNTER),
    lambda: STACK.pop(),
    lambda: NOISY.noise,
    lambda: QUEUE.pop(),
    lambda: sk.random.default_rng().random(),
    lambda: functools.partial(random.uniform, 0, 1)(),
    lambda: sum(map(random.randrange, (5, 6))),
]


@pytest.mark.parametrize("wrap", [sl.func, lambda plain: plain])
@pytest.mark.parametrize("read", IMPURE)
def test_an_impure_call_is_refused(read, wrap):
    for _ in range(2):
        with pytest.raises(sk.CompileError, match=r"test_outside\.py:\d+"):
            launched(kernel_of(wrap(read)))


def test_a_cache_that_is_cleared_is_noticed():
    values = [1]
    first = functools.cache(lambda: values[0])
    kernel = kernel_of(first)
    assert launched(kernel) == 1
    values[0] = 2
    first.cache_clear()
    assert launched(kernel) == 2


def test_the_elements_of_a_device_array_are_not_frozen():
    table = sk.ones(3)
    with pytest.raises(sk.CompileError):
        launched(kernel_of(lambda: float(table[0])))


@functools.cache
def weights(count):
    return [1 / count] * count


@pytest.mark.parametrize("wrap", [sl.func, lambda plain: plain])
@pytest.mark.parametrize(
    "read",
    [
        lambda: np.random.default_rng(3).random(),
        lambda: random.Random(3).random(),
        lambda: weights(4)[1],
        lambda: np.linspace(0, 1, 5).sum(),
        lambda: next(iter((4, 5))),
        lambda: datetime.timedelta(minutes=2).total_seconds(),
    ],
)
def test_a_pure_call_runs(read, wrap):
    assert launched(kernel_of(wrap(read))) == np.float32(read())


@dataclasses.dataclass(eq=False, slots=True)
class Slotted:
    value: float = 1.0


class Settings:
    shared = 1.0

    def __init__(self):
        self.value, self.list, self.dict, self.array = 1.0, [[1.0]], {"a": 1.0}, np.ones(3)
        self.inner, self.slotted = SimpleNamespace(value=1.0), [Slotted()]

    @property
    def derived(self):
        return self.inner.value

    def method(self):
        return self.dict["a"]

    def __getitem__(self, key):
        return self.value

    def __call__(self):
        return self.value

    def __rmul__(self, other):
        return other * self.value

    def __iter__(self):
        yield self.value


def plain_helper(settings):
    return settings.inner.value


CHANGES = [
    (lambda s: s.value, "s.value = 2.0"),
    (lambda s: s.shared, "s.shared = 2.0"),
    (lambda s: s.shared, "type(s).shared = 2.0"),
    (lambda s: s.list[0][0], "s.list[0][0] = 2.0"),
    (lambda s: len(s.list), "s.list.append(0)"),
    (lambda s: s.dict.get("b", 1.0), "s.dict['b'] = 2.0"),
    (lambda s: s.array[1], "s.array[1] = 2"),
    (lambda s: s.array[1:].max(), "s.array[2] = 2"),
    (lambda s: s.slotted[0].value, "s.slotted[0].value = 2.0"),
    (lambda s: s.derived, "s.inner.value = 2.0"),
    (lambda s: s.method(), "s.dict['a'] = 2.0"),
    (lambda s: s.method(), "type(s).method = lambda self: 2.0"),
    (lambda s: s[0], "s.value = 2.0"),
    (lambda s: s(), "s.value = 2.0"),
    (lambda s: 1 * s, "s.value = 2.0"),
    (lambda s: max(v for v in s), "s.value = 2.0"),
    (lambda s: plain_helper(s), "s.inner = SimpleNamespace(value=2.0)"),
    (lambda s: getattr(s, "missing", 1.0), "s.missing = 2.0"),
    (lambda s: 2.0 if hasattr(s, "missing") else 1.0, "s.missing = 0"),
    (lambda s: float(os.environ.get("TEST_FACTOR", "1")), "monkeypatch.setenv('TEST_FACTOR', '2')"),
]


@pytest.mark.parametrize("way", ["closure", "plain function", "constant", "jit"])
@pytest.mark.parametrize(("read", "change"), CHANGES)
def test_a_change_is_noticed_and_nothing_else_builds_again(read, change, way, monkeypatch):
    s, builds, build = type("Own", (Settings,), {})(), [], KernelSource.build
    helper = read if way == "plain function" else sl.func(read)

    @sk.kernel
    def closed(out):
        out[0] = helper(s)

    @sk.kernel
    def given(out, settings: sl.Const):
        out[0] = helper(settings)

    run = functools.partial(launched, given, s) if way == "constant" else functools.partial(launched, closed)
    run = sk.jit(run) if way == "jit" else run
    assert run() == 1
    monkeypatch.setattr(KernelSource, "build", lambda *arguments: builds.append(0) or build(*arguments))
    assert (run(), builds) == (1, [])
    exec(change, {"s": s, "monkeypatch": monkeypatch, "SimpleNamespace": SimpleNamespace})
    assert run() == 2


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: random.Random(0), random.Random.random),
        (lambda: np.random.default_rng(0), np.random.Generator.random),
        (lambda: iter((1.0, 2.0)), next),
        (lambda: [1.0, 2.0], list.pop),
        (lambda: {1.0, 2.0}, set.pop),
    ],
)
def test_a_change_in_python_cannot_follow_a_loop_on_the_device(make, change):
    def fill(out, span: sl.Const):
        made = make()
        for i in span(2):
            out[i] = change(made)

    out, made = np.zeros(2, np.float32), make()
    sk.kernel(fill)(out, sl.static_range, threads=1)
    np.testing.assert_array_equal(out, np.float32([change(made), change(made)]))
    with pytest.raises(sk.CompileError, match="once, when the kernel is compiled"):
        sk.kernel(fill)(out, range, threads=1)
