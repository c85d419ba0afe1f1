"""Lengths that vary: under jit, in slices, and in programs."""

import functools
import gc
import json
import pickle
import weakref

import numpy as np
import pytest

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.jit.jit import Jit
from spvkit.api.programs.saved.folder import digest_of
from spvkit.compiler.tensor.plan import with_examples
from spvkit.ir.types import tensor_type

pytestmark = pytest.mark.device

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((8, 12), np.float32)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def assert_close(found, expected):
    for one, other in zip(sk.tree.leaves(found), sk.tree.leaves(expected), strict=True):
        assert np.shape(one) == np.shape(other)
        np.testing.assert_allclose(np.asarray(one), other, rtol=1e-4, atol=1e-4)


@pytest.fixture
def traces(monkeypatch):
    """Has an item for each time that a user's function is compiled."""
    found, entry = [], Jit._entry
    monkeypatch.setattr(
        Jit, "_entry", lambda self, *rest, **more: found.extend([1] * self._watches) or entry(self, *rest, **more)
    )
    return found


FUNCTIONS = {
    "elementwise": lambda xp, x, y: xp.tanh(x) * x.shape[0] + x.size**0.5,
    "reductions": lambda xp, x, y: (x.sum(0), x.sum(1), (x - y.sum()).sum()),
    "scan": lambda xp, x, y: xp.cumsum(x, 0),
    "views": lambda xp, x, y: (x[1:], x[::-2] + 1, x.T[:, -3:], x.reshape(len(x) * 2, 4)[::3] * 2),
    "joins": lambda xp, x, y: (xp.concatenate([x, y, x]), xp.pad(x, 1)),
    "products": lambda xp, x, y: (x @ WEIGHTS, x @ y.T, y.T @ y),
    "positions": lambda xp, x, y: xp.arange(len(x))[:, None] + len(y) >= xp.arange(2, 2 + y.shape[0]),
    "branches": lambda xp, x, y: x + y if x.shape == y.shape else x * 2 if len(x) % 2 else y[: len(x)],
    "values": lambda xp, x, y: (
        x * sum(range(len(x))),
        x.shape,
        {3: 1.0, 7: 2.0}.get(len(y), 0.0),
        type(len(x)) is int,
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_length_gives_numpys_answer(name):
    function = FUNCTIONS[name]
    jitted = sk.jit(lambda x, y: function(sk, x, y))
    pairs = [(12, 12), (20, 20), (16, 16), (13, 13), (13, 21), (21, 13), (0, 3), (1, 1), (3, 7), (7, 3), (12, 8)]
    for n, m in [*pairs, *np.random.default_rng(1).integers(9, 65, (8, 2))]:
        x, y = normal(n, 8), normal(m, 8)
        assert_close(jitted(sk.asarray(x), y), function(np, x, y))


@pytest.mark.parametrize("schedule", ["software", "gpu"])
def test_a_block_is_compiled_once_for_a_class_of_lengths(schedule, traces):
    packed = sk.QuantizedArray.quantize(sk.asarray(normal(16, 32)), "q8_0")
    weights = np.asarray(packed.dequantize())

    @sk.jit(schedule=schedule)
    def block(x):
        h = sk.nn.linear(sk.nn.rms_norm(x, eps=1e-5), packed).reshape(len(x), 2, 8).swapaxes(0, 1) / 8
        return sk.nn.attention(h, h, h, is_causal=True)

    for n in 10, 11, 9, 16, 32, 33, 64:
        x = normal(n, 32)
        h = (x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) @ weights.T).reshape(n, 2, 8).swapaxes(0, 1) / 8
        assert_close(block(x), softmax(np.where(np.tri(n, dtype=bool), h @ h.mT / 8**0.5, -np.inf)) @ h)
    assert len(traces) == 2


@pytest.mark.parametrize("form", [int, np.int32, lambda n: sk.asarray(n, sk.int32)])
def test_a_cache_is_written_and_read_at_run_time_bounds(form, traces):
    @sk.jit
    def step(cache, position, k):
        cache[:, position : position + k.shape[1]] = k
        seen = cache[:, : position + k.shape[1]]
        return sk.nn.attention(k, seen, seen)

    cache, expected = sk.zeros((2, 40, 8)), np.zeros((2, 40, 8), np.float32)
    for position in range(1, 40):
        expected[:, position : position + 1] = k = normal(2, 1, 8)
        seen = expected[:, : position + 1]
        assert_close(step(cache, form(position), k), softmax(k @ seen.mT / 8**0.5) @ seen)
    assert_close(cache, expected)
    assert len(traces) == 1
    with pytest.raises(ValueError, match=r"\(2, 2, 8\) cannot be broadcast to \(2, 1, 8\)"):
        step(cache, form(39), normal(2, 2, 8))


def test_a_program_takes_a_bound_as_an_array(tmp_path):
    def step(cache, position, k):
        cache[position : position + len(k)] = k
        return cache[: position + len(k)] * 2

    specs = sk.ArraySpec(8, sk.float32), sk.ArraySpec((), sk.int64), sk.ArraySpec("tokens", sk.float32)
    (compiled := sk.jit(step).compile(*specs)).save(tmp_path)
    for program in compiled, sk.load(tmp_path), sk.load(tmp_path, recompile=False):
        cache, expected = sk.zeros(8), np.zeros(8, np.float32)
        for position, k in (np.array(0), normal(0)), (np.array(0), normal(3)), (sk.asarray(np.array(3)), normal(2)):
            assert_close((program(cache, position, k), cache), (step(expected, int(position), k), expected))
        with pytest.raises(ValueError, match="but this call has position = 7, tokens = 2"):
            program(cache, np.array(7), normal(2))
    with pytest.raises(sk.CompileError, match="must be an argument of rank 0"):
        sk.jit(lambda x: x[: sk.argmax(x)]).compile(specs[0])


def test_named_lengths_may_follow_from_each_other():
    specs = [sk.ArraySpec(name, sk.float32) for name in ("total", "past", "new", "same")]
    program = sk.jit(lambda a, b, c, d: sk.concat([b, c * d]) + a).compile(*specs)
    a, b, c = normal(5), normal(2), normal(3)
    assert_close(program(a, b, c, c), np.concatenate([b, c * c]) + a)
    with pytest.raises(ValueError, match=r"needs total == new \+ past, but this call has total = 3"):
        program(c, b, c, c)


def test_a_slice_costs_what_it_covers():
    cache, n = sk.ArraySpec((4000, 16), sk.float32), 20
    (step,) = with_examples(sk.jit(lambda x, n: x[:n].sum(1)).compile(cache, n)._compiled.plan).steps
    assert step.operations == n * 16


def test_bounds_follow_pythons_rules():
    part, x = sk.jit(lambda x, a, b: (x[a:b] + 0, x[b:a:-2] + 0)), np.arange(6, dtype=np.float32)
    for a, b in np.random.default_rng(0).integers(-8, 9, (25, 2)).tolist():
        assert_close(part(x, a, b), (x[a:b], x[b:a:-2]))
    with pytest.raises(sk.CompileError, match="must be an argument"):
        sk.jit(lambda x: x[: sk.argmax(x)])(x)
    with pytest.raises(sk.Error):
        part(x, 1.5, 2)


def test_state_gets_plain_numbers_and_an_error_names_them():
    class Log:
        total, shapes = 0, ()

    @sk.jit
    def note(log, x, y):
        log.total, log.shapes = log.total + len(x), (x.shape,)
        return x + y

    log = Log()
    for n in 10, 11, 13, 14:
        note(log, normal(n), normal(n))
        assert (log.shapes, type(log.shapes[0][0])) == (((n,),), int)
    with pytest.raises(ValueError, match=r"\(15,\) and \(17,\)"):
        note(log, normal(15), normal(17))
    assert (log.total, type(log.total)) == (63, int)


def test_state_may_grow_and_keeps_its_identities(traces):
    class Cache:
        def __init__(self, xp):
            self.layers = [(xp.zeros((9, 2), "float32"),)]
            self.same = self.before = self.view = self.layers[0][0]

    def append(xp, cache, row):
        ((old,),) = cache.layers
        old[0] += 1
        is_same, cache.before = cache.same is old, old
        cache.layers[0] = (new := xp.concatenate([old, row]),)
        cache.same = new if is_same else old
        return new.sum(0) / len(new), is_same, cache.view.sum() if row.shape[0] > 1 else 0

    jitted, ours, theirs = sk.jit(lambda *given: append(sk, *given)), Cache(sk), Cache(np)
    for call in range(16):
        row, old = normal(1 + (call > 13), 2), ours.layers[0][0]
        for cache in ours, theirs:
            if call == 12:
                assert len(traces) == 3
                cache.same = cache.same.copy()
            cache.view = cache.layers[0][0][:1]
        assert_close(jitted(ours, row), append(np, theirs, row))
        assert_close((ours.layers, ours.before), (theirs.layers, theirs.before))
        assert ours.before is old


def test_kernels_loops_and_derivatives_take_lengths(traces):
    @sk.kernel
    def shift(x: sl.Buffer[sk.float32], out: sl.Buffer[sk.float32], by: int):
        out[sl.global_id(0)] = x[(sl.global_id(0) + 1) % len(x)] + by

    @sk.jit
    def run(x):
        shift(x, out := sk.empty_like(x), len(x), threads=len(x))
        return out, sk.scan(lambda c, y: (c + y, c), 0.0, x)[0], sk.grad(lambda x: (x[1:] ** 2).sum())(x)

    for n in 10, 11, 64, 23:
        x = normal(n)
        assert_close(run(sk.asarray(x)), (np.roll(x, -1) + n, x.sum(), 2 * x * (np.arange(n) > 0)))
    assert len(traces) == 2


def test_large_work_that_keeps_its_lengths_gets_them_compiled_in(traces, monkeypatch):
    monkeypatch.setattr("spvkit.api.jit.jit._LEAST_TO_SPECIALIZE", 100)
    double = sk.jit(lambda x: x * 2)
    for n in 100, 101, *[103, 107] * 40, 105:
        assert double(sk.ones(n)).tolist() == [2] * n
    assert len(traces) == 4


def test_a_function_that_needs_its_lengths_soon_shares_its_kernels(traces, monkeypatch):
    monkeypatch.setattr("spvkit.api.jit.jit._LEAST_TO_SPECIALIZE", 10)
    scaled = sk.jit(lambda x: x * sum(range(len(x))))
    for n in *range(10, 20), *[17] * 15:
        assert scaled(sk.ones(n)).tolist() == [n * (n - 1) // 2] * n
    entries = {id(entry): entry for entries in scaled._compiled.values() for entry in entries}.values()
    assert (len(traces), len({entry.compiled.codes[0] for entry in entries})) == (10, 5)
    scaled(sk.ones(17))
    assert len(traces) == 11


def test_no_cache_keeps_the_arrays_of_a_call():
    function, kept = sk.jit(lambda x, n: sk.nn.softmax(x.T[:, :n])), []
    for length in 10, 11:
        function(x := sk.ones((length, 3)), 5)
        function.compile(x, 5)
        kept.append(weakref.ref(x.storage))
    del x
    gc.collect()
    assert [storage() for storage in kept] == [None, None]


@pytest.mark.filterwarnings("error")
def test_a_type_that_dies_during_a_trace_fixes_no_length():
    def function(x):
        y = x * 2
        tensor_type(sk.float32, (12345,))
        return y

    assert sk.jit(function).compile(sk.ArraySpec("n", sk.float32))(sk.ones(3)).tolist() == [2] * 3


def test_a_memoized_helper_keeps_plain_lengths():
    table = functools.cache(lambda n: (sk.arange(n), sk.empty(n).shape))
    shifted = sk.jit(lambda x: x + table(len(x))[0])
    for n in 10, 11, 13:
        assert shifted(sk.ones(n)).tolist() == list(range(1, n + 1))
        assert type(table(n)[1][0]) is int


def layer(x, mask):
    return sk.nn.softmax(x @ WEIGHTS + mask[:, None]).sum(1), x[:, :3] * x.shape[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    specs = sk.ArraySpec(("batch", "tokens", 8), sk.float32), sk.ArraySpec("tokens", sk.float32)
    sk.jit(layer).compile(*specs, target="vulkan1.1").save(path := tmp_path_factory.mktemp("lengths") / "layer")
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("recompile", [False, True])
def test_one_saved_program_serves_all_lengths(folder, recompile):
    program = pickle.loads(pickle.dumps(sk.load(folder, recompile=recompile)))
    for batch, tokens in (1, 1), (2, 5), (3, 3), (0, 4), (1, 5000):
        x, mask = normal(batch, tokens, 8), normal(tokens)
        found = program(x, mask)
        np.testing.assert_allclose(found[0], softmax(x @ WEIGHTS + mask[:, None]).sum(1), rtol=1e-3)
        assert_close(found[1], x[:, :3] * tokens)
    with pytest.raises(ValueError, match="tokens is 5 in the argument x, but 4 in mask"):
        program(normal(1, 5, 8), normal(4))


@pytest.mark.parametrize("recompile", [False, True])
def test_a_forged_formula_cannot_put_a_result_outside_its_buffer(folder, tmp_path, recompile):
    sk.load(folder, recompile=False).save(tmp_path / "forged")
    manifest = json.loads((path := tmp_path / "forged" / "manifest.json").read_text())
    manifest["results"][0]["shape"][0]["number"] = len(manifest["arguments"]) + 1
    path.write_text(json.dumps(manifest | {"digest": digest_of(manifest)}))
    with pytest.raises(sk.InvalidModuleError, match="a result outside its buffer"):
        sk.load(path, recompile=recompile)(normal(2, 50, 8), normal(50))


def test_a_program_that_needs_a_multiple_is_saved_with_its_graph(tmp_path):
    sk.jit(lambda x: x.reshape(-1, 2).sum(1)).compile(sk.ArraySpec(("n",), sk.float32)).save(tmp_path / "pairs")
    program = sk.load(tmp_path / "pairs")
    assert program._saved_graph
    assert [program(sk.arange(float(n))).tolist() for n in (2, 6)] == [[1], [1, 5, 9]]
    with pytest.raises(ValueError, match="n = 5"):
        program(sk.ones(5))


@pytest.mark.parametrize("function", [lambda x: x.mean((0, 1)), lambda x: x.T.max(), lambda x: (x @ x.mT).sum()])
def test_a_reduction_of_several_named_axes_takes_the_length_1(function):
    program = sk.jit(function).compile(sk.ArraySpec(("batch", "tokens", 4), sk.float32))
    for shape in (1, 1, 4), (3, 1, 4), (1, 3, 4), (2, 5, 4):
        assert_close(program(x := normal(*shape)), function(x))


def test_a_broken_condition_shows_the_bound_that_broke_it():
    program = sk.jit(lambda x, at, other: x[at : at + 2] + sk.ones(2) * other).compile(sk.ones(8), 1, 1)
    with pytest.raises(ValueError, match=r"needs at <= 6, but this call has at = 7\n"):
        program(sk.ones(8), 7, 1)


def test_a_program_says_what_it_cannot_leave_open():
    spec = sk.ArraySpec(("rows", 8), sk.float32)
    assert "tensor<float32, 8, $rows>" in str(sk.jit(lambda x: x.T + 1).lower(spec))
    with pytest.raises(sk.CompileError, match="needs the value of rows") as caught:
        sk.jit(lambda x: sum(x[at] for at in range(len(x)))).compile(spec)
    assert caught.value.location.file == __file__
    program = sk.jit(lambda x: x + sk.asarray(WEIGHTS).T[: len(x)]).compile(spec)
    assert_close(program(x := normal(12, 8)), x + WEIGHTS.T)
    with pytest.raises(ValueError, match="needs rows <= 12, but this call has rows = 13"):
        program(normal(13, 8))
    with pytest.raises(TypeError, match="runs on arrays"):
        sk.jit(lambda x: x)(spec)
    with pytest.raises(ValueError, match="ASCII letters"):
        sk.ArraySpec(("two words",), sk.float32)


@pytest.mark.parametrize("module", ["weakref_tools", "spvkit_demo"])
def test_a_users_module_may_be_named_like_ours(module):
    function = eval("lambda x: x * (x.shape[0] == 5) + len(f'{x.shape[0]}')", {"__name__": module})
    jitted = sk.jit(function)
    for length in 3, 4, 5, 6, 12:
        x = np.ones(length, np.float32)
        np.testing.assert_array_equal(jitted(sk.asarray(x)), function(x))
