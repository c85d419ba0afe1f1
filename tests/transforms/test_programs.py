"""Whole programs: generated ones beside finite differences, imported ones, and the memory of their backward passes."""

import numpy as np
import pytest
from derivative_cases import real
from derivative_checks import check_derivatives, interpreted, on_device
from onnx import TensorProto, helper, numpy_helper, parser

import spvkit as sk


def written(a, b):
    a = a.copy()
    a[1:, ::2] *= b[:-1, 1::2]
    a.T[0] += a[1]
    return a


STEPS = [
    lambda a, b: sk.tanh(a @ b),
    lambda a, b: a * sk.sin(b.T),
    lambda a, b: sk.where(a > b, a / (2 + b * b), sk.exp(b - 2)),
    lambda a, b: sk.nn.softmax(a, 0) + sk.nn.layer_norm(b),
    lambda a, b: a - b.mean(0) * a.max(1, keepdims=True),
    lambda a, b: sk.concat([a[::-2], sk.pad(b[:2, 1:], ((0, 0), (1, 0)))]),
    lambda a, b: a[sk.argsort(b[0])].cumsum(1) / 2,
    lambda a, b: sk.scatter_add(a, sk.argmax(b, 1), b),
    lambda a, b: sk.nn.conv2d(a[None], b[None, None, :3, 1:], padding=1)[0] / 3,
    lambda a, b: sk.nn.attention(a, b, a.T, is_causal=True),
    lambda a, b: sk.cond(a.sum() > b.sum(), lambda: a * b[0], lambda: sk.cos(b)),
    lambda a, b: sk.scan(lambda h, row: (sk.tanh(h @ b + row), h * row), a[0], a)[1],
    written,
]
WRAPPERS = [
    lambda f: f,
    sk.checkpoint,
    lambda f: lambda a, b: sk.vmap(f, (0, None))(sk.stack([a, b.T]), b).mean(0),
    lambda f: lambda a, b: sk.grad(lambda b: sk.sin(f(a, b)).sum())(b),
    lambda f: lambda a, b: sk.jvp(f, (a, b), (b, a))[1],
    lambda f: lambda a, b: sk.scan(lambda c, _: (sk.tanh(f(c, b)), None), a, length=2)[0],
]


def generated(seed, length=3):
    random = np.random.default_rng(seed)
    steps = []
    for at in range(length):
        step, inner, outer = (each[random.integers(len(each))] for each in (STEPS, WRAPPERS, WRAPPERS))
        steps.append((outer(inner(step)) if at == 1 else inner(step), random.integers(at + 2)))

    def program(*values):
        for step, other in steps:
            values = *values, sk.tanh(step(values[-1], values[other]))
        return values[-1]

    return program, *random.standard_normal((2, 4, 4))


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs(seed):
    check_derivatives(*generated(seed), tolerance=1e-5)


@pytest.mark.device
@pytest.mark.parametrize("seed", [100, 101])
def test_generated_programs_on_the_device(seed):
    program, *arguments = generated(seed, 2)
    gradient = sk.value_and_grad(lambda a, b: sk.sin(program(a, b)).sum(), (0, 1))
    found = on_device(gradient, *(x.astype(np.float32) for x in arguments))
    for own, expected in zip(found, interpreted(gradient, *arguments), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.device
def test_an_onnx_graph_has_gradients_for_its_inputs_and_weights():
    weights = {"w": real(1, 8, 3).astype(np.float32), "r": real(1, 8, 2).astype(np.float32)}
    nodes = [helper.make_node("LSTM", ["x", "w", "r"], ["h"], hidden_size=2), helper.make_node("Softmax", ["h"], ["y"])]
    given = {"x": real(4, 1, 3).astype(np.float32), "w": weights["w"]}
    graph = helper.make_graph(
        nodes,
        "recurrent",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in given.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(x, name) for name, x in weights.items()],
    )
    model = sk.onnx.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))

    def loss(inputs):
        return model(**inputs)["y"][..., 0].sum()

    gradients = sk.grad(loss)(given)
    for name, x in given.items():
        step = 1e-2 * real(*x.shape).astype(np.float32)
        change = float(loss(given | {name: x + step}) - loss(given | {name: x - step})) / 2
        assert float((gradients[name] * step).sum()) == pytest.approx(change, rel=0.01, abs=1e-5)


