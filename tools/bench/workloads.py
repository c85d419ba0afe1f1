"""The workloads on which spvkit and its peers are compared, all in float32."""

from __future__ import annotations

import sys
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Host: TypeAlias = np.ndarray[Any, Any]

_TOOLS = Path(__file__).parents[1]
FOLDER = _TOOLS.parent / "build" / "bench"
"""For downloaded models, and what the peers' converters make of them."""
MODELS = ("resnet18", "minilm")


class Workload:
    """`kind` is the work, which a peer may have a method for. A convolution's weights are a constant of it."""

    def __init__(self, name: str, kind: str, shapes: list[tuple[int, ...]], operations: int = 0) -> None:
        self.name, self.kind, self.shapes, self.operations = name, kind, shapes, operations

    @property
    def arrays(self) -> list[Host]:
        random = np.random.default_rng(0)
        if self.kind == "minilm":
            tokens = random.integers(1000, 30000, self.shapes[0])
            return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
        draw = random.random if self.kind == "sum" else random.standard_normal
        return [draw(shape, np.float32) for shape in self.shapes]

    @property
    def inputs(self) -> list[Host]:
        return self.arrays[:1] if self.kind == "conv" else self.arrays

    @property
    def traffic(self) -> int:
        """The bytes that must be read and written."""
        return 4 * sum(map(prod, self.shapes)) + 4 * self.expected.size

    @cached_property
    def expected(self) -> Host:
        if self.kind not in MODELS:
            return on_host(self.kind, *(array.astype(np.float64) for array in self.arrays))
        import onnxruntime

        session = onnxruntime.InferenceSession(self.published(), providers=["CPUExecutionProvider"])
        names = (input.name for input in session.get_inputs())
        result: Host = session.run(None, dict(zip(names, self.arrays, strict=True)))[0]
        return result

    def path(self, suffix: str) -> Path:
        FOLDER.mkdir(parents=True, exist_ok=True)
        return FOLDER / ("_".join([self.kind, *("x".join(map(str, shape)) for shape in self.shapes)]) + suffix)

    def published(self) -> Path:
        """A model as its users have it, with symbolic sizes."""
        if not (path := self.path("").with_name(f"{self.kind}.onnx")).exists():
            sys.path.append(str(_TOOLS))
            from export_models import export

            export(self.kind, FOLDER)
        return path


def on_host(kind: str, *arrays: Host) -> Any:
    x = arrays[0]
    if kind == "matmul":
        return x @ arrays[1]
    if kind == "gelu":
        t = x * arrays[1] + arrays[2]
        return 0.5 * t * (1 + np.tanh(0.7978845608028654 * (t + 0.044715 * t * t * t)))
    if kind == "softmax":
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
    if kind == "conv":
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
        return np.tensordot(arrays[1], windows, ((1, 2, 3), (0, 3, 4)))[None]
    return x.sum(keepdims=True) if kind == "sum" else x + 1


def matmul(m: int, k: int, n: int) -> Workload:
    return Workload(f"matmul {m}³" if m == k == n else f"matmul {m}x{k}x{n}", "matmul", [(m, k), (k, n)], 2 * m * k * n)


HEADLINE = [
    matmul(512, 512, 512),
    matmul(1024, 1024, 1024),
    Workload("GELU of x·w + b, 4M", "gelu", [(1 << 22,)] * 3),
    Workload("softmax 2048x1024", "softmax", [(2048, 1024)]),
    Workload("sum, 4M", "sum", [(1 << 22,)]),
    Workload("conv 3x3, 64 to 64, 56²", "conv", [(1, 64, 56, 56), (64, 64, 3, 3)], 2 * 64 * 64 * 9 * 56 * 56),
    Workload("ResNet-18, batch 1", "resnet18", [(1, 3, 224, 224)], 2 * 1_814_073_344),
    Workload("MiniLM, 128 tokens", "minilm", [(1, 128)], 2 * 6 * 128 * (12 * 384 * 384 + 2 * 128 * 384)),
]
LAUNCHES = 200
TINY = [
    Workload(f"{LAUNCHES} launches, each with a wait", "tiny", [(64,)]),
    Workload(f"{LAUNCHES} launches, one wait", "burst", [(64,)]),
]
"""`x + 1` on 64 elements."""


def waits(workload: Workload) -> range:
    """The runs that are timed as one."""
    return range(LAUNCHES if workload.kind == "tiny" else 1)


def repeats(workload: Workload) -> range:
    """The launches before each wait."""
    return range(LAUNCHES if workload.kind == "burst" else 1)
