"""Sums and products that may flush subnormal numbers in float64, as all arithmetic may in float32.

Keeping them costs a test and a slow path for each op, which would be most of a filter's time. The rounding is the same.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.ir.opdef import REGISTRY


def _flushing(name: str) -> Callable[[Array, Any], Array]:
    def function(a: Array, b: Any) -> Array:
        if a.dtype is not sk.float64:
            return sk.asarray(getattr(sk, name)(a, b))
        return tracing.map_elements(REGISTRY[f"native.exact_{name}"], [a, b], [a.dtype] * 2, a.dtype)

    return function


add, subtract, multiply = map(_flushing, ("add", "subtract", "multiply"))
