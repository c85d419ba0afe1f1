"""Finds the runs of a block's ops that must be, or are better as, one kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spvkit.mlir.attributes import Space
from spvkit.mlir.ir import Block, Op, Value

_STORES = ("memref.store", "affine.store", "memref.atomic_rmw", "cf.assert")
_SCALAR_DIALECTS = ("arith", "math", "index", "affine", "memref", "tensor", "cf")


def kernel_segments(block: Block) -> Iterator[tuple[Sequence[Op], Sequence[Value], bool]]:
    """Each op by itself; or some ops, those of their results that are used later, and True."""
    ops, start = block.body, 0
    last_use = {value: at for at, op in enumerate(block.ops) for inner in _with_nested(op) for value in inner.operands}
    while start < len(ops):
        stop = _end_of_lifetime(ops, start, last_use) or _end_of_stores(ops, start)
        results = [value for op in ops[start:stop] for value in op.results if last_use.get(value, 0) >= stop]
        yield ops[start : stop or start + 1], results, bool(stop)
        start = stop or start + 1


def _with_nested(op: Op) -> Iterator[Op]:
    return Block([], [op]).walk()


def _lives_in_a_kernel(op: Op) -> bool:
    return op.name in ("memref.alloc", "memref.alloca") and op.type.space in (Space.WORKGROUP, Space.PRIVATE)


def _end_of_lifetime(ops: Sequence[Op], start: int, last_use: dict[Value, int]) -> int:
    """Workgroup and private memory end with their kernel."""
    if not _lives_in_a_kernel(ops[start]):
        return 0
    stop, held = start + 1, set[Value]()
    for at in range(start, len(ops)):
        if at < stop and (_lives_in_a_kernel(ops[at]) or not held.isdisjoint(ops[at].operands)):
            held.update(memrefs := [value for value in ops[at].results if value.type.kind == "memref"])
            stop = max([stop, *(last_use.get(value, 0) + 1 for value in memrefs)])
    return min(stop, len(ops))


def _end_of_stores(ops: Sequence[Op], start: int) -> int:
    """Each store of a scalar would otherwise be a dispatch."""
    stop = 0
    for at in range(start, len(ops) if ops[start].name in _STORES else 0):
        op = ops[at]
        is_scalar = op.name.startswith(_SCALAR_DIALECTS) and all(value.type.kind == "scalar" for value in op.results)
        if op.name not in _STORES and (op.regions or not op.results or not is_scalar):
            break
        stop = at + 1 if op.name in _STORES else stop
    return stop
