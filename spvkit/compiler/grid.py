"""Runs a grid that is past a device's limit as several dispatches, each told where it stands in the whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import TypeAlias

from spvkit.base.dtypes import int32
from spvkit.base.target import Target
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Function, Op, Region, Value, constant
from spvkit.ir.layouts import GRID
from spvkit.ir.parallel_ops import ID
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import memory_type

Grid: TypeAlias = tuple[int, int, int]

_FIRST = [f"groups.first{axis}" for axis in range(3)]
_TOTAL = [f"groups.total{axis}" for axis in range(3)]
MEMBERS = (*_FIRST, *_TOTAL)


def exceeds(groups: Grid, target: Target) -> bool:
    x, y, z = target.max_groups
    return groups[0] > x or groups[1] > y or groups[2] > z


def reads_grid_size(kernel: Function) -> bool:
    """`offset_ids` makes such a kernel take it as push constants, so that the queue is free to divide its launches."""
    reads = any(op.definition is ID and op.attributes["kind"] == "num_groups" for op in kernel.body.walk())
    return reads and not is_indirect(kernel)


def as_indirect(kernel: Function) -> Function:
    """The kernel for a grid that is in a buffer. Its launch is never divided, and nothing is proved of it."""
    body = Region([*kernel.body.arguments, Value(memory_type("buffer", int32), name=GRID)])
    body.ops = kernel.body.ops
    return kernel.with_body(body)


def is_indirect(kernel: Function) -> bool:
    return any(value.name == GRID for value in kernel.body.arguments)


def pieces(groups: Grid, target: Target) -> Iterator[tuple[Grid, dict[str, int]]]:
    """The size of each dispatch, and the values of MEMBERS for it."""
    limits = target.max_groups
    if not exceeds(groups, target) and 0 not in groups:
        yield groups, dict(zip(MEMBERS, (0, 0, 0, *groups), strict=True))
        return
    for first in product(*(range(0, total, limit) for total, limit in zip(groups, limits, strict=True))):
        x, y, z = (min(limit, total - start) for total, limit, start in zip(groups, limits, first, strict=True))
        yield (x, y, z), dict(zip(MEMBERS, (*first, *groups), strict=True))


def share(work: int, piece: Sequence[int], whole: Sequence[int]) -> int:
    """The queue learns a pipeline's speed from this, so a short last piece must not claim more than it does."""
    return work * prod(piece) // max(prod(whole), 1)


def offset_ids(function: Function) -> Function:
    rewriter = _Offset(function.attributes["workgroup_size"])
    shifted = rewriter.function(function)
    shifted.body.arguments += rewriter.first + rewriter.total
    return shifted


class _Offset(Rewriter):
    def __init__(self, workgroup_size: Grid) -> None:
        super().__init__()
        self.workgroup_size = workgroup_size
        self.first = [Value(int32, name=name) for name in _FIRST]
        self.total = [Value(int32, name=name) for name in _TOTAL]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        results = super().rewrite(op, operands)
        if op.definition is ID:
            kind, axis = op.attributes["kind"], op.attributes["axis"]
            if kind == "num_groups":
                return [self.total[axis]]
            if kind in ("group_id", "global_id"):
                scale = constant(self.workgroup_size[axis] if kind == "global_id" else 1, int32)
                return [self.builder(ops.ADD, results[0], self.builder(ops.MULTIPLY, self.first[axis], scale))]
        return results
