"""Estimates how many ops a launch of a hand-written kernel runs, so that a long one can be divided.

A loop's count is computed from the launch's scalars, as in its first, middle and last workgroup. The estimate needs
only to grow as the launch's time does: the queue learns the ratio.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from spvkit.base.dtypes import DType
from spvkit.compiler.grid import Grid
from spvkit.ir.control_ops import FOR, WHILE
from spvkit.ir.core import Constant, Function, Op, Region, Value
from spvkit.ir.parallel_ops import GRID_IDS, ID

_UNKNOWN_COUNT = 16
"""For a loop that data decides."""
_SAMPLES = np.arange(3)


class WorkEstimate:
    def __init__(self, kernel: Function) -> None:
        self._body, self._size = kernel.body, kernel.attributes["workgroup_size"]
        self._needed: set[Value] = set()
        for op in reversed(list(kernel.body.walk())):
            if op.definition is FOR:
                self._needed.add(op.operands[0])
            elif op.definition.numpy and not self._needed.isdisjoint(op.results):
                self._needed.update(op.operands)
        self.parameters = [value for value in kernel.body.arguments if value in self._needed]
        """The scalars that it depends on."""

    def of(self, groups: Grid, scalars: Mapping[Value, Any]) -> int:
        """A scalar that is not given counts as data."""
        known = {
            value: np.array(scalars[value], value.dtype.dtype)
            for value in self.parameters
            if isinstance(scalars.get(value), int | float) and isinstance(value.type, DType) and value.type.is_basic
        }
        with np.errstate(all="ignore"):
            return prod(groups) * prod(self._size) * max(self._ops(self._body, known, groups), 1)

    def _ops(self, region: Region, known: dict[Value, Any], groups: Grid) -> int:
        total = len(region.ops)
        for op in region.ops:
            count = _UNKNOWN_COUNT if op.definition in (FOR, WHILE) else 1
            if op.definition is FOR and (counts := _number(op.operands[0], known)) is not None:
                known[op.regions[0].arguments[0]], count = counts // 2, max(int(counts.max()), 0)
            elif op.results and op.results[0] in self._needed:
                known[op.results[0]] = self._evaluate(op, known, groups)
            for inner in op.regions:
                total += count * self._ops(inner, known, groups)
        return total

    def _evaluate(self, op: Op, known: Mapping[Value, Any], groups: Grid) -> Any:
        if op.definition is ID and (kind := op.attributes["kind"]) in GRID_IDS:
            count, size = groups[op.attributes["axis"]], self._size[op.attributes["axis"]]
            group = _SAMPLES * (count - 1) // 2
            ids = {"global_id": group * size, "local_id": 0, "group_id": group, "num_groups": count}
            return np.asarray(ids[kind]).astype(np.int32)
        operands = [_number(operand, known) for operand in op.operands]
        if not op.definition.numpy or any(operand is None for operand in operands):
            return None
        return np.asarray(op.definition.numpy(*operands, **op.attributes))


def _number(value: Value, known: Mapping[Value, Any]) -> Any:
    return np.array(value.number, value.dtype.dtype) if isinstance(value, Constant) else known.get(value)
