"""spvkit, with its default options and accurate math."""

from __future__ import annotations

from typing import Any

import numpy as np
from harness import Contender
from workloads import MODELS, Workload, repeats

import spvkit as sk

FUNCTIONS: dict[str, Any] = {
    "matmul": lambda a, b: a @ b,
    "gelu": lambda x, w, b: sk.nn.gelu(x * w + b, approximate="tanh"),
    "softmax": lambda x: sk.nn.softmax(x),
    "sum": lambda x: x.sum(),
    "conv": lambda x, w: sk.nn.conv2d(x, w, padding=1),
    **dict.fromkeys(("tiny", "burst"), lambda x: x + 1),
}


def prepare(workload: Workload) -> Contender:
    operands = list(map(sk.asarray, workload.arrays))
    if workload.kind in MODELS:
        model = sk.onnx.load(workload.published())
        names = ("pixel_values",) if workload.kind == "resnet18" else ("input_ids", "attention_mask", "token_type_ids")

        def function(*arrays: Any) -> Any:
            return next(iter(model(**dict(zip(names, arrays, strict=True))).values()))
    else:
        function = sk.jit(FUNCTIONS[workload.kind])

    def run() -> None:
        for _ in repeats(workload):
            function(*operands)
        sk.synchronize()

    return Contender(run, lambda: np.asarray(function(*operands)))
