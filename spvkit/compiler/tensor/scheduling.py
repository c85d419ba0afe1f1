"""Gives a fusion group its schedule: what the schedule loads and stores, and the variant that suits the target."""

from __future__ import annotations

from math import prod
from typing import Any, TypeAlias

from spvkit.base.target import Target
from spvkit.compiler.tensor import gpu_patterns
from spvkit.compiler.tensor.blocking import block_hooks, block_shape
from spvkit.compiler.tensor.fusion import reduced_place, row_length
from spvkit.compiler.tensor.patterns import periods, steps_by_one
from spvkit.compiler.tensor.recipe import Hook
from spvkit.compiler.tensor.scalar_code import ScalarCode
from spvkit.compiler.tensor.stages import Stages, combiner, length_of
from spvkit.ir.core import Op, Value
from spvkit.kernels.schedules import (
    blocks,
    elementwise,
    held_rows,
    matmul_costs,
    matmul_plain,
    matmul_register_tiles,
    matmul_tiles,
    rows,
    scans,
    subgroup_rows,
    team_rows,
    transposes,
)
from spvkit.kernels.schedules.choice import Choice, MatmulShape
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.primitives import tensor_of, viewed_tensor

_DIVISION_CODE = 10
"""A division by a push constant compiles as slowly as this many other ops."""
_Scheduled: TypeAlias = tuple[Choice, dict[str, Any]]


def schedule(code: ScalarCode, target: Target, family: str) -> _Scheduled:
    """The schedule, and the hooks to call it with."""
    if code.group.contraction:
        return _matmul(code, code.group.contraction, target, family)
    if scan := code.group.rooted_in(SCAN):
        return _scan(code, scan, target)
    shape = block_shape(code) if family == "software" else None
    shares_operand = shape is not None and shape.walk == "along"
    if shape and not (shares_operand and team_rows.suits(target, code.by_address(target), shares_operand)):
        return blocks.choose(shape, target, code.by_address(target)), block_hooks(code, shape)
    if code.group.reductions:
        return _rows(code, target, family, shares_operand)
    return _elementwise(code, target, family)


def _elementwise(code: ScalarCode, target: Target, family: str) -> _Scheduled:
    count = code.group.size
    place = code.variable("i", count)
    hooks = {"compute": Hook(code.result(place), ("i",)), "store": code.store(place, "i")}
    if family == "gpu" and not code.is_general and (axis := gpu_patterns.transposed_axis(code.addresses, place, count)):
        hooks |= {"lines": Hook(code.number(axis[0])), "columns": Hook(code.number(axis[1]))}
        return transposes.choose(count, *axis, code.group.root.dtype, target), hooks
    return elementwise.choose(count, target, family, code.is_general), hooks | {"count": Hook(code.size(count))}


def _rows(code: ScalarCode, target: Target, family: str, shares_operand: bool) -> _Scheduled:
    group = code.group
    count, lengths = group.size // group.columns, set(map(row_length, group.reductions))
    row = code.variable("row", count)
    stages = Stages(code, row, ("row",))
    # On a GPU the matrix decides, and not the vector that it is multiplied by.
    loads = gpu_patterns.largest(code.addresses) if family == "gpu" else code.addresses
    is_along_memory = any(steps_by_one(loads, step) for step in stages.steps)
    place = row.times(group.columns).plus(code.variable("column", group.columns))
    hooks = {
        "count": Hook(code.number(count)),
        "columns": None if group.columns == 1 else Hook(code.size(group.columns)),
        "stages": stages.hooks,
        "compute": stages.result(place, "row", "column"),
        "store": code.store(place, "row", "column"),
    }
    choice = rows.choose(count, max(lengths), is_along_memory, target, family, code.is_general)
    if choice.parameters.get("abreast") == 1:
        reductions = [(op.attributes["combine"], op.results[0].dtype) for op in reversed(group.reductions)]
        return subgroup_rows.choose(count, max(lengths), reductions, target) or choice, hooks
    is_whole = not any(op.attributes["chunk"] for op in group.reductions)
    if family != "software" or not is_along_memory:
        return choice, hooks
    if team_rows.suits(target, code.by_address(target), shares_operand):
        choice = team_rows.choose(count, min(lengths), target, shares_operand and is_whole, choice)
    if not code.dynamic and is_whole and lengths == {group.columns}:
        return held_rows.choose(count, group.columns, target, choice), hooks
    return choice, hooks


