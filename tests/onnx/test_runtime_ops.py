"""The ops that onnxruntime's optimizers, quantizers and model builder write. Related cases share one graph."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx_checks import assert_alike, check, expected_of, floats, integers, parsed

import spvkit as sk
import spvkit.onnx

pytestmark = pytest.mark.device


def node(op, *inputs, outputs=1, **attributes):
    return SimpleNamespace(op=op, inputs=inputs, outputs=outputs, attributes=attributes)


def model_of(*nodes):
    """Every operand is an initializer."""
    proto = parsed("() => () {}")
    for number, (op, inputs, outputs, attributes) in enumerate(vars(each).values() for each in nodes):
        reads = ["" if x is None else f"x{number}_{at}" for at, x in enumerate(inputs)]
        makes = [f"y{number}_{at}" for at in range(outputs)]
        given = (numpy_helper.from_array(np.asarray(x), name) for x, name in zip(inputs, reads, strict=True) if name)
        proto.graph.initializer.extend(given)
        proto.graph.node.append(helper.make_node(op, reads, makes, domain="com.microsoft", **attributes))
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in makes)
        if outputs == 4:
            # onnxruntime cannot infer the type of the scores.
            proto.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto


def ints(*numbers):
    return np.array(numbers, np.int32)


def packed(*inputs, **attributes):
    return node("Attention", floats(2, 3, 5), floats(5, 24), floats(24), *inputs, num_heads=2, **attributes)


def separate(*inputs, queries=3, keys=3, **attributes):
    operands = floats(2, queries, 8), floats(2, keys, 8, seed=1), floats(2, keys, 8, seed=2)
    return node("MultiHeadAttention", *operands, *inputs, num_heads=2, **attributes)


def grouped(tokens, room, lengths, *inputs, is_packed=False, outputs=3, **attributes):
    batch = len(lengths)
    q, k, v = floats(batch, tokens, 64), floats(batch, tokens, 32), floats(batch, tokens, 32, seed=1)
    operands = (np.concatenate([q, k, v], 2), None, None) if is_packed else (q, k, v)
    past = (floats(batch, 2, room, 16, seed=seed) for seed in range(2))
    operands = *operands, *past, ints(*lengths) - 1, np.int32(max(lengths)), *inputs
    return node("GroupQueryAttention", *operands, outputs=outputs, num_heads=4, kv_num_heads=2, **attributes)


def embedding(segments, *inputs, outputs=2):
    ids, table = (ints([0, 1, 1], [1, 0, 0]), floats(2, 8)) if segments else (None, None)
    operands = ints([4, 0, 2], [1, 6, 3]), ids, floats(7, 8), floats(5, 8), table, floats(8), floats(8, seed=1)
    return node("EmbedLayerNormalization", *operands, *inputs, outputs=outputs, epsilon=1e-3)


def lstm(directions, dtype, by_channel, *inputs, **attributes):
    shape, low = (directions, 16)[: 1 + by_channel], 0 if dtype is np.uint8 else -60
    w, r = (integers(dtype, low, low + 120, directions, size, 16) for size in (5, 4))
    steps = [np.abs(floats(*shape)) / 80, np.full(shape, 60 + low, dtype)] * 2
    rest = (*inputs, None, None, None, None, None)[:5]
    return node("DynamicQuantizeLSTM", floats(3, 2, 5), w, r, *rest, *steps, outputs=3, hidden_size=4, **attributes)


def experts(op, tokens, *layers, **attributes):
    width = layers[0].shape[2] * (2 if op == "QMoE" else 1)
    return node(
        op, floats(1, tokens, width), floats(tokens, 4), *layers, k=2, normalize_routing_weights=1, **attributes
    )


GATED = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0}
MASK = ints([0, 1, 1], [1, 1, 0])
TABLES = np.cos(floats(20, 8)), np.sin(floats(20, 8))
IDS = integers(np.int64, 0, 20, 2, 3)
IMAGE = floats(1, 4, 5, 5), floats(6, 2, 3, 3), floats(6)
SCALE, ZERO = np.float32(0.02), np.uint8(120)


def steps(*shape):
    return integers(np.uint8, 60, 180, *shape)


CASES = {
    "Attention": [
        packed(),
        packed(ints(2, 3), scale=0.3),
        packed(ints(3, 2, 1, 0), mask_filter_value=-2.0),
        packed(integers(np.int32, 0, 2, 2, 3, 3) | ints(1, 0, 0), None, floats(1, 2, 3, 3)),
        packed(ints([1, 0, 1, 1, 1], [1] * 5), floats(2, 2, 2, 2, 4), unidirectional=1, outputs=2),
        packed(qkv_hidden_sizes=[6, 6, 12]),
    ],
    "MultiHeadAttention": [
        separate(floats(24), ints(4, 2), keys=4),
        separate(None, MASK, floats(2, 1, 3, 3), outputs=3),
        separate(floats(24), None, None, floats(2, 2, 2, 4), floats(2, 2, 2, 4, seed=1), unidirectional=1, outputs=4),
        node("MultiHeadAttention", floats(2, 1, 8), floats(2, 2, 5, 4), floats(2, 2, 5, 4), floats(24), num_heads=2),
    ],
    "GroupQueryAttention": [
        grouped(4, 0, [4], *TABLES, do_rotary=1, local_window_size=2, is_packed=True),
        grouped(1, 8, [3, 6], *TABLES, do_rotary=1, rotary_interleaved=1, softcap=1.5, scale=0.4),
        grouped(3, 2, [5], *TABLES, IDS[:1], floats(1, 1, 3, 5), floats(4), do_rotary=1),
        grouped(2, 0, [2], smooth_softmax=1, causal=0),
    ],
    "GroupQueryAttention's sliding cache": [
        grouped(1, 4, [7, 10], *TABLES, do_rotary=1, local_window_size=4, sliding_window_cache=1),
        grouped(5, 4, [12], local_window_size=3, sliding_window_cache=1),
    ],
    "RotaryEmbedding": [
        node("RotaryEmbedding", floats(2, 3, 32), IDS, *TABLES),
        node("RotaryEmbedding", floats(2, 3, 40), np.array([5]), *TABLES, num_heads=2, rotary_embedding_dim=16),
        node("RotaryEmbedding", floats(2, 2, 3, 16), IDS, *TABLES, interleaved=1, scale=2.0),
        *(
            node("MRotaryEmbedding", floats(2, 3, 32), integers(np.int64, 0, 20, 3, 2, 3), *TABLES, **attributes)
            for attributes in (
                {"num_heads": 2, "mrope_section": [2, 3, 3], "scale": 2.0},
                {"num_heads": 2, "mrope_section": [4, 3, 1], "mrope_layout": 1},
            )
        ),
    ],
    "EmbedLayerNormalization": [embedding(True, MASK, outputs=3), embedding(False, None, ints([4, 2, 0]))],
    "FusedConv and FusedGemm": [
        node("FusedConv", *IMAGE, floats(1, 6, 3, 3), group=2, activation="Relu"),
        node("FusedConv", *IMAGE[:2], group=2, pads=[1] * 4, activation="Clip", activation_params=[-1.0, 2.0]),
        node("FusedConv", *IMAGE, group=2, activation="HardSigmoid", activation_params=[0.3, 0.4]),
        node(
            "FusedGemm", floats(3, 4), floats(5, 4), floats(5), transB=1, activation="LeakyRelu", activation_alpha=0.2
        ),
        node("FusedGemm", floats(3, 4), floats(4, 5), activation="Selu", activation_alpha=1.2, activation_gamma=0.7),
    ],
    "MatMulBnb4": [
        node("MatMulBnb4", floats(2, 3, 9), integers(np.uint8, 0, 256, 50), floats(7), K=9, N=11, block_size=16, **kind)
        for kind in ({"quant_type": 0}, {"quant_type": 1})
    ],
    "DynamicQuantizeLSTM": [
        lstm(2, np.int8, True, floats(2, 32), direction="bidirectional"),
        lstm(1, np.uint8, False, None, None, floats(1, 2, 4), floats(1, 2, 4, seed=1), floats(1, 12)),
    ],
    "quantized": [
        node("QAttention", steps(2, 3, 8), steps(8, 24), floats(24), SCALE, SCALE, MASK, ZERO, ZERO, num_heads=2),
        node(
            "QEmbedLayerNormalization",
            *(MASK, None, steps(7, 8), steps(5, 8), None, steps(8), steps(8), MASK),
            *(SCALE, SCALE, None, SCALE, SCALE, ZERO, ZERO, None, ZERO, ZERO),
            outputs=2,
        ),
        node("QLinearWhere", MASK > 0, steps(2, 3), SCALE, ZERO, steps(3), SCALE * 2, ZERO, SCALE / 3, ZERO),
        node("QLinearConv", steps(1, 4, 5, 2), SCALE, ZERO, steps(3, 2, 2, 2), *(SCALE, ZERO) * 2, channels_last=1),
        node("NhwcMaxPool", steps(1, 4, 5, 2), kernel_shape=[2, 3]),
    ],
    "mixtures of experts": [
        experts(
            "MoE", 1, floats(4, 32, 16), floats(4, 32), floats(4, 16, 16), floats(4, 16), swiglu_limit=2.0, **GATED
        ),
        node("MoE", floats(5, 16), floats(5, 4), floats(4, 8, 16), None, floats(4, 16, 8), k=2, activation_type="gelu"),
        experts("QMoE", 3, steps(4, 32, 8), floats(4, 32), None, steps(4, 16, 8), floats(4, 16), **GATED),
        experts(
            "QMoE",
            1,
            *(steps(4, 64, 16), floats(4, 64, 2), floats(4, 64), steps(4, 32, 16), floats(4, 32, 2), *[None] * 4),
            *(steps(4, 64, 1), steps(4, 32, 1)),
            block_size=16,
            **GATED,
        ),
    ],
    "linear attention": [
        node("CausalConvWithState", floats(2, 4, 3), floats(4, 1, 3), None, floats(2, 4, 2), outputs=2, ndim=1),
        node(
            "LinearAttention",
            *(floats(1, 3, 8), floats(1, 3, 8, seed=1), floats(1, 3, 6), floats(1, 2, 4, 3), *floats(2, 1, 3, 2)),
            **{"outputs": 2, "q_num_heads": 2, "kv_num_heads": 2, "state_window": 0},
        ),
        node("LinearAttentionGate", floats(1, 3, 2), *floats(2, 2), floats(1, 3, 2, seed=1), outputs=2),
        node("GatedRMSNorm", floats(3, 8), floats(4), floats(3, 8, seed=1)),
        node("GatedAdd", *floats(2, 3, 4), floats(3, 1)),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_they_agree_with_onnxruntime(name):
    check(model_of(*CASES[name]), {})


def test_attention_becomes_the_composite():
    model = spvkit.onnx.load(model_of(packed(MASK), separate(), grouped(1, 3, [4], None, None, None, None, floats(4))))
    names = [op.definition.name for op in sk.jit(lambda: model()).lower().body.walk()]
    assert names.count("nn.attention") == 3 and names.count("tensor.matmul") == 1


def test_a_padded_prompt_has_the_results_and_the_cache_of_its_own_tokens():
    proto = model_of(grouped(4, 0, [4, 2], *TABLES, do_rotary=1))
    for found, wanted in zip(spvkit.onnx.load(proto)().values(), expected_of(proto, {}), strict=True):
        assert_alike([found[0], found[1, ..., :2, :]], [wanted[0], wanted[1, ..., :2, :]])


def test_what_onnxruntime_runs_only_on_a_gpu_equals_its_parts():
    (q, k, v), x, (scale, shift) = floats(3, 2, 3, 2, 4), floats(2, 3, 3, 4), floats(2, 4)
    flat = [part.reshape(2, 3, 8) for part in (q, k, v)]
    found = spvkit.onnx.load(
        model_of(
            node("MultiHeadAttention", np.stack([q, k, v], 3), num_heads=2),
            node("MultiHeadAttention", flat[0], np.stack([k, v], 3), num_heads=2),
            node("NhwcConv", x, floats(5, 3, 3, 4)),
            node("SkipGroupNorm", x, scale, shift, floats(2, 4), activation=1, groups=2),
            node("BiasSplitGelu", x[0], scale),
        )
    )()
    (attended,) = expected_of(model_of(node("MultiHeadAttention", *flat, num_heads=2)), {})
    groups = (x + floats(2, 4)[:, None, None]).reshape(2, 9, 2, 2)
    unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    normed, (gates,) = unit.reshape(x.shape) * scale + shift, expected_of(model_of(node("BiasGelu", x[0], scale)), {})
    convolved = np.einsum("nhwc,mhwc->nm", x, floats(5, 3, 3, 4))[:, None, None]
    split = (x[0] + scale)[..., :2] * gates[..., 2:]
    assert_alike(found.values(), [attended, attended, convolved, normed / (1 + np.exp(-normed)), split])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (embedding(False, None, ints([0, 1, 5])), "index 5 is out of bounds"),
        (node("RotaryEmbedding", floats(1, 3, 16), np.array([18]), *TABLES), "index 20 is out of bounds"),
        (grouped(1, 2, [5]), "the length of a sequence, 5"),
    ],
)
def test_a_position_past_a_table_or_a_cache_is_a_fault(bad, cause):
    with pytest.raises(IndexError, match=cause):
        [np.asarray(y) for y in spvkit.onnx.load(model_of(bad))().values()]


def test_a_model_saved_for_one_processor_says_how_to_save_it_for_any(tmp_path):
    text = "(float[1, 16, 6, 6] x) => (float[] y) { c = Conv(x, w) y = Relu(c) }"
    proto, options = parsed(text, weights={"w": floats(16, 16, 3, 3)}), onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    proto = onnx.load(tmp_path / "m.onnx")
    assert [each.op_type for each in proto.graph.node] == ["FusedConv"]
    check(proto, {"x": floats(1, 16, 6, 6)})
    proto.graph.node[0].domain, proto.graph.node[0].op_type = "com.microsoft.nchwc", "Conv"
    with pytest.raises(sk.CompileError, match="save the model at ORT_ENABLE_EXTENDED"):
        spvkit.onnx.load(proto)
