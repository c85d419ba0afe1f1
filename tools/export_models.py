"""Writes ResNet-18 and DistilGPT2, which are published as safetensors, as ONNX models, and fetches MiniLM.

    python tools/export_models.py FOLDER [resnet18] [distilgpt2] [minilm]

Needs onnx, huggingface_hub and safetensors. The batch size and the lengths are symbolic.
"""

from __future__ import annotations

import argparse
import math
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Weights = Mapping[str, np.ndarray]


class Builder:
    """`builder.Add(x, y)` adds a node. An operand is the name of a value or of a weight, or else a constant."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.graph = onnx.GraphProto(name="main")
        self.stored: set[str] = set()

    def input(self, name: str, element: int, *shape: int | str) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, value: str, *shape: int | str) -> None:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def __getattr__(self, op: str) -> Callable[..., str]:
        def add(*operands: Any, **attributes: Any) -> str:
            name = f"{op}_{len(self.graph.node)}"
            self.graph.node.append(helper.make_node(op, list(map(self._name, operands)), [name], name, **attributes))
            return name

        return add

    def _name(self, operand: Any) -> str:
        if not isinstance(operand, str):
            name = f"constant_{len(self.graph.initializer)}"
            array = np.asarray(operand, np.float32 if isinstance(operand, float) else np.int64)
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        if operand in self.weights and operand not in self.stored:
            self.stored.add(operand)
            self.graph.initializer.append(numpy_helper.from_array(self.weights[operand], operand))
        return operand

    def model(self) -> onnx.ModelProto:
        return helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def resnet(weights: Weights) -> onnx.ModelProto:
    """A ResNet of basic blocks, from weights with timm's and torchvision's names."""
    g = Builder(weights)

    def normalized_conv(x: str, conv: str, norm: str, stride: int) -> str:
        margin = weights[f"{conv}.weight"].shape[-1] // 2
        x = g.Conv(x, f"{conv}.weight", pads=[margin] * 4, strides=[stride] * 2)
        return g.BatchNormalization(
            x, *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        )

    x = g.input("pixel_values", TensorProto.FLOAT, "batch", 3, "height", "width")
    x = g.MaxPool(g.Relu(normalized_conv(x, "conv1", "bn1", 2)), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for block in sorted(name.removesuffix(".conv1.weight") for name in weights if name.endswith(".conv1.weight")):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = g.Relu(normalized_conv(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        y = normalized_conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        x = g.Relu(g.Add(y, normalized_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x))
    logits = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), "fc.weight", "fc.bias", transB=1)
    g.output("logits", logits, "batch", len(weights["fc.bias"]))
    return g.model()


def gpt2(weights: Weights, heads: int = 12) -> onnx.ModelProto:
    """One step of a GPT-2 decoder: it takes the keys and values of the past, and gives them back extended."""
    g = Builder({name.removeprefix("transformer."): array for name, array in weights.items()})
    words, width = g.weights["wte.weight"].shape

    def linear(x: str, name: str) -> str:
        return g.Add(g.MatMul(x, f"{name}.weight"), f"{name}.bias")

    def norm(x: str, name: str) -> str:
        return g.LayerNormalization(x, f"{name}.weight", f"{name}.bias")

    ids = g.input("input_ids", TensorProto.INT64, "batch", "length")
    mask = g.input("attention_mask", TensorProto.INT64, "batch", "total")
    total = g.Gather(g.Shape(mask), 1)
    positions = g.Range(g.Sub(total, g.Gather(g.Shape(ids), 1)), total, 1)
    is_earlier = g.LessOrEqual(g.Range(0, total, 1), g.Unsqueeze(positions, [1]))
    is_visible = g.And(is_earlier, g.Unsqueeze(g.Cast(mask, to=TensorProto.BOOL), [1, 2]))
    x = g.Add(g.Gather("wte.weight", ids), g.Gather("wpe.weight", positions))
    presents = {}
    for layer in range(sum(name.endswith(".ln_1.weight") for name in g.weights)):
        mixed = g.Reshape(linear(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn"), [0, 0, 3, heads, -1])
        query, *fresh = (g.Transpose(g.Gather(mixed, part, axis=2), perm=[0, 2, 1, 3]) for part in range(3))
        for kind, new in zip(("key", "value"), fresh, strict=True):
            past = g.input(f"past_key_values.{layer}.{kind}", TensorProto.FLOAT, "batch", heads, "past", width // heads)
            presents[f"present.{layer}.{kind}"] = g.Concat(past, new, axis=2)
        keys, values = list(presents.values())[-2:]
        scores = g.Div(g.MatMul(query, g.Transpose(keys, perm=[0, 1, 3, 2])), math.sqrt(width // heads))
        shares = g.Softmax(g.Where(is_visible, scores, float(np.finfo(np.float32).min)))
        attended = g.Reshape(g.Transpose(g.MatMul(shares, values), perm=[0, 2, 1, 3]), [0, 0, width])
        x = g.Add(x, linear(attended, f"h.{layer}.attn.c_proj"))
        hidden = g.Gelu(linear(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"), approximate="tanh")
        x = g.Add(x, linear(hidden, f"h.{layer}.mlp.c_proj"))
    g.output("logits", g.MatMul(norm(x, "ln_f"), g.Transpose("wte.weight")), "batch", "length", words)
    for name, value in presents.items():
        g.output(name, value, "batch", heads, "total", width // heads)
    return g.model()


def export(name: str, folder: Path) -> Path:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    path = folder / f"{name}.onnx"
    if name == "minilm":
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    else:
        repository, build = _EXPORTED[name]
        onnx.save(build(load_file(hf_hub_download(repository, "model.safetensors"))), path)
    return path


_EXPORTED = {"resnet18": ("timm/resnet18.a1_in1k", resnet), "distilgpt2": ("distilbert/distilgpt2", gpt2)}
NAMES = (*_EXPORTED, "minilm")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no model {min(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.names or NAMES:
        print(export(chosen, arguments.folder))
