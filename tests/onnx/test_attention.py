"""Attention, in the forms that exporters write, reaches the composite of `sk.nn.attention`."""

import numpy as np
import pytest
from onnx_checks import assert_alike, check, floats, parsed

import spvkit as sk
import spvkit.onnx

pytestmark = pytest.mark.device

SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t)"
WEIGHTED = "p = Softmax(x) y = MatMul(p, v)"
FORMS = {
    "BERT": f"{SCORES} d = Div(s, scale) x = Add(d, mask) {WEIGHTED}",
    "GPT-2": f"{SCORES} d = Mul(s, scale) b = Greater(mask, zero) x = Where(b, d, least) {WEIGHTED}",
    "PyTorch's scaled_dot_product_attention": """
        t = Transpose<perm = [0, 1, 3, 2]>(k) a = Mul(q, scale) b = Mul(t, scale) s = MatMul(a, b) x = Add(s, mask)
        p = Softmax(x) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)""",
    "onnxruntime's optimizer": f"""
        s = com.microsoft.FusedMatMul<alpha = 0.3, transB = 1>(q, k) x = Add(s, mask) {WEIGHTED}""",
    "the standard op": "y = Attention(q, k, v)",
    "the standard op, causal": "y = Attention<is_causal = 1>(q, k, v)",
    "the standard op, masked": "y = Attention(q, k, v, mask)",
}


def model_of(body, opset=23):
    inputs = "float[2,3,9,8] q, float[2,3,9,8] k, float[2,3,9,8] v, float[9,9] mask"
    numbers = {"scale": np.float32(0.7), "zero": np.float32(0), "least": np.float32(-1e9)}
    return parsed(f"({inputs}) => (float[2,3,9,8] y) {{ {body} }}", opset, numbers)


def operands():
    return {name: floats(2, 3, 9, 8, seed=seed) for seed, name in enumerate("qkv")} | {"mask": floats(9, 9)}


def ops_of(model, inputs):
    return {op.definition.name for op in sk.jit(lambda given: model(**given)).lower(inputs).body.walk()}


@pytest.mark.parametrize(
    ("body", "opset"), [*((body, 23) for body in FORMS.values()), (FORMS["BERT"].replace("max", "max<axis = 3>"), 11)]
)
def test_it_becomes_the_composite(body, opset):
    found = ops_of(check(model_of(body, opset), operands()), operands())
    assert "nn.attention" in found and "tensor.matmul" not in found


def test_zeroing_the_nan_weights_keeps_the_nan_of_the_values():
    inputs = operands()
    inputs["mask"][1], inputs["q"][0, 1, 2, 3], inputs["v"][1, 0, 4, 5] = -np.inf, np.nan, np.nan
    check(model_of(FORMS["PyTorch's scaled_dot_product_attention"]), inputs)


def test_a_query_that_sees_no_key_gives_zeros_in_the_standard_op():
    inputs = operands()
    inputs["mask"][1] = -np.inf
    result = spvkit.onnx.load(model_of(FORMS["the standard op, masked"]))(**inputs)["y"]
    assert_alike([result[:, :, 1]], [np.zeros((2, 3, 8), np.float32)])
