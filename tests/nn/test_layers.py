import re

import numpy as np
import pytest
from nn import nn_reference
from tensor_checks import assert_matches, sample

import spvkit as sk
from spvkit.compiler.lower import attention
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.program import plan_program

pytestmark = pytest.mark.device

ATTENTION = "scaled_dot_product_attention"


def case(name, *shapes, **keywords):
    """A shape stands for a random array."""
    arrays = [sample(shape, seed=seed) if isinstance(shape, tuple) else shape for seed, shape in enumerate(shapes)]
    return pytest.param(name, arrays, keywords, id=name)


CASES = [
    case("conv1d", (2, 3, 17), (5, 3, 4), (5,), stride=2, padding=3, dilation=2),
    case("conv1d", (1, 2, 9), (3, 2, 4), padding="same"),
    case("conv2d", (1, 5, 8, 8), (9, 5, 3, 3), (9,), padding=1),
    case("conv2d", (2, 4, 9, 7), (6, 2, 3, 2), stride=(2, 1), padding=(0, 2), dilation=(1, 2), groups=2),
    case("conv2d", (2, 4, 6, 8), (4, 1, 3, 3), (4,), padding=1, groups=4),
    case("conv2d", (1, 3, 7, 7), (6, 1, 3, 3), stride=2, groups=3),
    case("conv2d", (2, 6, 5, 5), (7, 6, 1, 1), stride=2),
    case("conv2d", (1, 2, 3, 3), (4, 2, 3, 3)),
    case("conv2d", (0, 2, 3, 3), (4, 2, 3, 3), padding=1),
    case("conv3d", (1, 2, 4, 5, 6), (3, 2, 2, 3, 2), (3,), stride=(1, 2, 2), padding=1),
    case("conv_transpose1d", (2, 3, 6), (3, 4, 3), (4,), stride=3, padding=3, output_padding=2),
    case("conv_transpose2d", (1, 4, 4, 5), (4, 3, 3, 2), stride=2, padding=1, output_padding=(1, 0), groups=2),
    case("conv_transpose3d", (1, 2, 2, 3, 3), (2, 2, 2, 2, 2), stride=(2, 1, 1), dilation=(1, 2, 1)),
    case("max_pool1d", (2, 3, 11), kernel_size=3, stride=2, padding=1, dilation=2, ceil_mode=True),
    case("max_pool2d", (1, 3, 8, 8), kernel_size=3, stride=2, padding=1, return_indices=True),
    case("max_pool2d", sample((1, 2, 5, 5), "int32") - 9, kernel_size=2, padding=1, ceil_mode=True),
    case("max_pool3d", (1, 2, 4, 5, 6), kernel_size=(2, 2, 3)),
    case("avg_pool1d", (2, 2, 10), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    case("avg_pool2d", (1, 2, 7, 6), kernel_size=3, stride=2, padding=1, ceil_mode=True, count_include_pad=False),
    case("avg_pool2d", (1, 2, 2, 7), kernel_size=3, stride=3, ceil_mode=True),
    case("avg_pool3d", (1, 2, 4, 4, 5), kernel_size=2, padding=1, divisor_override=3),
    case("adaptive_avg_pool1d", (2, 2, 5), output_size=7),
    case("adaptive_avg_pool2d", (2, 3, 7, 7), output_size=1),
    case("adaptive_avg_pool3d", (1, 2, 5, 4, 7), output_size=(3, None, 2)),
    case("adaptive_max_pool2d", (1, 2, 10, 7), output_size=(4, 3), return_indices=True),
    case("layer_norm", (3, 4, 10), normalized_shape=(4, 10), weight=sample((4, 10)), bias=sample((4, 10), seed=1)),
    case("layer_norm", sample((2, 5000)) + 30, normalized_shape=(5000,), eps=0.5),
    case("rms_norm", (5, 33), normalized_shape=(33,), weight=sample((33,))),
    case("group_norm", (2, 6, 3, 5), num_groups=3, weight=sample((6,)), bias=sample((6,), seed=1)),
    case("batch_norm", (2, 3, 4, 5), (3,), np.float32([0.5, 1, 2]), (3,), (3,)),
    case("batch_norm", (4, 3, 5), None, None, (3,), (3,), training=True),
    case("linear", (2, 5, 7), (6, 7), (6,)),
    case("embedding", np.int64([[4, 0], [2, 4]]), (5, 8)),
    case(ATTENTION, (9, 5), (7, 5), (7, 3), scale=0.7),
    case(ATTENTION, (2, 4, 150, 8), (2, 2, 150, 8), (2, 1, 150, 6), is_causal=True, enable_gqa=True),
    case(ATTENTION, (2, 3, 2, 5, 4), (3, 1, 6, 4), (3, 1, 6, 4), (2, 1, 1, 1, 6)),
    case(ATTENTION, (2, 6, 4), (2, 9, 4), (2, 9, 4), np.tri(6, 9, -1, bool)[:, ::-1].copy()),
]


def expected(name, arrays, keywords):
    wide = [a.astype(np.float64) if a is not None and a.dtype == np.float32 else a for a in arrays]
    return getattr(nn_reference, re.sub(r"\dd$", "", name))(*wide, **keywords)


def assert_all_match(actual, wanted):
    for pair in zip(actual, wanted, strict=True) if isinstance(wanted, tuple) else [(actual, wanted)]:
        assert_matches(*pair)


@pytest.mark.parametrize(("name", "arrays", "keywords"), CASES)
def test_a_layer(name, arrays, keywords):
    assert_all_match(getattr(sk.nn, name)(*arrays, **keywords), expected(name, arrays, keywords))


@pytest.mark.parametrize(("name", "arrays", "keywords"), CASES[::3])
def test_a_jitted_layer(name, arrays, keywords):
    layer = sk.jit(lambda *given: getattr(sk.nn, name)(*given, **keywords))
    assert_all_match(layer(*arrays), expected(name, arrays, keywords))


@pytest.mark.parametrize("schedule", ["gpu", "plain"])
@pytest.mark.parametrize(("name", "arrays", "keywords"), [CASES[3], CASES[4], CASES[14]])
def test_windows_in_the_other_schedules(name, arrays, keywords, schedule):
    layer = sk.jit(lambda *given: getattr(sk.nn, name)(*given, **keywords), schedule=schedule)
    assert_all_match(layer(*arrays), expected(name, arrays, keywords))


def test_activations():
    x = np.float32([-80, -21, -3.5, -1, -1e-4, 0, 1e-4, 0.5, 2.9, 7, 21, 80])
    results = sk.jit(lambda x: {name: getattr(sk.nn, name)(x) for name in nn_reference.ACTIVATIONS})(x)
    for name, reference in nn_reference.ACTIVATIONS.items():
        np.testing.assert_allclose(results[name], reference(x.astype(np.float64)), 1e-5, 1e-30, err_msg=name)
    x, slopes = sample((2, 3, 4)), sample((3,))
    assert_matches(sk.nn.prelu(x, slopes), np.where(x > 0, x, x * slopes[:, None]))


def test_an_input_without_a_batch_and_one_that_is_a_view():
    x, w = sample((6, 5, 3)), sample((4, 3, 2, 2))
    wanted = nn_reference.conv(x.T[None, :, ::-1], w, padding=1)[0]
    assert_matches(sk.nn.conv2d(sk.asarray(x).T[:, ::-1], w, padding=1), wanted)


def test_padding_is_zero_beside_infinities():
    x, w = sample((1, 2, 4, 4)), np.abs(sample((5, 2, 3, 3)))
    x[0, 0, 0, 0] = x[0, 1, 1, 3] = np.inf
    assert_matches(sk.nn.conv2d(x, w, padding=2), nn_reference.conv(x, w, padding=2))


def test_a_narrow_type_is_summed_in_float32_and_rounded_once():
    x, w, q = (sample(shape).astype(np.float16) for shape in ((1, 40, 5), (3, 40, 3), (5, 40)))
    for name, arrays in ("conv1d", [x, w]), (ATTENTION, [q, q, q]):
        result = np.asarray(getattr(sk.nn, name)(*arrays))
        assert result.dtype == np.float16
        np.testing.assert_allclose(result, expected(name, [a.astype(np.float32) for a in arrays], {}), 1e-3, 1e-5)


@pytest.mark.parametrize("static", [(), "scale"])
def test_a_scale_keeps_its_digits_in_float64(static):
    q = sample((3, 4)).astype(np.float64)
    attend = sk.jit(lambda q, scale: sk.nn.attention(q, q, q, scale=scale), static_argnames=static)
    np.testing.assert_allclose(attend(q, 0.3), expected(ATTENTION, [q, q, q], {"scale": 0.3}), 1e-13)


def test_training_moves_the_running_statistics():
    x, mean, variance = sample((4, 3, 5)), sk.zeros(3), sk.ones(3)
    sk.nn.batch_norm(x, mean, variance, training=True, momentum=0.25)
    assert_matches(mean, x.mean((0, 2)) / 4)
    assert_matches(variance, 0.75 + x.var((0, 2), ddof=1) / 4)
    captured = np.zeros(3, np.float32)
    sk.jit(lambda x: sk.nn.batch_norm(x, captured, variance, training=True, momentum=0.25))(x)
    np.testing.assert_allclose(captured, x.mean((0, 2)) / 4, 1e-5)


def test_the_short_forms_that_pytorch_takes():
    x = sample((1, 4, 4))
    assert_matches(sk.nn.max_pool2d(x, [2], []), nn_reference.max_pool(x[None], 2)[0])
    assert [float(layer(sk.asarray(3.0))) for layer in (sk.nn.softmax, sk.nn.log_softmax)] == [1, 0]


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_over_several_launches(monkeypatch, is_causal):
    monkeypatch.setattr(attention, "_MAX_ITERATIONS", 25)
    monkeypatch.setattr(attention, "_MOST_SCORES_STORED", 0)
    monkeypatch.setattr(attention, "_LEAST_FOR_TILES", 1 if is_causal else 1 << 22)
    arrays, keywords = [sample((2, 141, 4), seed=seed) * 3 for seed in range(3)], {"is_causal": is_causal}
    result = sk.jit(lambda *given: sk.nn.attention(*given, **keywords))(*arrays)
    assert_matches(result, expected(ATTENTION, arrays, keywords))


def spec(*shape):
    return sk.ArraySpec(shape, sk.float32)


def planned(function, *specs):
    return plan_program(sk.jit(function).lower(*specs), {}, sk.default_device().target, Options())


def test_attention_stores_no_scores():
    q = spec(1, 2, 4096, 16)
    plan, _ = planned(lambda q, mask: sk.nn.attention(q, q, q, sk.broadcast_to(mask, (4096, 4096))), q, spec(4096))
    assert sum(plan.buffers) < 4096 * 4096 // 16


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w, b: sk.nn.relu(sk.nn.conv2d(x, w, b, padding=1) + x),
        lambda x, w, b: sk.nn.silu(sk.nn.conv2d(x, w[:, :1], b, padding=1, groups=32)) + x,
        lambda x, w, b: sk.nn.max_pool2d(x, 3, 2, 1),
        lambda x, w, b: sk.nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x, w, b: sk.nn.layer_norm(x, (32,), b, b),
        lambda x, w, b: sk.nn.rms_norm(x, (32,), b),
        lambda x, w, b: sk.nn.gelu(sk.nn.linear(x, w[..., 0, 0], b)) + x,
    ],
)
def test_one_kernel(layer):
    """Where loads go by address, a product may first copy its two operands."""
    plan, kernels = planned(layer, spec(8, 32, 32, 32), spec(32, 32, 3, 3), spec(32))
    copies = 2 * (kernels[plan.steps[-1].kernel][0].schedule.description == "matmul_microkernel")
    assert len(plan.steps) <= 1 + copies


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: sk.nn.conv2d(x[0, 0], w), r"\(N, C, H, W\) or \(C, H, W\)"),
        (lambda x, w: sk.nn.conv2d(x[:, :3], w), "takes 4 channels"),
        (lambda x, w: sk.nn.conv2d(x, w[0]), "2 of taps"),
        (lambda x, w: sk.nn.conv2d(x, w, groups=4), "positive divisor"),
        (lambda x, w: sk.nn.conv2d(x, w, x[0, 0, 0]), r"bias must have the shape \(6,\)"),
        (lambda x, w: sk.nn.conv2d(x, w, stride=0), "stride must be"),
        (lambda x, w: sk.nn.conv2d(x, w, padding=(1, 1, 1)), "padding must be"),
        (lambda x, w: sk.nn.conv2d(x, w, stride=2, padding="same"), "stride of 1"),
        (lambda x, w: sk.nn.conv2d(x, w, dilation=3), "does not fit"),
        (lambda x, w: sk.nn.conv2d(x > 0, w > 0), "does not take bool"),
        (lambda x, w: sk.nn.conv_transpose2d(x, w[:4], output_padding=1), "less than the stride"),
        (lambda x, w: sk.nn.conv_transpose2d(x, w[:4], padding=4), "leaves no output"),
        (lambda x, w: sk.nn.max_pool2d(x, 2, padding=2), "at most half"),
        (lambda x, w: sk.nn.avg_pool2d(x, 6), "does not fit"),
        (lambda x, w: sk.nn.layer_norm(x, (4,)), "last axes"),
        (lambda x, w: sk.nn.group_norm(x, 3), "positive divisor"),
        (lambda x, w: sk.nn.batch_norm(x, None, None), "running_mean"),
        (lambda x, w: sk.nn.embedding(x, w[0, 0]), "integer indices"),
        (lambda x, w: sk.nn.attention(x, w, w), "attention takes"),
        (lambda x, w: sk.nn.attention(x, x[:, :2], x[:, :2]), "enable_gqa=True"),
        (lambda x, w: sk.nn.attention(x, x, x, w), "cannot be broadcast"),
        (lambda x, w: sk.nn.attention(x, x, x, dropout_p=0.1), "no dropout"),
    ],
)
def test_bad_arguments_are_named_with_the_users_line(call, message):
    with pytest.raises(sk.Error, match=f"(?s)test_layers.py:.*{message}"):
        call(sk.asarray(sample((1, 4, 5, 5))), sk.asarray(sample((6, 4, 3, 3))))


@pytest.mark.parametrize(("stride", "dilation", "padding"), [(1, 1, 0), (2, 1, 1), (3, 2, 2), (4, 6, 0), (5, 1, 1)])
def test_a_transposed_convolution_makes_no_nan_between_its_inputs(stride, dilation, padding, monkeypatch):
    monkeypatch.setattr("spvkit.nn.convolution._LEAST_PRODUCTS", 1)
    x, w = sample((2, 4, 4, 3)), sample((4, 3, 3, 4), seed=1)
    w[0, 0, 0, 1], w[3, 2, 2, 3] = np.inf, np.nan
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": 2}
    expected = nn_reference.conv_transpose(x, w, **options)
    np.testing.assert_allclose(sk.nn.conv_transpose2d(x, w, **options), expected, atol=1e-4)
