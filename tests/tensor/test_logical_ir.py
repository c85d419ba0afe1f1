"""What tracing gives, its text, and its way back to strides."""

import subprocess
import sys

import numpy as np
import pytest
from tensor_checks import assert_matches, sample

import spvkit as sk
from spvkit.base.target import named_target
from spvkit.compiler.lower import attention
from spvkit.compiler.lower.lowering import lower
from spvkit.compiler.simplify import remove_dead_code
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, Value
from spvkit.ir.parser import parse_function
from spvkit.ir.types import tensor_type
from spvkit.tensor import views
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.primitives import UPDATE, VIEW

TARGET = named_target("vulkan1.1")


def spec(*shape, dtype=sk.float32):
    return sk.ArraySpec(shape, dtype)


def names(function):
    return [op.definition.name for op in function.body.walk()]


def evaluated(function, *arrays):
    """By each op's meaning in NumPy."""
    values = dict(zip(function.body.arguments, arrays, strict=True))
    for op in function.body.ops:
        operands = [np.array(v.number, v.dtype.dtype) if isinstance(v, Constant) else values[v] for v in op.operands]
        values[op.results[0]] = np.asarray(op.definition.numpy(*operands, **op.attributes))
        assert values[op.results[0]].shape == op.results[0].type.shape
    return [values[value] for value in function.body.yields]


def put(cache, position, k):
    cache[:, position] = k


def put_transposed(x, y):
    x.T[1:] = y


def sparse_product(values, starts, columns, x):
    return sk.sparse.pack(values, [starts, columns], (4, 4), "csr") @ x


MATRIX, INDEX = spec(4, 4), spec(dtype=sk.int32)
OPS = {
    "tensor.reshape": (lambda x: -x.reshape(2, 8), MATRIX),
    "tensor.permute": (lambda x: -x.T, MATRIX),
    "tensor.broadcast": (lambda x, y: x + y, MATRIX, spec(4)),
    "tensor.slice": (lambda x: -x[1:, ::2], MATRIX),
    "tensor.flip": (lambda x: -x[::-1], MATRIX),
    "tensor.pad": (lambda x: sk.pad(x, 1), MATRIX),
    "tensor.concat": (lambda x: sk.concat([x, x.T], 1), MATRIX),
    "tensor.update_slice": (put_transposed, MATRIX, spec(3, 4)),
    "tensor.dynamic_slice": (lambda x, i: -x[:, i], MATRIX, INDEX),
    "tensor.dynamic_update_slice": (put, MATRIX, INDEX, spec(4)),
    "tensor.matmul": (lambda x, w, b: sk.tanh(x @ w + b), spec(2, 3, 4), MATRIX, spec(4)),
    "while": (lambda x: sk.while_loop(lambda y: y.sum() < 9, lambda y: sk.nn.softmax(y.T) + y, x), MATRIX),
    "nn.conv": (lambda x, w: sk.nn.conv2d(x, w, padding=1), spec(1, 2, 5, 5), spec(3, 2, 3, 3)),
    "nn.conv_transpose": (lambda x, w: sk.nn.conv_transpose1d(x, w, stride=2), spec(1, 2, 5), spec(2, 3, 3)),
    "nn.attention": (lambda x: sk.nn.attention(x, x, x, x > 0, is_causal=True), MATRIX),
    "nn.softmax": (sk.nn.softmax, MATRIX),
    "nn.layer_norm": (sk.nn.layer_norm, MATRIX),
    "nn.rms_norm": (sk.nn.rms_norm, MATRIX),
    "linalg.solve": (sk.linalg.solve, MATRIX, spec(4)),
    "linalg.cholesky": (sk.linalg.cholesky, MATRIX),
    "linalg.qr": (sk.linalg.qr, MATRIX),
    "linalg.eigh": (sk.linalg.eigh, MATRIX),
    "linalg.svd": (sk.linalg.svdvals, MATRIX),
    "fft.transform": (sk.fft.rfft, MATRIX),
    "array.least": (lambda x: sk.topk(x, 2).indices, MATRIX),
    "array.searchsorted": (sk.searchsorted, spec(4), MATRIX),
    "sparse.segment_sums": (sparse_product, spec(6), spec(5, dtype=sk.int32), spec(6, dtype=sk.int32), spec(4)),
}


def traced(name):
    function, *specs = OPS[name]
    return sk.jit(function).lower(*specs)


@pytest.mark.parametrize("name", OPS)
def test_an_op_keeps_its_name_and_its_text_parses_back(name):
    function = traced(name)
    assert name in names(function)
    assert not {"tensor.view", "tensor.update", "tensor.launch", "tensor.contract"} & set(names(function))
    parsed = parse_function(str(function))
    assert str(parsed) == str(function)
    assert names(lower(parsed, TARGET, "gpu")) == names(lower(function, TARGET, "gpu"))


