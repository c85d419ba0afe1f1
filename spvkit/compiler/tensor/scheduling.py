"""Describes a fusion group as each kind of work that it can be, with the hooks that schedules of that kind take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple, TypeAlias

from spvkit.base.target import Target
from spvkit.compiler.tensor import patterns
from spvkit.compiler.tensor.blocking import block_hooks, find_blocks
from spvkit.compiler.tensor.fusion import Group, reduced_place, row_length
from spvkit.compiler.tensor.recipe import Hook
from spvkit.compiler.tensor.scalar_code import Place, ScalarCode
from spvkit.compiler.tensor.stages import Stages, combiner, length_of
from spvkit.ir.core import Value
from spvkit.kernels.schedules import gpu, plain, registry, software  # noqa: F401
from spvkit.kernels.schedules.accumulators import Rows
from spvkit.kernels.schedules.matmul import Product
from spvkit.kernels.schedules.work import Blocks, Dispatch, Elementwise, Matmul, Reduction, Scan, Transpose
from spvkit.tensor.indexed_ops import SCAN
from spvkit.tensor.primitives import tensor_of, viewed_tensor

_DIVISION_CODE = 10
"""A division by a push constant compiles as slowly as this many other ops."""
_Described: TypeAlias = tuple[Any, dict[str, Any]] | None
"""The work and its hooks, if the group is of that kind."""


class Variant(NamedTuple):
    """A schedule with one of its settings."""

    name: str
    dispatch: Dispatch
    code: ScalarCode
    hooks: dict[str, Any]

    @property
    def label(self) -> str:
        return f"{self.name}, {self.dispatch.workgroup_size} invocations, {self.dispatch.parameters}"


class _Context(NamedTuple):
    target: Target
    family: str
    blocks: Blocks | None


def variants(
    group: Group, places: Mapping[Value, Place], target: Target, family: str, dynamic: bool
) -> Iterator[Variant]:
    """All the ways to run the group, with the default first. The later ones cost nothing until they are asked for."""
    kinds = {kind: describe for kind, describe in _kinds(group).items() if registry.has_schedules(kind, family)}
    blocks = find_blocks(ScalarCode(group, places, dynamic), target) if "blocks" in kinds else None
    for kind, describe in kinds.items():
        if described := describe(code := ScalarCode(group, places, dynamic), _Context(target, family, blocks)):
            work, hooks = described
            for schedule, setting in registry.variants(kind, family, work):
                yield Variant(schedule.name, schedule.apply(work, setting), code, hooks)


def _kinds(group: Group) -> dict[str, Callable[[ScalarCode, _Context], _Described]]:
    """The most specific first."""
    if group.contraction:
        return {"matmul": _matmul}
    if group.rooted_in(SCAN):
        return {"scan": _scan}
    if group.reductions:
        return {"blocks": _blocks, "reduction": _reduction}
    return {"blocks": _blocks, "transpose": _transpose, "elementwise": _elementwise}


def _blocks(code: ScalarCode, context: _Context) -> _Described:
    return (context.blocks, block_hooks(code, context.blocks)) if context.blocks else None


def _transpose(code: ScalarCode, context: _Context) -> _Described:
    group = code.group
    addresses = [address for own in group.loads.values() for address in own]
    if code.is_general or not (axis := patterns.transposed_axis(addresses, group.position, group.size)):
        return None
    hooks = _flat_hooks(code) | {"shape": tuple(Hook(code.number(length)) for length in axis)}
    return Transpose(context.target, group.size // prod(axis), *axis, group.root.dtype), hooks


def _elementwise(code: ScalarCode, context: _Context) -> _Described:
    hooks = _flat_hooks(code) | {"count": Hook(code.size(code.group.size))}
    return Elementwise(context.target, context.family, code.group.size, code.is_general), hooks


def _flat_hooks(code: ScalarCode) -> dict[str, Any]:
    place = code.variable("i", code.group.size)
    return {"compute": Hook(code.result(place), ("i",)), "store": code.store(place, "i")}


def _reduction(code: ScalarCode, context: _Context) -> _Described:
    group, (target, family, blocks) = code.group, context
    count, reductions = group.size // group.columns, group.reductions[::-1]
    row = code.variable("row", count)
    stages = Stages(code, row, ("row",))
    # On a GPU the matrix decides, and not the vector that it is multiplied by.
    loads = patterns.largest(code.addresses) if family == "gpu" else code.addresses
    work = Reduction(
        target,
        family,
        count,
        code.is_general,
        lengths=tuple(map(row_length, reductions)),
        combiners=tuple((op.attributes["combine"], op.results[0].dtype) for op in reductions),
        columns=None if code.dynamic else group.columns,
        is_chunked=any(op.attributes["chunk"] for op in reductions),
        is_contiguous=any(patterns.steps_by_one(loads, step) for step in stages.steps),
        shares_operand=blocks is not None and blocks.pattern == "along",
        by_address=code.by_address(target),
    )
    place = row.times(group.columns).plus(code.variable("column", group.columns))
    sizes = Hook(code.number(count)), None if group.columns == 1 else Hook(code.size(group.columns))
    rows = Rows(*sizes, stages.hooks, stages.result(place, "row", "column"), code.store(place, "row", "column"))
    return work, {"rows": rows}


def _scan(code: ScalarCode, context: _Context) -> _Described:
    scan = code.group.root.op
    assert scan
    source, starts = scan.operands
    count = tensor_of(starts).size
    row = code.variable("row", count)
    place = reduced_place(scan, row, code.variable("column", row_length(scan)))
    return Scan(context.target, count), {
        "count": Hook(code.number(count)),
        "length": Hook(length_of(code, scan, row), ("row",)),
        "start": Hook(code.element(starts, row), ("row",)),
        "load": Hook(code.element(source, place), ("row", "column")),
        "combine": combiner(code, scan),
        "store": code.store(place, "row", "column"),
    }


def _matmul(code: ScalarCode, context: _Context) -> _Described:
    contraction, target = code.group.contraction, context.target
    assert contraction
    a, b = contraction.operands
    (batches, m, k), n = tensor_of(a).shape, tensor_of(b).shape[2]
    batch, row, column, depth = map(code.variable, ("batch", "row", "column", "depth"), (batches, m, n, k))
    packed, panel = contraction.attributes.get("packed"), contraction.attributes.get("panel", 0)

    def from_panels(operand: Value, name: str) -> int:
        """Positions run on to the end of the last panel."""
        _, panels, _, vectors, _ = tensor_of(stored := viewed_tensor(operand)).shape
        code.fix(position := code.variable(name, panels * panel))
        number, within = position.divmod(panel)
        lane, part = within.divmod(vectors)
        return code.in_panels(stored, batch.times(panels).plus(number).times(k).plus(depth), part, lane)

    of_a, of_b = batch.times(m).plus(row).times(k).plus(depth), batch.times(k).plus(depth).times(n).plus(column)
    load_b = from_panels(b, "column") if packed == 1 else code.element(b, of_b)
    loads_of_b, prologue = len(code.addresses), sum(node.dtype.is_float for node in code.nodes)
    lines, taps = (patterns.periods(code.divisions, index) for index in (column, depth))
    if code.dynamic:
        prologue, lines, taps = len(code.nodes) + _DIVISION_CODE * len(code.divisions), [], []
    load_a = from_panels(a, "row") if packed == 0 else code.element(a, of_a)
    a_along_k = patterns.steps_by_one(code.addresses[loads_of_b:], depth)
    b_along_k = patterns.steps_by_one(code.addresses[:loads_of_b], depth)
    place = batch.times(m).plus(row).times(n).plus(column)
    before = len(code.nodes)
    finished = code.result(place, lambda op: code.parameter("total", a.dtype))
    product = Product(
        m=Hook(code.size(m)),
        n=Hook(code.size(n)),
        k=Hook(code.size(k)),
        dtype=a.dtype,
        load_a=Hook(load_a, ("batch", "row", "depth")),
        load_b=Hook(load_b, ("batch", "depth", "column")),
        finish=Hook(finished, ("batch", "row", "column", "total")),
        store=code.store(place, "batch", "row", "column"),
    )
    factors = patterns.matrix_factors(list(code.nodes), (load_a, load_b), target)
    work = Matmul(target, batches, m, n, k, a.dtype, factors, a_along_k, b_along_k, not code.dynamic, code.is_general)
    work = work._replace(panel=panel, packs_a=packed == 0, prologue=prologue, epilogue=len(code.nodes) - before)
    work = work._replace(line=lines[0] if lines else None, taps=prod(taps[:1]), window=prod(taps[:2]))
    return work, {"product": product}
