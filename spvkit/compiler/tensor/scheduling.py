"""Gives a fusion group its schedule: what the schedule loads and stores, and the variant that suits the target."""

from __future__ import annotations

from typing import Any

from spvkit.base.dtypes import int32
from spvkit.base.errors import BadValueError
from spvkit.base.target import Target
from spvkit.compiler.tensor.fusion import reduced_place, row_length
from spvkit.compiler.tensor.recipe import Hook
from spvkit.compiler.tensor.scalar_code import ScalarCode
from spvkit.ir.affine import Index
from spvkit.ir.core import Op
from spvkit.kernels.schedules import elementwise, matmul_plain, matmul_registers, matmul_tiles, rows, scans
from spvkit.kernels.schedules.choice import Choice, MatmulShape
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.primitives import tensor_of

_MATMULS = {"software": matmul_registers.choose, "gpu": matmul_tiles.choose, "plain": matmul_plain.choose}


def family_for(target: Target, wanted: str | None) -> str:
    if wanted is not None and wanted not in _MATMULS:
        raise BadValueError(f"unknown schedule {wanted!r}; choose from {', '.join(_MATMULS)}")
    return wanted or ("software" if target.kind == "software" else "gpu")


def schedule(code: ScalarCode, target: Target, family: str) -> tuple[Choice, dict[str, Any]]:
    """The schedule, and the hooks to call it with."""
    if code.group.contraction:
        return _matmul(code, code.group.contraction, target, family)
    if scan := code.group.rooted_in(SCAN):
        return _scan(code, scan, target)
    return (_rows if code.group.reductions else _elementwise)(code, target, family)


def _elementwise(code: ScalarCode, target: Target, family: str) -> tuple[Choice, dict[str, Any]]:
    count = code.group.size
    place = code.variable("i", count)
    hooks = {
        "count": Hook(code.size(count)),
        "compute": Hook(code.result(place), ("i",)),
        "store": code.store(place, "i"),
    }
    return elementwise.choose(count, target, family), hooks


def _rows(code: ScalarCode, target: Target, family: str) -> tuple[Choice, dict[str, Any]]:
    group = code.group
    count = group.size // group.columns
    row = code.variable("row", count)
    totals: dict[Op, str] = {}
    stages, is_along_memory = [], False

    def total(reduction: Op) -> int:
        return code.node("variable", reduction.results[0].dtype, detail=totals[reduction])

    for reduction in reversed(group.reductions):
        (source,), combine = reduction.operands, reduction.attributes["combine"]
        step, first = code.variable("column", row_length(reduction)), len(code.addresses)
        load = Hook(
            code.element(source, reduced_place(reduction, row, step), total), ("row", "column", *totals.values())
        )
        is_along_memory |= _steps_by_one(code.addresses[first:], step)
        length, start = Hook(_length(code, reduction, row), ("row",)), source.dtype.identity(combine)
        stages.append((length, load, _combiner(code, reduction), source.dtype, start))
        totals[reduction] = f"total{len(totals)}"
    place = row.times(group.columns).plus(code.variable("column", group.columns))
    hooks = {
        "count": Hook(code.number(count)),
        "columns": None if group.columns == 1 else Hook(code.size(group.columns)),
        "stages": tuple(stages),
        "compute": Hook(code.result(place, total), ("row", "column", *totals.values())),
        "store": code.store(place, "row", "column"),
    }
    return rows.choose(count, max(map(row_length, group.reductions)), is_along_memory, target, family), hooks


def _scan(code: ScalarCode, scan: Op, target: Target) -> tuple[Choice, dict[str, Any]]:
    source, starts = scan.operands
    count = tensor_of(starts).size
    row = code.variable("row", count)
    place = reduced_place(scan, row, code.variable("column", row_length(scan)))
    hooks = {
        "count": Hook(code.number(count)),
        "length": Hook(_length(code, scan, row), ("row",)),
        "start": Hook(code.element(starts, row), ("row",)),
        "load": Hook(code.element(source, place), ("row", "column")),
        "combine": _combiner(code, scan),
        "store": code.store(place, "row", "column"),
    }
    return scans.choose(count, target), hooks


def _combiner(code: ScalarCode, op: Op) -> Hook:
    dtype = op.results[0].dtype
    operands = (code.node("variable", dtype, detail=name) for name in "ab")
    return Hook(code.node(op.attributes["combine"], dtype, *operands), ("a", "b"))


def _length(code: ScalarCode, reduction: Op, row: Index) -> int:
    """The node for the length of a row. The last chunk of a line may be short."""
    line, chunk = tensor_of(reduction.operands[0]).shape[-1], reduction.attributes["chunk"]
    length = code.size(row_length(reduction))
    if not chunk or line % chunk == 0:
        return length
    rest = row.divmod(-(-line // chunk))[1].times(-chunk).shifted(line)
    return code.node("minimum", int32, length, code.index(rest))


def _matmul(code: ScalarCode, contraction: Op, target: Target, family: str) -> tuple[Choice, dict[str, Any]]:
    a, b = contraction.operands
    (batches, m, k), n = tensor_of(a).shape, tensor_of(b).shape[2]
    batch, row, column, depth = map(code.variable, ("batch", "row", "column", "depth"), (batches, m, n, k))
    load_a = code.element(a, batch.times(m).plus(row).times(k).plus(depth))
    loads_of_a = len(code.addresses)
    load_b = code.element(b, batch.times(k).plus(depth).times(n).plus(column))
    along = _steps_by_one(code.addresses[:loads_of_a], depth), _steps_by_one(code.addresses[loads_of_a:], depth)
    place = batch.times(m).plus(row).times(n).plus(column)
    finished = code.result(place, lambda op: code.node("variable", a.dtype, detail="total"))
    hooks = {
        **{name: Hook(code.size(size)) for name, size in (("m", m), ("n", n), ("k", k))},
        "dtype": a.dtype,
        "load_a": Hook(load_a, ("batch", "row", "depth")),
        "load_b": Hook(load_b, ("batch", "depth", "column")),
        "finish": Hook(finished, ("batch", "row", "column", "total")),
        "store": code.store(place, "batch", "row", "column"),
    }
    return _MATMULS[family](MatmulShape(batches, m, n, k, *along), target), hooks


def _steps_by_one(addresses: list[Index], step: Index) -> bool:
    """Whether some load moves to the next element in memory when this variable grows by one."""
    return any(term in address.terms for address in addresses for term in step.terms)
