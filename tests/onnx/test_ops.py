"""What the node tests leave open, against onnxruntime: older opsets, corners, and its own quantized ops."""

import pickle

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_checks import assert_alike, check, floats, integers, parsed

import spvkit.onnx

pytestmark = pytest.mark.device
f32, i64 = np.float32, np.int64


def one_node(op, opset, inputs, attributes, outputs=1):
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    domain, _, op = op.rpartition(".")
    node = onnx.helper.make_node(op, names, [f"y{at}" for at in range(outputs)], domain=domain, **attributes)
    proto = parsed("() => () {}", opset)
    proto.graph.node.append(node)
    for name, x in feed.items():
        proto.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        )
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
    return proto, feed


def quantized(dtype, *shape):
    limits = np.iinfo(dtype)
    return integers(dtype, limits.min // 2, limits.max // 2, *shape), f32(0.03), dtype(3)


IMAGE = floats(2, 4, 5, 7)
BOXES = np.sort(integers(f32, 0, 20, 2, 30, 2, 2), axis=2).reshape(2, 30, 4)
RECURRENT = {"hidden_size": 3, "direction": "bidirectional", "clip": 1.5}
NBITS = {"K": 40, "N": 6, "block_size": 16}
CASES = {
    "softmax flattens before opset 13": ("Softmax", 12, [IMAGE], {}),
    "hardmax flattens before opset 13": ("Hardmax", 11, [IMAGE], {"axis": -2}),
    "clip by attributes": ("Clip", 7, [IMAGE], {"min": -0.5}),
    "slice by attributes": ("Slice", 9, [IMAGE], {"starts": [1, -3], "ends": [99, -1], "axes": [1, 3]}),
    "slice back from before the start": ("Slice", 13, [IMAGE, [-99], [-999], [3], [-2]], {}),
    "slice back to an open end": ("Slice", 13, [IMAGE, [5], [2**63 - 1], [3], [-1]], {}),
    "pad by attributes": ("Pad", 10, [IMAGE], {"pads": [0, 1, -1, 0, 0, 0, 2, -3], "value": 2.5}),
    "split by an attribute": ("Split", 11, [IMAGE], {"axis": -1, "split": [2, 0, 5]}, 3),
    "topk by an attribute": ("TopK", 9, [IMAGE], {"k": 2, "axis": 2}, 2),
    "batch norm for each position": ("BatchNormalization", 7, [IMAGE, *abs(floats(4, 4, 5, 7))], {"spatial": 0}),
    "upsample": ("Upsample", 7, [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    "resize of opset 10": ("Resize", 10, [IMAGE, f32([1, 1, 0.6, 1.7])], {}),
    "resize with empty roi": ("Resize", 11, [IMAGE, f32([]), f32([]), [2, 4, 15, 3]], {"nearest_mode": "floor"}),
    "integer division truncates": ("Div", 14, [np.int32([7, -7, 7, -7, -1]), np.int32([2, 2, -2, -2, 5])], {}),
    "mean of integers truncates": ("ReduceMean", 13, [np.int32([[-3, 0], [3, 0]])], {"axes": [1]}),
    "an empty part of a concat": ("Concat", 13, [IMAGE[:, :0], IMAGE], {"axis": 1}),
    "nonzero of nothing": ("NonZero", 13, [np.zeros((2, 3), f32)], {}),
    "unique rows": ("Unique", 11, [integers(i64, 0, 2, 12, 3)], {"axis": 0, "sorted": 0}, 4),
    "suppression in a batch": ("NonMaxSuppression", 11, [BOXES, floats(2, 3, 30), [4], f32([0.3]), f32([0.5])], {}),
    "places of maxima": ("MaxPool", 12, [IMAGE], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 2], "storage_order": 1}, 2),
    "average with ceil_mode": (
        "AveragePool",
        19,
        [IMAGE],
        {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1, "count_include_pad": 1},
    ),
    "grouped convolution": ("Conv", 11, [IMAGE, floats(6, 2, 2, 3)], {"group": 2, "auto_pad": "SAME_LOWER"}),
    "transposed to a shape": (
        "ConvTranspose",
        11,
        [IMAGE, floats(4, 2, 3, 3)],
        {"strides": [2, 2], "output_shape": [10, 14]},
    ),
    "roi align of opset 10": ("RoiAlign", 10, [IMAGE, f32([[0, 1, 6, 4], [-3, 2, 9, 3]]), [1, 0]], {"output_width": 2}),
    "roi pooling": ("MaxRoiPool", 13, [IMAGE, f32([[1, 0, 1, 6, 4], [0, 2, 2, 12, 3]])], {"pooled_shape": [2, 3]}),
    "lstm with short sequences": (
        "LSTM",
        14,
        [
            floats(4, 3, 2),
            floats(2, 12, 2),
            floats(2, 12, 3),
            floats(2, 24),
            np.int32([4, 1, 2]),
            None,
            floats(2, 3, 3),
        ],
        RECURRENT,
        3,
    ),
    "gru that resets last": (
        "GRU",
        7,
        [floats(4, 3, 2), floats(2, 9, 2), floats(2, 9, 3), floats(2, 18)],
        {**RECURRENT, "linear_before_reset": 1},
        2,
    ),
    "dynamic quantization of zeros": ("DynamicQuantizeLinear", 11, [np.zeros(3, f32)], {}, 3),
    "quantized convolution by channel": (
        "QLinearConv",
        10,
        [
            *quantized(np.uint8, 1, 2, 5, 5),
            integers(np.int8, -60, 60, 3, 2, 3, 3),
            f32([0.01, 0.02, 0.003]),
            np.zeros(3, np.int8),
            f32(0.37),
            np.uint8(99),
            np.int32([5, -900, 70]),
        ],
        {"pads": [1, 1, 1, 1]},
    ),
    "four-bit matmul": (
        "com.microsoft.MatMulNBits",
        21,
        [floats(2, 3, 40), integers(np.uint8, 0, 256, 6, 3, 8), floats(18), integers(np.uint8, 0, 256, 12)],
        NBITS,
    ),
    "four-bit matmul without zero points": (
        "com.microsoft.MatMulNBits",
        21,
        [floats(1, 40), integers(np.uint8, 0, 256, 6, 3, 8), floats(6, 3), None, None, floats(6)],
        NBITS,
    ),
    "four-bit embedding": (
        "com.microsoft.GatherBlockQuantized",
        21,
        [integers(np.uint8, 0, 256, 5, 16), [[4, 0, -2]], floats(5, 2)],
        {"block_size": 16},
    ),
    "quantized sum": (
        "com.microsoft.QLinearAdd",
        21,
        [*quantized(np.int8, 9), *quantized(np.int8, 2, 1), f32(0.047), np.int8(-5)],
        {},
    ),
    "quantized gemm": (
        "com.microsoft.QGemm",
        21,
        [*quantized(np.uint8, 2, 5), *quantized(np.int8, 3, 5)],
        {"transB": 1},
    ),
    "quantized concat": (
        "com.microsoft.QLinearConcat",
        21,
        [f32(0.047), np.uint8(9), *quantized(np.uint8, 4), *quantized(np.uint8, 3)],
        {"axis": 0},
    ),
    "quantized mean": (
        "com.microsoft.QLinearGlobalAveragePool",
        21,
        [*quantized(np.uint8, 1, 3, 5, 2), f32(0.047), np.uint8(9)],
        {"channels_last": 1},
    ),
    "dynamic matmul": (
        "com.microsoft.DynamicQuantizeMatMul",
        21,
        [floats(2, 5), *quantized(np.int8, 5, 3), floats(3)],
        {},
    ),
    "fused matmul": (
        "com.microsoft.FusedMatMul",
        21,
        [floats(4, 2, 3), floats(2, 5, 3)],
        {"transBatchA": 1, "transB": 1, "alpha": 0.5},
    ),
    "norm of a sum": ("com.microsoft.SkipLayerNormalization", 21, [*floats(2, 2, 3, 4), *floats(3, 4)], {}),
    "fast gelu": ("com.microsoft.FastGelu", 21, [IMAGE, floats(7)], {}),
    "leaky relu before it was a function": ("LeakyRelu", 7, [IMAGE], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_an_op_agrees_with_onnxruntime(case):
    check(*one_node(*CASES[case]))


def test_softmax_changed_its_meaning_with_the_opset():
    x = f32([[[0, 0], [0, np.log(5)]]])
    for opset, expected in (12, [1 / 8, 1 / 8, 1 / 8, 5 / 8]), (13, [1 / 2, 1 / 6, 1 / 2, 5 / 6]):
        proto, feed = one_node("Softmax", opset, [x], {"axis": 1})
        np.testing.assert_allclose(np.asarray(spvkit.onnx.load(proto)(**feed)["y0"]).ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("format", "size"), [("q4_1", 20), ("q8_0", 34), ("q2_k", 84), ("q3_k", 110), ("q5_k", 176), ("q6_k", 210)]
)
def test_packed_formats_agree_with_the_reference(format, size):
    # With this bit clear, no pair of bytes is an infinite scale.
    data, width = integers(np.uint8, 0, 256, 2 * size), 256 if size > 40 else 32
    data[1::2] &= 0xBF
    proto, feed = one_node("DequantizePacked", 29, [data], {"format": f"gguf:{format}", "shape": [2, width]})
    assert_alike(spvkit.onnx.load(proto)(**feed).values(), ReferenceEvaluator(proto).run(None, feed))


@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [(4, 16, 40, np.uint8), (4, 64, 128, None), (4, 32, 64, f32), (8, 32, 96, np.uint8)],
)
def test_constant_n_bit_weights_take_the_packed_schedule(bits, block, depth, zeros):
    blocks = -(-depth // block)
    points = {
        np.uint8: integers(np.uint8, 0, 256, 18 * -(-blocks * bits // 8)),
        f32: floats(18 * blocks) + 8,
        None: None,
    }
    weights = integers(np.uint8, 0, 256, 18, blocks, block * bits // 8), floats(18 * blocks) / 100, points[zeros]
    sizes = {"K": depth, "N": 18, "block_size": block, "bits": bits}
    proto, feed = one_node("com.microsoft.MatMulNBits", 21, [floats(1, 1, depth), *weights, None, floats(18)], sizes)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(feed.pop(name), name) for name in list(feed)[1:])
    del proto.graph.input[1:]
    check(proto, feed)
    assert "packed_rows" in str(spvkit.onnx.load(proto).compile(**feed))


def test_random_tensors_are_new_at_each_call_and_a_seed_repeats_their_series():
    model = spvkit.onnx.load(
        parsed("""(float[4000] x) => (float[4000] free, float[4000] seeded) {
            free = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
            seeded = RandomUniform <shape = [4000], low = -1.0, seed = 1.0> ()
        }""")
    )
    first, second = ([np.asarray(y) for y in model(np.zeros(4000, f32)).values()] for _ in range(2))
    assert abs(first[0].mean() - 3) < 0.3 and abs(first[0].std() - 2) < 0.3 and (first[0] != second[0]).any()
    assert -1 <= first[1].min() < -0.9 and first[1].max() < 1 and (first[1] != second[1]).any()
    again = pickle.loads(pickle.dumps(model))(np.zeros(4000, f32))
    np.testing.assert_array_equal(again["seeded"], first[1])
