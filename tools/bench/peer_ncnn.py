"""ncnn on Vulkan, in float32. Its Python interface has no device arrays, so its times include the transfers."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import onnx
from harness import Contender
from onnx_forms import static_onnx
from workloads import MODELS, Host, Workload, repeats

_MAGIC = 7767517
_LAYERS = {
    "matmul": ["Gemm product 2 1 x0 x1 y"],
    "gelu": ["BinaryOp product 2 1 x0 x1 p 0=2", "BinaryOp total 2 1 p x2 t 0=0", "GELU gelu 1 1 t y 0=1"],
    "softmax": ["Softmax softmax 1 1 x0 y 0=1 1=1"],
    "sum": ["Reduction total 1 1 x0 y 0=0 1=1"],
    "conv": ["Convolution conv 1 1 x0 y 0={outputs} 1=3 4=1 6={weights}"],
    **dict.fromkeys(("tiny", "burst"), ["BinaryOp next 1 1 x0 y 1=1 2=1.0"]),  # noqa: RUF024
}


def prepare(workload: Workload) -> Contender:
    stem, inputs = _converted(workload) if workload.kind in MODELS else _written(workload)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(0)
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(f"{stem}.param") or net.load_model(f"{stem}.bin") or not net.opt.use_vulkan_compute:
        raise RuntimeError("it cannot load the model for Vulkan")

    def once() -> Any:
        with net.create_extractor() as extractor:
            for name, array in zip(net.input_names(), inputs, strict=True):
                extractor.input(name, ncnn.Mat(array))
            status, result = extractor.extract(net.output_names()[0])
        if status:
            raise RuntimeError(f"extract gave {status}")
        return result

    return Contender(lambda: [once() for _ in repeats(workload)], lambda: np.array(once()))


def _written(workload: Workload) -> tuple[Path, list[Host]]:
    inputs, weights = workload.inputs, workload.arrays[-1]
    layers = [f"Input x{at} 0 1 x{at}" for at in range(len(inputs))]
    layers += [layer.format(outputs=len(weights), weights=weights.size) for layer in _LAYERS[workload.kind]]
    workload.path(".ncnn.param").write_text("\n".join([str(_MAGIC), f"{len(layers)} {len(layers)}", *layers, ""]))
    workload.path(".ncnn.bin").write_bytes(bytes(4) + weights.tobytes() * (workload.kind == "conv"))
    if workload.kind in ("gelu", "sum"):
        # It is far slower on one long axis than on images.
        inputs = [array.reshape(-1, 256, 256) for array in inputs]
    return workload.path(".ncnn"), [array[0] for array in inputs] if workload.kind == "conv" else inputs


def _converted(workload: Workload) -> tuple[Path, list[Host]]:
    """pnnx cannot convert MiniLM's embedding lookup, so that is done beforehand and not timed."""
    source, inputs = static_onnx(workload), [array[0] for array in workload.inputs]
    if workload.kind == "minilm":
        model, (tokens, mask, kinds) = onnx.load(source), inputs
        tables = {table.name: table for table in model.graph.initializer}
        words, types = (
            onnx.numpy_helper.to_array(tables[f"embeddings.{name}_embeddings.weight"])
            for name in ("word", "token_type")
        )
        inputs, source = (
            [words[tokens] + types[kinds], mask[None, None].astype(np.float32)],
            workload.path("_rest.onnx"),
        )
        starts = [next(node.output[0] for node in model.graph.node if node.op_type == op) for op in ("Add", "Cast")]
        extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
        onnx.save(extractor.extract_model(starts, [model.graph.output[0].name]), source)
    if not source.with_suffix(".ncnn.param").exists():
        package = importlib.util.find_spec("pnnx")
        if not package or not package.origin:
            raise RuntimeError(f"it needs pnnx: {sys.executable} -m pip install --no-deps pnnx")
        subprocess.run([Path(package.origin).with_name("pnnx"), source, "fp16=0"], capture_output=True, check=True)
    return source.with_suffix(".ncnn"), inputs
