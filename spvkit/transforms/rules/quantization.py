"""The rules of a product with packed weights, which is linear in its vectors."""

from __future__ import annotations

from typing import Any

from spvkit.api.array.array import Array
from spvkit.quantization.decoding import all_rows, times_rows
from spvkit.transforms.registry import Arrays, Tangents, batch_rule, is_shared, jvp_rule, merged, transpose_rule


@jvp_rule("quantization.matmul")
def _jvp(x: Arrays, t: Tangents, y: Arrays, format: str) -> Array:
    return times_rows(t[0], x[1], format=format)


@transpose_rule("quantization.matmul")
def _transpose(cotangent: Array, x: Any, words: Array, format: str) -> None:
    x.add(cotangent @ all_rows(words, format))


@batch_rule("quantization.matmul")
def _batch(x: Array, words: Array, format: str) -> Any:
    if not is_shared(words):
        return NotImplemented
    y = times_rows(merged(x), words[0, ...], format=format)
    return y.reshape(*x.shape[:2], y.shape[1])
