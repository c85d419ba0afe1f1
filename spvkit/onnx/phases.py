"""Completes `atan2` where a graph takes the phase of a spectrum.

PyTorch exports it as `Atan(y / x)`, plus π where `x < 0 < y` and minus π where `x < 0` otherwise. That is NaN at 0,
and -π on the negative real axis, where PyTorch gives 0 and π. A real signal's spectrum has such bins: the first and the
middle one are real, and a constant frame leaves most at 0. Rounding noise hides them in onnxruntime, but spvkit's
transform is exact there. Anywhere else these ops keep their literal meaning.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spvkit.onnx.graph import Node

_MOVES = {"Cast", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


def with_whole_phases(nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes are in order."""
    spectra: set[str] = set()
    for node in nodes:
        if node.op in ("STFT", "DFT") or (node.op in _MOVES and spectra.intersection(node.inputs[:1])):
            spectra.update(node.outputs)
    tangents = {name for node in nodes if node.op == "Atan" for name in node.inputs}
    slopes = {n for n in nodes if n.op == "Div" and tangents.intersection(n.outputs) and spectra.issuperset(n.inputs)}
    imaginary = {node.inputs[:1] for node in slopes}

    def completed(node: Node) -> Node:
        if node.op == "Greater" and node.inputs[:1] in imaginary:
            return replace(node, op="GreaterOrEqual")
        return replace(node, op="spvkit.Slope") if node in slopes else node

    return list(map(completed, nodes))
