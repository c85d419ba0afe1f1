"""Small ONNX models from text, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import spvkit.onnx


def parsed(text, opset=21, weights=None):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    proto = onnx.parser.parse_model(f"{header} model {text}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items())
    return proto


def expected_of(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Its optimizer would replace some quantized ops by others that round differently.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


def assert_alike(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        if isinstance(wanted, list):
            assert_alike(result, wanted)
        else:
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(np.asarray(result), wanted, rtol=0, atol=1e-5 * scale, strict=True)


def check(proto, *calls):
    """One loaded model takes all the calls, so that a plan kept from one could spoil another."""
    model = spvkit.onnx.load(proto)
    for inputs in calls:
        assert_alike(model(**inputs).values(), expected_of(proto, inputs))
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(dtype, low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)
