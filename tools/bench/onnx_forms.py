"""Each workload as an ONNX file with fixed shapes, for the peers that need one."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from workloads import MODELS, Workload

_NODES = {
    "matmul": "y = MatMul(x0, x1)",
    "gelu": 'p = Mul(x0, x1) t = Add(p, x2) y = Gelu<approximate = "tanh">(t)',
    "softmax": "y = Softmax(x0)",
    "sum": "y = ReduceSum(x0)",
    "conv": "y = Conv<pads = [1, 1, 1, 1], kernel_shape = [3, 3]>(x0, weights)",
    **dict.fromkeys(("tiny", "burst"), "one = Constant<value = float {1}>() y = Add(x0, one)"),
}


def static_onnx(workload: Workload) -> Path:
    if not (path := workload.path(".onnx")).exists():
        onnx.save(_pinned(workload, path) if workload.kind in MODELS else _written(workload), path)
    return path


def _written(workload: Workload) -> onnx.ModelProto:
    inputs = ", ".join(f"float{list(array.shape)} x{at}" for at, array in enumerate(workload.inputs))
    graph = f"main ({inputs}) => (float{list(workload.expected.shape)} y) {{ {_NODES[workload.kind]} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}')
    if workload.kind == "conv":
        model.graph.initializer.append(numpy_helper.from_array(workload.arrays[1], "weights"))
    return model


def _pinned(workload: Workload, scratch: Path) -> onnx.ModelProto:
    """With its shape arithmetic and batch norms folded, as a user of those peers would prepare it."""
    model = onnx.load(workload.published())
    if model.opset_import[0].version < 17:
        model = onnx.version_converter.convert_version(model, 17)
    version = model.opset_import[0].version
    del model.graph.value_info[:]
    values = *model.graph.input, model.graph.output[0]
    for value, array in zip(values, (*workload.inputs, workload.expected), strict=True):
        value.CopyFrom(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, array.shape))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch)
    onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=["MatMulAddFusion"])
    model = onnx.load(scratch)
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", version))
    return model


def with_int32_inputs(workload: Workload) -> Path:
    model, path = onnx.load(static_onnx(workload)), workload.path(".int32.onnx")
    del model.graph.value_info[:]
    for value in model.graph.input:
        if value.type.tensor_type.elem_type == TensorProto.INT64:
            value.type.tensor_type.elem_type = TensorProto.INT32
    onnx.save(model, path)
    return path