def _scan(code: ScalarCode, scan: Op, target: Target) -> _Scheduled:
    source, starts = scan.operands
    count = tensor_of(starts).size
    row = code.variable("row", count)
    place = reduced_place(scan, row, code.variable("column", row_length(scan)))
    hooks = {
        "count": Hook(code.number(count)),
        "length": Hook(length_of(code, scan, row), ("row",)),
        "start": Hook(code.element(starts, row), ("row",)),
        "load": Hook(code.element(source, place), ("row", "column")),
        "combine": combiner(code, scan),
        "store": code.store(place, "row", "column"),
    }
    return scans.choose(count, target), hooks


def _matmul(code: ScalarCode, contraction: Op, target: Target, family: str) -> _Scheduled:
    a, b = contraction.operands
    (batches, m, k), n = tensor_of(a).shape, tensor_of(b).shape[2]
    batch, row, column, depth = map(code.variable, ("batch", "row", "column", "depth"), (batches, m, n, k))
    packed, panel = contraction.attributes.get("packed"), contraction.attributes.get("panel", 0)

    def from_panels(operand: Value, name: str) -> int:
        """Positions run on to the end of the last panel."""
        _, panels, _, span, _ = tensor_of(stored := viewed_tensor(operand)).shape
        code.fix(position := code.variable(name, panels * panel))
        number, within = position.divmod(panel)
        lane, part = within.divmod(span)
        return code.in_panels(stored, batch.times(panels).plus(number).times(k).plus(depth), part, lane)

    of_a, of_b = batch.times(m).plus(row).times(k).plus(depth), batch.times(k).plus(depth).times(n).plus(column)
    load_b = from_panels(b, "column") if packed == 1 else code.element(b, of_b)
    loads_of_b, lines, taps = len(code.addresses), periods(code.divisions, column), periods(code.divisions, depth)
    prologue = sum(node.dtype.is_float for node in code.nodes)
    if code.dynamic:
        prologue = len(code.nodes) + _DIVISION_CODE * len(code.divisions)
    load_a = from_panels(a, "row") if packed == 0 else code.element(a, of_a)
    along = steps_by_one(code.addresses[loads_of_b:], depth), steps_by_one(code.addresses[:loads_of_b], depth)
    place = batch.times(m).plus(row).times(n).plus(column)
    before = len(code.nodes)
    finished = code.result(place, lambda op: code.node("variable", a.dtype, detail="total"))
    hooks = {
        **{name: Hook(code.size(size)) for name, size in (("m", m), ("n", n), ("k", k))},
        "dtype": a.dtype,
        "load_a": Hook(load_a, ("batch", "row", "depth")),
        "load_b": Hook(load_b, ("batch", "depth", "column")),
        "finish": Hook(finished, ("batch", "row", "column", "total")),
        "store": code.store(place, "batch", "row", "column"),
    }
    shape = MatmulShape(
        batches, m, n, k, *along, is_static=not code.dynamic, prologue=prologue, epilogue=len(code.nodes) - before
    )
    if family == "gpu":
        factors = gpu_patterns.matrix_factors(list(code.nodes), (load_a, load_b), target)
        return matmul_tiles.choose(shape, target, a.dtype, factors), hooks
    if family == "plain":
        return matmul_plain.choose(shape, target), hooks
    if code.is_general:
        return matmul_register_tiles.general(shape, target), hooks
    if not code.dynamic:
        shape = shape._replace(line=lines[0] if lines else None, taps=prod(taps[:1]), window=prod(taps[:2]))
    shape = shape._replace(panel=panel, packs_a=packed == 0)
    return matmul_costs.choose(shape, target), hooks
