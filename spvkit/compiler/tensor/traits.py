"""What fusion needs to know of ops before it places them."""

from __future__ import annotations

from math import prod

from spvkit.ir.core import Constant, Op, Value
from spvkit.ir.lengths import typical
from spvkit.ir.scalar_ops import FLOAT_FUNCTIONS, FLOOR_DIVIDE, POW, REMAINDER, SHIFT_RIGHT
from spvkit.tensor.indexed_ops import CHECK
from spvkit.tensor.primitives import (
    CONTRACTIONS,
    GENERATED,
    MAP,
    REDUCE,
    SPLAT,
    VIEW,
    layout_of,
    tensor_of,
    viewed_tensor,
)

_MAX_FORMULA = 32
_MAX_PARTS = 4
"""The most stored tensors that a decode reads: values, scales, zero points, and a scale of the scales."""
EXPENSIVE = {op.name for op in (*FLOAT_FUNCTIONS, POW, FLOOR_DIVIDE, REMAINDER)}


def length(op: Op) -> int:
    """What it counts for in a kernel's length. A function of wider numbers takes more code, and a constant none."""
    if op.definition is SPLAT and isinstance(op.operands[0], Constant):
        return 0
    return max(op.results[0].dtype.itemsize, 4) if op.attributes.get("op") in EXPENSIVE else 1


def bytes_added(op: Op) -> int:
    """To each element, by a cast from one float to another."""
    if op.attributes.get("op") != "cast" or not all(x.dtype.is_float for x in (*op.results, *op.operands)):
        return 0
    return op.results[0].dtype.itemsize - op.operands[0].dtype.itemsize


def may_loop(op: Op) -> bool:
    """Whether the library's code for it may have a loop."""
    name, dtype = op.attributes.get("op"), op.results[0].dtype
    if name == "pow":
        source = op.operands[1].op
        exponent = source.operands[0] if source and source.definition is SPLAT else None
        return not dtype.is_float and not (isinstance(exponent, Constant) and exponent.number in range(5))
    return name in ("floor_divide", "remainder") and (dtype.is_float or dtype.bits == 64)


def formulas(ops: list[Op], stored: set[Value]) -> set[Value]:
    """The values that a few cheap ops make from positions and numbers alone, such as a mask for padding."""
    costs: dict[Value, int] = {}
    for op in ops:
        (value,) = op.results
        if value not in stored and _is_cheap(op):
            operands = () if op.definition is SPLAT else op.operands
            cost = (op.definition is MAP) + sum(costs.get(operand, _MAX_FORMULA + 1) for operand in operands)
            if cost <= _MAX_FORMULA:
                costs[value] = cost
    return set(costs)


def _is_cheap(op: Op) -> bool:
    return op.definition in (VIEW, CHECK, *GENERATED) or (op.definition is MAP and op.attributes["op"] not in EXPENSIVE)


def epilogues(ops: list[Op]) -> set[Value]:
    """The values that follow element for element from the last reduction or contraction that they depend on.

    That op's kernel computes them best, up to the first that is needed elsewhere too. A kernel stores only one.
    """
    last: dict[Value, int] = {}
    forks: set[Value] = set()
    for position, op in enumerate(ops):
        (value,) = op.results
        is_anchor = op.definition in (REDUCE, *CONTRACTIONS)
        last[value] = position if is_anchor else max((last.get(operand, -1) for operand in op.operands), default=-1)
        forks.update(source for source in op.operands if not _keeps_order(op) or last.get(source) != last[value])
    found: set[Value] = set()
    for position, op in enumerate(ops):
        (value,) = op.results
        sources = (source for source in op.operands if source in found and source not in forks)
        if last[value] == position or (_keeps_order(op) and any(last[source] == last[value] for source in sources)):
            found.add(value)
    return found


def _keeps_order(op: Op) -> bool:
    if op.definition is VIEW:
        return layout_of(op.attributes).is_all_of(tensor_of(op.operands[0]).size)
    return op.definition in (MAP, CHECK)


def decodes(ops: list[Op], stored: set[Value]) -> set[Value]:
    """The values that cheap ops expand from fewer bytes of a narrower type or of bit fields, and the steps on the way.

    Storing one would undo the saving that the narrow type is there for, so every user computes it anew.
    """
    reads: dict[Value, dict[Value, int]] = {}  # For a cheap value, how many elements it needs of each stored tensor.
    unpacked: set[Value] = set()
    for op in ops:
        (value,) = op.results
        if value in stored or not _is_cheap(op):
            continue
        most, parts = typical(_distinct_elements(op)), dict[Value, int]()
        for operand in () if op.definition is SPLAT else op.operands:
            for part, count in reads.get(operand, {operand: typical(tensor_of(operand).size)}).items():
                parts[part] = max(parts.get(part, 0), min(count, most))
        if len(parts) <= _MAX_PARTS:
            reads[value] = parts
            # Fields come straight out of stored words. A hash, which also shifts, first mixes its words.
            is_field = op.attributes.get("op") == SHIFT_RIGHT.name and viewed_tensor(op.operands[0]) not in reads
            if (is_field and most > sum(parts.values())) or not unpacked.isdisjoint(op.operands):
                unpacked.add(value)
    found: set[Value] = set()
    for value, parts in reversed(reads.items()):
        itemsize = value.dtype.itemsize
        is_smaller = sum(part.dtype.itemsize * count for part, count in parts.items()) < itemsize * typical(
            tensor_of(value).size
        )
        is_narrow = value in unpacked or any(part.dtype.itemsize < itemsize for part in parts)
        if value.op and (value in found or (is_smaller and is_narrow)):
            found.update((value, *(operand for operand in value.op.operands if operand in reads)))
    return found


def _distinct_elements(op: Op) -> int:
    if op.definition is not VIEW:
        return tensor_of(op.results[0]).size
    layout = layout_of(op.attributes)
    return prod(length for length, stride in zip(layout.shape, layout.strides, strict=True) if stride)