def test_a_padded_convolution_is_one_op():
    assert names(traced("nn.conv")) == ["nn.conv"]


def test_text_parses_in_a_process_that_has_traced_nothing():
    texts = [str(traced(name)) for name in OPS if not name.startswith("linalg.") or name == "linalg.solve"]
    code = "import sys; from spvkit.ir.parser import parse_function as p; [print(p(t), end='') for t in sys.argv[1:]]"
    assert subprocess.check_output([sys.executable, "-c", code, *texts], text=True) == "".join(texts)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("nn.conv", "groups = 1", "groups = 0"),
        ("nn.conv", "stride = (1, 1)", "stride = (1)"),
        ("nn.softmax", "axis = 1", "axis = 7"),
        ("nn.attention", "(%x: tensor<float32, 4, 4>", "(%x: tensor<float32, 4, 5>"),
        ("tensor.slice", "stop = (4, 3)", "stop = (5, 3)"),
        ("tensor.permute", "(1, 0)", "(1, 1)"),
        ("tensor.pad", "before = (1, 1)", "before = (1)"),
        ("tensor.concat", "axis = 1", "axis = 2"),
    ],
)
def test_an_op_that_does_not_fit_is_refused_at_its_line(name, old, new):
    text = str(traced(name))
    assert old in text
    with pytest.raises(sk.CompileError, match=r"<ir>:\d+"):
        parse_function(text.replace(old, new))


FFT = "axis = {}, from_half = false, is_inverse = false, length = {}, root_power = 0, to_half = false"
SEGMENTS = "digits = (), dtype = float32, indexed = (1), layer_stride = 1, layers = 1, tile = 1"
ATTENTION = "is_causal = false, score_type = float32, zeroes_masked_rows = true"


@pytest.mark.parametrize(
    ("name", "types", "attributes"),
    [
        ("linalg.cholesky", "float32,1,4,2", ""),
        ("linalg.det", "float32,1,4,2", ""),
        ("linalg.det", "int32,1,4,4", ""),
        ("linalg.solve", "float32,1,4,2 float32,1,4,1", ""),
        ("linalg.solve", "float32,1,4,4 float32,1,9,1", ""),
        ("linalg.eig", "float32,1,2,4", "wants_vectors = true"),
        ("linalg.eigh", "float32,1,0,0", "is_lower = true, wants_vectors = true"),
        ("linalg.qr", "float32,4,4", 'mode = "r"'),
        ("linalg.svd", "float32,0,4,4", "is_full = true, wants_vectors = true"),
        ("fft.transform", "float32,4", FFT.format(0, 0)),
        ("fft.transform", "float32,4", FFT.format(-1, 4)),
        ("fft.direct", "complex64,1,4,1 complex64,67", FFT.replace("length = {}, ", "").format(1)),
        ("array.least", "uint32,2,4", "count = 5"),
        ("array.segmented_scan", "int32,9 float32,4", 'combine = "add"'),
        ("sparse.ranks", "int32,4,1 int32,2,1", "count = 9, counts_ties = true"),
        ("sparse.segment_sums", "float32,9 int32,3 float32,4,1 int32,2", SEGMENTS),
        ("sparse.segment_sums", "float32,2 int32,3 float32,4 int32,2", SEGMENTS),
        ("nn.attention", "float32,1,1,4,2 float32,1,1,9,2 float32,1,1,4,2 float32", ATTENTION),
    ],
)
def test_a_composite_refuses_operands_that_its_unchecked_kernels_would_overrun(name, types, attributes):
    declared = ", ".join(f"%x{at}: tensor<{type}>" for at, type in enumerate(types.split()))
    operands = ", ".join(f"%x{at}" for at in range(len(types.split())))
    with pytest.raises(sk.CompileError, match=f"{name} (needs|has lengths|does not fit)"):
        parse_function(f"func f ({declared}) {{ {name}({operands}) [{attributes}] }}")


@pytest.mark.parametrize("name", [name for name in OPS if name.startswith("tensor.")])
@pytest.mark.parametrize("position", [-1, 2])
def test_lowering_keeps_the_meaning(name, position):
    _, *specs = OPS[name]
    arrays = [sample(s.shape, seed=at) if s.shape else np.int32(position) for at, s in enumerate(specs)]
    logical, lowered = (evaluated(f, *arrays) for f in (traced(name), lower(traced(name), TARGET, "plain")))
    for a, b in zip(logical, lowered, strict=True):
        np.testing.assert_allclose(a.ravel(), b.ravel(), 1e-5)


