"""Arithmetic on shapes whose lengths vary, which no NumPy array can hold."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from spvkit.ir.lengths import Length, fixed, maximum, minimum, varies


@dataclass(frozen=True, eq=False)
class Sizes:
    """A known tensor of integers, of which some vary. Whatever takes it as a NumPy array fixes those."""

    items: Sequence[Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(fixed(list(self.items)), dtype or self.dtype).reshape(self.shape)

    @property
    def size(self) -> int:
        return len(self.items)

    def must_vary(self) -> bool:
        return any(type(item) is Length and item.must_vary() for item in self.items)


def tensor_of(items: Sequence[Any], shape: tuple[int, ...], dtype: Any = np.int64) -> Any:
    """An item that its type could not hold wraps around, as a number."""
    if varies(*items) and all(int(np.iinfo(dtype).min) <= item <= int(np.iinfo(dtype).max) for item in items):
        return Sizes(items, shape, np.dtype(dtype))
    return (
        np.array([(item + 2**63) % 2**64 - 2**63 for item in fixed(list(items))], np.int64).astype(dtype).reshape(shape)
    )


def plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Sizes) else value


def _truncated(a: Any, b: Any) -> Any:
    return abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Abs": abs,
    "Where": lambda holds, a, b: a if holds else b,
    "Max": lambda *items: reduce(maximum, items),
    "Min": lambda *items: reduce(minimum, items),
}
_REDUCTIONS: dict[str, Callable[[Sequence[Any]], Any]] = {
    **{"ReduceProd": math.prod, "ReduceSum": sum},
    **{"ReduceMax": partial(reduce, maximum), "ReduceMin": partial(reduce, minimum)},
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    **{"Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt},
    **{"LessOrEqual": operator.le, "GreaterOrEqual": operator.ge},
}
_MOVING = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_INTEGERS = {6: np.int32, 7: np.int64}
"""By their numbers in TensorProto."""


def folded(op: str, inputs: Sequence[Any], attributes: dict[str, Any], run: Callable[[list[Any]], list[Any]]) -> Any:
    """The results of a node whose inputs are all known, or None if it needs their values. `run` is its importer."""
    first, table = inputs[0], list[Any]()

    def numbered(x: Any) -> np.ndarray[Any, Any]:
        """The positions of its items in the table."""
        table.extend(x.items if isinstance(x, Sizes) else x.reshape(-1).tolist())
        return np.arange(len(table) - x.size, len(table)).reshape(x.shape)

    if op in _MOVING and (op == "Concat" or isinstance(first, Sizes)):
        count = len(inputs) if op == "Concat" else 1
        moved = run([*map(numbered, inputs[:count]), *map(plain, inputs[count:])])
        if all(isinstance(each, np.ndarray) for each in moved):
            return [tensor_of([table[at] for at in each.flat], each.shape, first.dtype) for each in moved]
    elif op == "CastLike" and isinstance(first, Sizes) and inputs[1].dtype in _INTEGERS.values():
        return [tensor_of(first.items, first.shape, inputs[1].dtype)]
    elif op == "Cast" and attributes.get("to") in _INTEGERS:
        return [tensor_of(first.items, first.shape, _INTEGERS[attributes["to"]])]
    elif op in _REDUCTIONS and len(first.shape) == len(inputs) == 1 and not attributes.get("noop_with_empty_axes"):
        return [tensor_of([_REDUCTIONS[op](first.items)], (1,) * attributes.get("keepdims", 1), first.dtype)]
    elif (function := _ELEMENTWISE.get(op) or _COMPARISONS.get(op)) and not attributes.get("fmod"):
        places = np.broadcast_arrays(*map(numbered, inputs))
        operands = [[table[at] for at in each.flat] for each in places]
        if op not in ("Div", "Mod") or all(operands[1]):
            dtype = bool if op in _COMPARISONS else inputs[-1].dtype
            return [tensor_of(list(map(function, *operands)), places[0].shape, dtype)]
    return None
