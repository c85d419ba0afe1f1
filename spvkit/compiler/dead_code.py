"""Removes, in place, what no write and no result depends on: ops, results of branches, and values that loops carry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.core import Function, Op, Region, Value
from spvkit.ir.opdef import Effect

_Item = TypeVar("_Item")


def remove_dead_code(function: Function) -> None:
    needs: dict[Op | Value, list[Op | Value]] = {}
    pending: list[Op | Value] = list(function.body.yields)
    _collect(function.body, [], needs, pending)
    live: set[Op | Value] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
    _sweep(function.body, live)


def _collect(
    region: Region, parent: list[Op], needs: dict[Op | Value, list[Op | Value]], roots: list[Op | Value]
) -> None:
    for op in region.ops:
        if op.definition.effect in (Effect.WRITE, Effect.CHECK):
            roots.append(op)
        if not op.regions:
            needs[op] = [*parent, *op.operands]
            needs.update(dict.fromkeys(op.results, [op]))  # noqa: RUF024
            continue
        needs[op] = [*parent, *(op.regions[0].yields if op.definition is WHILE else op.operands[:1])]
        # Whatever stands for one result, inside the regions or out, lives and dies together.
        for together in zip(op.results, *_columns(op), strict=True):
            defined = [together[0], *together[1 : 1 + _argument_columns(op)]]
            needs.update(dict.fromkeys(defined, [op, *together]))  # noqa: RUF024
        for inner in op.regions:
            _collect(inner, [op], needs, roots)


def _argument_columns(op: Op) -> int:
    return 0 if op.definition is IF else len(op.regions)


def _columns(op: Op) -> list[Sequence[Value]]:
    """The lists that run parallel to a control op's results, those of region arguments first."""
    if op.definition is IF:
        return [region.yields for region in op.regions]
    skipped = op.definition is FOR
    return [*(region.arguments[skipped:] for region in op.regions), op.regions[-1].yields, op.operands[skipped:]]


def _sweep(region: Region, live: set[Op | Value]) -> None:
    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        if not op.regions:
            continue
        keep = [result in live for result in op.results]
        op.results = tuple(_kept(op.results, keep))
        if op.definition is not IF:
            op.operands = tuple(_kept(op.operands, keep))
        for inner in op.regions:
            if op.definition is not IF:
                inner.arguments = _kept(inner.arguments, keep)
            if op.definition is IF or inner is op.regions[-1]:
                inner.yields = _kept(inner.yields, keep)
            _sweep(inner, live)


def _kept(items: Sequence[_Item], keep: list[bool]) -> list[_Item]:
    """`keep` applies to the last items; any before those stay."""
    flags = [True] * (len(items) - len(keep)) + keep
    return [item for item, flag in zip(items, flags, strict=True) if flag]