@pytest.mark.device
def test_without_jit_an_onnx_graph_may_branch_loop_and_select_by_its_data():
    text = """
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[2] x) => (float[N] y) <float zero = {0}, float limit = {10}, bool yes = {1}> {
            total = ReduceSum<keepdims = 0>(x)
            is_positive = Greater(total, zero)
            a = If(is_positive) <
                then_branch = t () => (float[2] r) { r = Mul(x, x) }, else_branch = e () => (float[2] r) { r = Neg(x) }
            >
            b = Loop("", yes, a) <body = l (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
                w = Add(v, v)
                top = ReduceMax<keepdims = 0>(w)
                d = Less(top, limit)
            }>
            is_kept = Greater(b, zero)
            y = Compress(b, is_kept)
        }
    """
    model = sk.onnx.load(parser.parse_model(text))
    gradient = sk.grad(lambda x: model(x)["y"].sum())
    assert [gradient(sk.asarray(x)).tolist() for x in ([2.0, -1.0], [-2.0, 1.0])] == [[16, -8], [-8, 0]]


def temporaries(function, *shapes):
    """The bytes of each buffer that a call needs beside its arguments."""
    specs = [sk.ArraySpec(shape, sk.float32) for shape in shapes]
    return sk.jit(function).compile(*specs, target="vulkan1.1")._compiled.plan.buffers


def test_checkpoint_lowers_the_peak():
    def peak(wrap):
        def layers(x, w):
            for _ in range(4):
                x = sk.tanh(x @ w)
            return x

        def loss(x, w):
            for _ in range(6):
                x = wrap(layers)(x, w)
            return x.sum()

        return sum(temporaries(sk.grad(loss, 1), (512, 16), (16, 16)))

    assert peak(sk.checkpoint) < 0.55 * peak(lambda f: f)


def test_the_backward_pass_of_attention_holds_few_scores():
    shape = (1, 1, 4096, 8)
    buffers = temporaries(sk.grad(lambda *own: (sk.nn.attention(*own) ** 2).sum(), (0, 1, 2)), shape, shape, shape)
    assert sum(buffers) < 4 * 4096**2 / 4


def test_both_gradients_of_a_convolution_are_convolutions():
    gradient = sk.grad(lambda x, w: (sk.nn.conv2d(x, w, stride=2) ** 2).sum(), (0, 1))
    graph = gradient.lower(sk.ArraySpec((2, 3, 9, 9), sk.float32), sk.ArraySpec((4, 3, 3, 3), sk.float32))
    names = sorted(op.definition.name for op in graph.body.walk() if not op.definition.name.startswith("tensor."))
    assert names == ["nn.conv", "nn.conv", "nn.conv_transpose"]


@pytest.mark.device
def test_the_padding_row_of_an_embedding_gets_no_gradient():
    gradient = sk.grad(lambda w: sk.nn.embedding(np.array([0, 2, 2, -3]), w, padding_idx=-3).sum())(sk.ones((3, 1)))
    assert gradient.tolist() == [[0], [0], [2]]


@pytest.mark.device
def test_dropout_draws_anew_and_its_gradient_has_the_same_mask():
    step = sk.jit(lambda x, rng: sk.vjp(sk.checkpoint(lambda x: sk.nn.dropout(x, 0.25, rng=rng)), x))
    rng, x = sk.random.default_rng(0), sk.ones(4000)
    (first, pullback), (second, _) = step(x, rng), step(x, rng)
    np.testing.assert_array_equal(pullback(x)[0], first)
    assert set(first.tolist()) == {0, np.float32(4 / 3)} and abs(float(first.mean()) - 1) < 0.05
    assert first.tolist() != second.tolist() and sk.nn.dropout(x, training=False) is x