def random_view(random, x):
    for _ in range(random.integers(1, 5)):
        match random.integers(4):
            case 0:
                x = x.transpose(random.permutation(x.ndim))
            case 1:
                parts = (slice(random.integers(n) // 2, None, random.choice([1, 1, 2, -1])) for n in x.shape)
                x = x[*parts, ...]
            case 2 if x.ndim:
                x = x[..., random.integers(x.shape[-1]), None]
            case 3:
                first = random.choice([n for n in range(1, 7) if x.size % n == 0])
                x = y if np.shares_memory(y := x.reshape(first, -1), x) else x
    return x


def test_any_view_is_read_and_written_by_its_moves_and_lowered_to_one_op():
    random, unnamed = np.random.default_rng(0), 0
    for _ in range(400):
        base = np.arange(np.prod(shape := tuple(random.integers(1, 7, random.integers(1, 4)).tolist()))).reshape(shape)
        view = random_view(random, base)
        layout = strided(view.shape, [stride // 8 for stride in view.strides], int(view.flat[0]))
        builder = Builder()
        source, value = builder.region.arguments = [Value(tensor_type(sk.int64, own)) for own in (shape, view.shape)]
        repeated = layout.broadcast((2, *(3 if n == 1 else n for n in view.shape)))
        builder.region.yields = [
            *(views.read(builder, source, each) for each in (layout, repeated)),
            views.write(builder, source, layout, value),
        ]
        function = Function("f", builder.region)
        unnamed += any(op.definition in (VIEW, UPDATE) for op in builder.region.ops)
        expected = [view, np.broadcast_to(view, repeated.shape), np.where(np.isin(base, view), -base, base)]
        remove_dead_code(lowered := lower(function, TARGET, "plain"))
        for each in function, lowered:
            for got, wanted in zip(evaluated(each, base, -view), expected, strict=True):
                np.testing.assert_array_equal(got, wanted)
        assert len(lowered.body.ops) <= 4 - (layout == contiguous(shape))
    assert unnamed < 20


def temporary_bytes(function, *specs):
    plan = sk.jit(function).compile(*specs, target="vulkan1.1")._compiled.plan
    return sum(plan.buffers) - sum(plan.sizes[slot] for slot in plan.outputs)


@pytest.mark.parametrize("use", [lambda row: row, sk.fft.fft], ids=["returned", "launched"])
@pytest.mark.parametrize("key", [0, np.s_[::-1, 3]], ids=str)
def test_a_part_that_is_kept_from_before_a_write_leaves_the_write_in_place(key, use):
    def replace(x, y):
        old = x[key].copy()
        x[key] = y
        return use(old)

    assert temporary_bytes(replace, spec(64, 64), spec(64)) < 64 * 64


@pytest.mark.parametrize("join", [lambda x: sk.stack([x]), lambda x: sk.concat([x[:0], x, x[:0]])])
def test_joining_one_part_stores_nothing(join):
    assert not temporary_bytes(lambda x: join(x * 2) + 1, MATRIX)


def softmax(xp, x):
    powers = xp.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def library(xp, x):
    return softmax(xp, x) if xp is np else sk.nn.softmax(x)


ATTENTIONS = {
    "plain": lambda xp, q, k, v, m: library(xp, q @ k.mT) @ v,
    "divided": lambda xp, q, k, v, m: library(xp, q @ k.mT / 2.5 + m) @ v,
    "by hand": lambda xp, q, k, v, m: softmax(xp, m + 0.3 * (q @ k.mT)) @ v,
    "scale of data": lambda xp, q, k, v, m: library(xp, q @ k.mT / (v.max() - 9)) @ v,
    "kept": lambda xp, q, k, v, m: library(xp, xp.where(m > 0, q @ k.mT * 0.3, -np.inf)) @ v,
    "filled": lambda xp, q, k, v, m: softmax(xp, xp.where(m <= 0, -1e4, q @ k.mT)) @ v,
    "zeroed rows": lambda xp, q, k, v, m: xp.where(m[:, :1] < 0, 0, library(xp, q @ k.mT + m)) @ v,
    "zeroed NaN": lambda xp, q, k, v, m: xp.where(xp.isnan(p := library(xp, q @ k.mT + m)), 0, p) @ v,
    "one head": lambda xp, q, k, v, m: library(xp, q[0, 0] @ k[0, 0].T + m) @ v[0, 0],
    "reshaped": lambda xp, q, k, v, m: library(xp, (q @ k.mT + m).reshape(6, *m.shape)) @ v[0, 0],
}
OTHERS = {
    "another axis": lambda q, k, v, m: sk.nn.softmax(q @ k.mT, -2) @ v,
    "weights used twice": lambda q, k, v, m: ((p := sk.nn.softmax(q @ k.mT)) @ v, p),
    "a scale for each key": lambda q, k, v, m: sk.nn.softmax(q @ k.mT * m) @ v,
    "dividing by the scores": lambda q, k, v, m: sk.nn.softmax(2 / (q @ k.mT)) @ v,
    "rounded weights": lambda q, k, v, m: sk.nn.softmax(q @ k.mT).astype(sk.float16).astype(sk.float32) @ v,
    "zeroed keys": lambda q, k, v, m: sk.where(m[0] < 0, 0, sk.nn.softmax(q @ k.mT)) @ v,
    "totals of columns": lambda q, k, v, m: (
        (e := sk.exp((s := q @ k.mT) - s.max(-1, keepdims=True))) / e.sum(-1)[..., None, :] @ v
    ),
}


def attention_operands(length):
    """One query sees no key."""
    mask = sample((length, length), seed=3)
    mask[1] = -np.inf
    return sample((2, 3, length, 8)), sample((2, 1, length, 8), seed=1), sample((2, 3, length, 5), seed=2), mask


@pytest.mark.device
@pytest.mark.parametrize("length", [9, 40], ids=["online", "decomposed"])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_that_is_written_out_becomes_the_composite(name, length, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES_WRITTEN_OUT", 0 if length == 9 else 1 << 26)
    arrays, function = attention_operands(length), sk.jit(lambda *arrays: ATTENTIONS[name](sk, *arrays))
    found = names(function.lower(*arrays))
    assert "nn.attention" in found and "tensor.matmul" not in found
    with np.errstate(invalid="ignore"):
        assert_matches(function(*arrays), ATTENTIONS[name](np, *arrays))


@pytest.mark.device
@pytest.mark.parametrize("rows", [lambda xp, p, m: xp.isnan(p), lambda xp, p, m: m[:, :1] == -np.inf])
def test_weights_that_are_zeroed_still_meet_values_that_are_not_finite(rows):
    def attend(xp, q, k, v, m):
        weights = library(xp, q @ k.mT + m)
        return xp.where(rows(xp, weights, m), 0, weights) @ v

    arrays, function = attention_operands(9), sk.jit(lambda *arrays: attend(sk, *arrays))
    arrays[2][0, 0, 3, :2] = np.inf, np.nan
    assert "nn.attention" in names(function.lower(*arrays))
    with np.errstate(invalid="ignore"):
        assert_matches(function(*arrays), attend(np, *arrays))


@pytest.mark.parametrize("dtype", [sk.float16, sk.bfloat16, sk.float64], ids=str)
@pytest.mark.parametrize("name", ["divided", "kept"])
def test_it_does_in_other_types(name, dtype):
    specs = [spec(*array.shape, dtype=dtype) for array in attention_operands(9)]
    function = sk.jit(lambda *arrays: ATTENTIONS[name](sk, *arrays)).lower(*specs)
    assert "nn.attention" in names(function) and function.body.yields[0].dtype is dtype


def test_attention_with_a_mask_compiles_for_a_device_of_four_buffers():
    arrays = attention_operands(9)
    modules = sk.jit(sk.nn.attention).compile(*arrays, target="vulkan1.1").modules
    assert len(modules) > 1 == len(sk.jit(sk.nn.attention).compile(*arrays[:3], target="vulkan1.1").modules)


@pytest.mark.device
@pytest.mark.parametrize("limit", [0, 1 << 26], ids=["online", "decomposed"])
def test_scores_of_float16_are_rounded_as_they_were_written(limit, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES_WRITTEN_OUT", limit)
    q, k, v, mask = (np.round(x * 2).astype(np.float16) for x in attention_operands(9))
    mask[1], mask[2] = np.finfo(np.float16).min, 4096
    function = sk.jit(lambda *arrays: ATTENTIONS["divided"](sk, *arrays))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(function(q, k, v, mask), ATTENTIONS["divided"](np, q, k, v, mask), atol=0.01)


@pytest.mark.parametrize("name", OTHERS)
def test_what_only_resembles_attention_stays_as_it_is(name):
    assert "nn.attention" not in names(sk.jit(OTHERS[name]).lower(*attention_operands(9)))


@pytest.mark.device
@pytest.mark.parametrize("length", [9, 40], ids=["online", "decomposed"])
def test_a_query_that_sees_no_key_gives_zeros_in_the_library(length):
    q, k, v, mask = attention_operands(length)
    with np.errstate(invalid="ignore"):
        assert_matches(
            sk.nn.attention(q, k, v, mask, scale=0.4), np.nan_to_num(ATTENTIONS["divided"](np, q, k, v, mask))
        )
