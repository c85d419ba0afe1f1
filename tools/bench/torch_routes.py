"""PyTorch models on the device: eager, compiled, and exported to ONNX. Then the Python time of one eager op."""

from __future__ import annotations

import copy
import io
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from harness import Contender, check, figure, race, table
from torch import nn
from torch_blocks import ResidualBlock, TransformerBlock

import spvkit as sk
import spvkit.onnx
from spvkit.torch.graphs import backend

_ROUNDS, _CALLS = 7, 100


def _contender(call: Callable[[], Any], fetch: Callable[[Any], Any]) -> Contender:
    return Contender(lambda: (call(), sk.synchronize()), lambda: np.asarray(fetch(call())))


def _routes(model: nn.Module, x: torch.Tensor) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (x,), file := io.BytesIO(), dynamo=False, output_names=["y"])
    loaded, array = spvkit.onnx.load(onnx.load_from_string(file.getvalue())), sk.asarray(x.numpy())
    own, tensor = copy.deepcopy(model).to("spvkit"), x.to("spvkit")
    compiled = torch.compile(own, backend=backend, dynamic=False)
    contenders = {
        "eager": _contender(lambda: own(tensor), torch.Tensor.cpu),
        "compiled": _contender(lambda: compiled(tensor), torch.Tensor.cpu),
        "ONNX": _contender(lambda: loaded(array), lambda results: sk.tree.leaves(results)[0]),
    }
    times = race({name: check(name, each, model(x).numpy()) for name, each in contenders.items()}, _ROUNDS)
    ratios = times["eager"] / times["compiled"], times["compiled"] / times["ONNX"]
    return [*(figure(1e3 * seconds) for seconds in times.values()), *(f"{ratio:.2f}" for ratio in ratios)]


def _microseconds(call: Callable[[], Any]) -> float:
    """Of this thread, which leaves out the driver's."""
    times = []
    for _ in range(_ROUNDS):
        start = time.thread_time()
        for _ in range(_CALLS):
            call()
        times.append(time.thread_time() - start)
        sk.synchronize()
    return 1e6 * sorted(times)[_ROUNDS // 2] / _CALLS


@torch.no_grad()
def main() -> None:
    models = {
        "Transformer block, 128 tokens of 384": (TransformerBlock(384, 6), torch.randn(1, 128, 384)),
        "Transformer block, 16 tokens of 64": (TransformerBlock(64, 4), torch.randn(1, 16, 64)),
        "Residual block, 64 channels of 56 by 56": (ResidualBlock(64), torch.randn(1, 64, 56, 56)),
    }
    heading = "Model", "Eager, ms", "Compiled, ms", "ONNX, ms", "Eager / compiled", "Compiled / ONNX"
    print(f"On {sk.default_device().name}.\n")
    print(table(heading, [[name, *_routes(*pair)] for name, pair in models.items()]), end="\n\n")
    x, y = torch.ones(2, 8, 8, device="spvkit").unbind()
    calls = {
        "x + y": lambda: x + y,
        "x * 0.5": lambda: x * 0.5,
        "x.relu_()": x.relu_,
        "x @ y": lambda: x @ y,
        "x.sum(1)": lambda: x.sum(1),
        "x.view(64)": lambda: x.view(64),
    }
    print(table(("Eager op", "µs"), [[f"`{name}`", figure(_microseconds(call))] for name, call in calls.items()]))


if __name__ == "__main__":
    main()
