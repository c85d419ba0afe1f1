"""The rules of the Fourier transform. Its matrix is symmetric, so it is its own transpose."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.rearranging import padded
from spvkit.nn.windows import along
from spvkit.transforms.registry import Linear, apply, batch_rule, transpose_rule


@transpose_rule("fft.transform")
def _transform(cotangent: Array, x: Linear, axis: int, from_half: bool, to_half: bool, **attributes: Any) -> None:
    terms = apply("fft.transform", cotangent, axis=axis, from_half=False, to_half=from_half, **attributes)
    if from_half:
        # Each term stood for its mirror image too, unless it is its own.
        number = along(axis, terms.ndim, terms.shape[axis])
        terms = sk.where((number == 0) | (2 * number == attributes["length"]), terms, terms + terms)
    x.add(padded(terms, [(0, wanted - own) for wanted, own in zip(x.shape, terms.shape, strict=True)], 0))


@batch_rule("fft.transform")
def _batched_transform(x: Array, axis: int, **attributes: Any) -> Any:
    return apply("fft.transform", x, axis=axis + 1, **attributes)
