"""Affine maps, applied to indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from spvkit.mlir.attributes import AffineMap
from spvkit.mlir.ir import Refusal
from spvkit.mlir.levels.indices import Index, ceiling_divide

_OPERATORS: dict[str, Callable[[Any, Any], Index]] = {
    "+": operator.add,
    "*": operator.mul,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": ceiling_divide,
}


def applied(map: AffineMap, inputs: Sequence[Index]) -> list[Index]:
    def value(expression: Any) -> Index:
        if isinstance(expression, int):
            return expression
        name, *parts = expression
        return inputs[parts[0]] if name == "input" else _OPERATORS[name](value(parts[0]), value(parts[1]))

    if len(inputs) != map.inputs:
        raise Refusal(f"has {len(inputs)} indices for a map that takes {map.inputs}")
    return [value(result) for result in map.results]
