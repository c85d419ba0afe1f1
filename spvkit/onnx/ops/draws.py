"""Random tensors. They are drawn outside the trace, so that every call of a model gets new ones."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.base.dtypes import DType
from spvkit.onnx.registry import op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import NeedsData, Value, converted, dtype_of, setting
from spvkit.tensor.trace import active_trace


def _drawn(distribution: str, parameters: tuple[float, float], shape: Any, dtype: DType, seed: float | None) -> Value:
    if active_trace():
        raise NeedsData
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    device, generators = setting.get().device, setting.get().generators
    generator = generators.get(bits) or generators.setdefault(bits, sk.random.default_rng(bits, device=device))
    draw = getattr(generator, distribution)
    return converted(draw(*parameters, size=tuple(shape), dtype=dtype.accumulator), dtype)


def _form(like: Any, shape: list[int], dtype: int) -> tuple[Any, DType]:
    if like is None:
        return shape, element_type(dtype or 1)
    return like.shape, element_type(dtype) if dtype else dtype_of(like)


@op("RandomNormal", "RandomNormalLike")
def normal(
    like: Any = None, *, shape: Any = (), dtype: int = 0, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    return _drawn("normal", (mean, scale), *_form(like, shape, dtype), seed)


@op("RandomUniform", "RandomUniformLike")
def uniform(
    like: Any = None, *, shape: Any = (), dtype: int = 0, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    return _drawn("uniform", (low, high), *_form(like, shape, dtype), seed)
