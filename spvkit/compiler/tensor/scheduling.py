"""Describes a fusion group as each kind of work that it can be, with the hooks that schedules of that kind take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

from spvkit.base.dtypes import float32, float64
from spvkit.base.target import Target
from spvkit.compiler.tensor import patterns
from spvkit.compiler.tensor.fusion import Group, reduced_place, row_length
from spvkit.compiler.tensor.recipe import Apply, Hook
from spvkit.compiler.tensor.scalar_code import Place, ScalarCode
from spvkit.ir.affine import Index
from spvkit.ir.core import Op, Value
from spvkit.ir.lengths import surely, typical, value_of, varies
from spvkit.ir.memory_ops import WIDE
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.scalar_ops import FMA, MULTIPLY
from spvkit.kernels.schedules import gpu, plain, registry, software  # noqa: F401
from spvkit.kernels.schedules.accumulators import Rows, Stage
from spvkit.kernels.schedules.gpu.attention import AttentionHooks, attention_work
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.matmul import Product
from spvkit.kernels.schedules.packed_matmul import PackedMatmul, PackedProduct
from spvkit.kernels.schedules.work import MAX_UNROLL, Blocks, Dispatch, Elementwise, Matmul, Reduction, Scan, Transpose
from spvkit.tensor.block_formats import FORMATS, PANEL
from spvkit.tensor.indexed_ops import SCAN, SCATTER
from spvkit.tensor.primitives import ATTEND, CONTRACT_PACKED, tensor_of, viewed_tensor

_DIVISION_CODE = 10
"""A division by a push constant compiles as slowly as this many other ops."""
_FLOAT64_CODE = 8
"""And a sum in float64, with its path for subnormal numbers, as this many."""
_Described: TypeAlias = tuple[Any, dict[str, Any]] | None
"""The work and its hooks, if the group is of that kind."""
_BLOCK_AXES = "plane", "y", "x"
_LONGEST_PLAIN_SUM = 32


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
    blocks = _find_blocks(ScalarCode(group, places, dynamic), target) if "blocks" in kinds else None
    for kind, describe in kinds.items():
        if described := describe(code := ScalarCode(group, places, dynamic), _Context(target, family, blocks)):
            work, hooks = described
            for schedule, setting in registry.variants(kind, family, work):
                yield Variant(schedule.name, schedule.apply(work, setting), code, hooks)


def plain_code(group: Group, places: Mapping[Value, Place], target: Target) -> ScalarCode:
    """The group's code as the most general kind of work, to see what it reaches."""
    *_, describe = _kinds(group).values()
    describe(code := ScalarCode(group, places, dynamic=False), _Context(target, "plain", None))
    return code


def _kinds(group: Group) -> dict[str, Callable[[ScalarCode, _Context], _Described]]:
    """The most specific first."""
    if group.contraction and group.contraction.definition is CONTRACT_PACKED:
        return {"packed_matmul": _packed_matmul}
    if group.contraction:
        return {"attention": _attention} if group.contraction.definition is ATTEND else {"matmul": _matmul}
    if group.rooted_in(SCAN):
        return {"scan": _scan}
    if group.reductions:
        return {"blocks": _block_hooks, "reduction": _reduction}
    return {"blocks": _block_hooks, "transpose": _transpose, "elementwise": _elementwise}


def _transpose(code: ScalarCode, context: _Context) -> _Described:
    group = code.group
    addresses = [address for own in group.loads.values() for address in own]
    if code.is_general or not (axis := patterns.transposed_axis(addresses, group.position, group.size)):
        return None
    hooks = _flat_hooks(code) | {"shape": tuple(Hook(code.number(length)) for length in axis)}
    return Transpose(context.target, group.size // prod(axis), *axis, group.root.dtype), hooks


def _elementwise(code: ScalarCode, context: _Context) -> _Described:
    hooks = _flat_hooks(code) | {"count": Hook(code.size(code.group.size))}
    itemsize = max(tensor.dtype.itemsize for tensor in (code.group.root, *code.group.loads))
    return Elementwise(
        context.target,
        context.family,
        code.group.size,
        code.is_general,
        not (code.dynamic or varies(code.group.size)),
        itemsize,
    ), hooks


def _flat_hooks(code: ScalarCode) -> dict[str, Any]:
    place = code.group.located(code.variable("i", code.group.size))
    return {"compute": Hook(code.result(place), ("i",)), "store": code.store(place, "i")}


def _reduction(code: ScalarCode, context: _Context) -> _Described:
    group, (target, family, blocks) = code.group, context
    count, reductions = group.size // group.columns, group.reductions
    row = group.located(code.variable("row", count))
    stages = _Stages(code, row, ("row",))
    # On a GPU the matrix decides, and not the vector that it is multiplied by.
    loads = patterns.largest(code.addresses) if family == "gpu" else code.addresses
    work = Reduction(
        target,
        family,
        count,
        code.is_general,
        is_static=not (code.dynamic or varies(group.columns, *map(row_length, reductions))),
        lengths=tuple(map(row_length, reductions)),
        is_basic=all(op.results[0].dtype.is_basic for op in reductions),
        words=_words(group),
        itemsize=_itemsize(group),
        columns=group.columns,
        is_chunked=any(op.attributes["chunk"] for op in reductions),
        is_aligned=not code.is_general and all(map(_is_aligned, reductions)),
        is_contiguous=any(patterns.steps_by_one(loads, step) for step in stages.steps),
        shares_operand=blocks is not None and blocks.pattern == "along",
        by_address=code.by_address(target),
    )
    place = row.times(group.columns).plus(stages.column(group.columns))
    sizes = Hook(code.number(count)), None if group.columns == 1 else Hook(code.size(group.columns))
    rows = Rows(*sizes, stages.hooks, stages.result(place, "row", "column"), code.store(place, "row", "column"))
    return work, {"rows": rows}


def _scan(code: ScalarCode, context: _Context) -> _Described:
    scan = code.group.root.op
    assert scan
    source, starts = scan.operands
    count = prod(code.group.piece.shape) if code.group.piece else tensor_of(starts).size
    row = code.group.located(own := code.variable("row", count))
    column, dtype, combine = code.variable("column", row_length(scan)), source.dtype, scan.attributes["combine"]
    place = reduced_place(scan, row, column, code.bounded)
    load = Hook(code.element(source, place), ("row", "column"))
    is_strided = patterns.runs_along(patterns.largest(code.addresses), own) and _chunks_of(scan) == 1
    facts = code.is_general, _is_aligned(scan) and not code.is_general, is_strided
    length = Hook(_length_of(code, scan, row), ("row",))
    return Scan(context.target, count, row_length(scan), dtype, combine, *facts), {
        "count": Hook(code.number(count)),
        "longest": Hook(code.size(row_length(scan))),
        "stage": Stage(length, load, _combiner(code, scan), combine, dtype, dtype.identity(combine), False),
        "start": Hook(code.element(starts, row), ("row",)),
        "store": code.store(place, "row", "column"),
    }


def _matmul(code: ScalarCode, context: _Context) -> _Described:
    contraction, target = code.group.contraction, context.target
    assert contraction
    a, b = contraction.operands
    (batches, m, k), n = tensor_of(a).shape, tensor_of(b).shape[2]
    _, start, (planes, height, width) = code.group.piece or ((), (0, 0, 0), (batches, m, n))
    *own, depth = map(code.variable, ("batch", "row", "column", "depth"), (planes, height, width, k))
    batch, row, column = map(Index.shifted, own, start)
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
    lines, taps = (patterns.periods(code.divisions, index) for index in (own[2], depth))
    lines, taps = (sizes * (not varies(*sizes[:2])) for sizes in (lines, taps))
    if code.dynamic:
        prologue, lines, taps = len(code.nodes) + _DIVISION_CODE * len(code.divisions), [], []
    load_a = from_panels(a, "row") if packed == 0 else code.element(a, of_a)
    a_along_k = patterns.steps_by_one(code.addresses[loads_of_b:], depth)
    b_along_k = patterns.steps_by_one(code.addresses[:loads_of_b], depth)
    place = batch.times(m).plus(row).times(n).plus(column)
    before = len(code.nodes)
    finished = code.result(place, lambda op: code.parameter("total", a.dtype))
    product = Product(
        m=Hook(code.size(height)),
        n=Hook(code.size(width)),
        k=Hook(code.size(k)),
        dtype=a.dtype,
        load_a=Hook(load_a, ("batch", "row", "depth")),
        load_b=Hook(load_b, ("batch", "depth", "column")),
        finish=Hook(finished, ("batch", "row", "column", "total")),
        store=code.store(place, "batch", "row", "column"),
    )
    factors = patterns.matrix_factors(list(code.nodes), (load_a, load_b), target)
    facts = a_along_k, b_along_k, not code.dynamic, code.is_general
    work = Matmul(target, planes, height, width, k, a.dtype, factors, *facts)
    work = work._replace(panel=panel, packs_a=packed == 0, prologue=prologue, epilogue=len(code.nodes) - before)
    work = work._replace(line=lines[0] if lines else None, taps=prod(taps[:1]), window=prod(taps[:2]))
    return work, {"product": product}


def _packed_matmul(code: ScalarCode, context: _Context) -> _Described:
    op = code.group.contraction
    assert op
    (count, depth), (panels, blocks, *_) = (tensor_of(operand).shape for operand in op.operands)
    loads = [Hook(code.element(x, code.variable("i", tensor_of(x).size)), ("i",)) for x in op.operands]
    place = code.variable("vector", count).times(panels * PANEL).plus(code.variable("row", panels * PANEL))
    finish = Hook(code.result(place, lambda op: code.parameter("total", float32)), ("vector", "row", "total"))
    hooks = *(Hook(code.number(n)) for n in (count, panels, blocks)), *loads, finish, code.store(place, "vector", "row")
    by_address = code.by_address(context.target) and context.family == "software"
    work = PackedMatmul(context.target, count, panels, depth, FORMATS[op.attributes["format"]], by_address)
    return work, {"product": PackedProduct(*hooks)}


def _attention(code: ScalarCode, context: _Context) -> _Described:
    op = code.group.contraction
    assert op
    q, k, v, scale, *masking = op.operands
    work = attention_work(context.target, [tensor_of(x) for x in (q, k, v)], op.attributes)
    (batches, heads, length, _), columns = tensor_of(q).shape, tensor_of(op.results[0]).shape[-1]
    names = "batch", "head", "row", "split", "key"
    batch, head, row, split, key = map(code.variable, names, (batches, work.heads, work.rows, work.splits, work.keys))
    member, position = row.divmod(length)
    own_head = head.times(heads // work.heads).plus(member)

    def load(operand: Value, head: Index, among: int, *place: Index) -> int:
        """An axis of length 1 serves every position."""
        shape, flat = tensor_of(operand).shape, Index()
        for index, n in zip((batch, head.divmod(max(among // shape[1], 1))[0], *place), shape, strict=True):
            flat = flat.times(n).plus(index if n != 1 else Index())
        return code.element(operand, flat)

    def feature(length: int) -> Index:
        return code.variable("column", length)

    line, by_row, by_key = batch.times(work.heads).plus(head).times(work.rows).plus(row), names[:3], (*names[:2], "key")
    place = line.times(work.splits).plus(split).times(columns).plus(feature(columns))
    hooks = AttentionHooks(
        Hook(code.size(work.rows)),
        Hook(code.size(work.keys)),
        Hook(code.number(work.splits) if work.splits > 1 else code.fix(split)),
        Hook(code.element(q, line.times(work.features).plus(feature(work.features))), (*by_row, "column")),
        Hook(load(k, head, work.heads, key, feature(work.features)), (*by_key, "column")),
        Hook(load(v, head, work.heads, key, feature(work.outputs)), (*by_key, "column")),
        Hook(code.element(scale, Index())),
        Hook(load(masking[0], own_head, heads, position, key), (*by_row, "key")) if masking else None,
        Hook(code.element(masking[1], Index())) if masking[1:] else None,
        Hook(code.result(place, lambda op: code.parameter("total", scale.dtype)), (*names[:4], "column", "total")),
        code.store(place, *names[:4], "column"),
    )
    return work, {"hooks": hooks}


def _chunks(code: ScalarCode) -> int:
    """Chunks of one line lie far apart, so each goes to a plane of its own."""
    chunks = max(map(_chunks_of, code.group.reductions), default=1, key=value_of)
    return code.group.piece.shape[-1] if code.group.piece and chunks != 1 else chunks


def _find_blocks(code: ScalarCode, target: Target) -> Blocks | None:
    """The axes along which the group gains from blocks of results, if it does."""
    group, chunks = code.group, _chunks(code)
    count, length = group.size // chunks, max(map(row_length, group.reductions), default=1, key=value_of)
    if code.is_general or group.columns != 1 or group.rooted_in(SCATTER) or count == 1:
        return None
    if typical(group.size * length) < heuristics_for(target).least_for_blocks or (
        chunks != 1 and len(group.reductions) > 1
    ):
        return None
    # A trial run, with one variable for the results, shows how the loads split it up.
    trial = ScalarCode(group, code.places, dynamic=False)
    part, position = trial.variable("part", chunks), trial.variable("position", count)
    stages = _Stages(trial, place := group.located(position.times(chunks).plus(part)), ())
    if not group.reductions:
        trial.store(place)
        trial.result(place)
    line, lines, *_ = *(sizes := patterns.periods(trial.divisions, position)), count // prod(sizes), 1
    is_static = not (code.dynamic or varies(line, length))
    work = Blocks(target, group.size // (line * lines), lines, line, length, is_static, code.by_address(target))
    if group.reductions:
        return _for_reductions(work, trial, position, stages.steps[0])
    if axis := patterns.transposed_axis(trial.addresses, position, count):
        return work._replace(planes=count // prod(axis), lines=axis[0], line=axis[1], pattern="transposing")
    if sizes and len(trial.addresses) > len(group.loads) + 1:
        return work._replace(pattern="overlapping", bulk=len(trial.addresses) // 2)
    # Without blocks, each element of a vector would need divisions of its own.
    return work if sizes and (line % WIDE or code.dynamic) else None


def _for_reductions(work: Blocks, trial: ScalarCode, position: Index, step: Index) -> Blocks | None:
    taps, largest = patterns.periods(trial.divisions, step), patterns.largest(trial.addresses)
    is_strided = patterns.runs_along(largest, position) and not patterns.runs_along(largest, step)
    bulk = _FLOAT64_CODE if any(op.results[0].dtype is float64 for op in trial.group.reductions) else 1
    work = work._replace(is_strided=is_strided, words=_words(trial.group), itemsize=_itemsize(trial.group), bulk=bulk)
    walked = [address for address in trial.addresses if step.variables() & address.variables()]
    if taps and not varies(work.length):
        is_sliding = all(2 * typical(address.high - address.low) < 3 * typical(trial.group.size) for address in largest)
        return work._replace(taps=taps[0], pattern="overlapping", is_sliding=is_sliding)
    if typical(work.length) <= MAX_UNROLL or not all(patterns.steps_by_one([address], step) for address in walked):
        return work
    return None if all(patterns.follows(address, position) for address in walked) else work._replace(pattern="along")


def _block_hooks(code: ScalarCode, context: _Context) -> _Described:
    if not (work := context.blocks):
        return None
    chunks = _chunks(code)
    sizes = work.planes, work.lines, work.line
    plane, y, x = map(code.variable, _BLOCK_AXES, sizes)
    part, outer = plane.divmod(work.planes // chunks) if chunks != 1 else (Index(), plane)
    place = code.group.located(outer.times(work.lines).plus(y).times(work.line).plus(x).times(chunks).plus(part))
    stages = _Stages(code, place, _BLOCK_AXES, is_fixed=work.is_window)
    return work, {
        "shape": tuple(Hook(code.size(length)) for length in sizes),
        "stages": stages.hooks,
        "compute": stages.result(place, *_BLOCK_AXES),
        "store": code.store(place, *_BLOCK_AXES),
    }


class _Stages:
    """`names` are those of the variables that `row` is made of. `is_fixed` compiles in the lengths of whole rows."""

    def __init__(self, code: ScalarCode, row: Index, names: tuple[str, ...], is_fixed: bool = False) -> None:
        self.code = code
        self.totals: dict[Op, str] = {}
        self.steps: list[Index] = []
        """For each stage, the variable that runs along the row."""
        self.hooks: tuple[Stage, ...] = ()
        self.column = cache(partial(code.variable, "column"))
        """By its extent. Stages of one length share it, so that their loads are the same nodes."""
        for reduction in reversed(code.group.reductions):
            (source,), combine = reduction.operands, reduction.attributes["combine"]
            self.steps.append(self.column(row_length(reduction)))
            length = code.fix(self.steps[-1]) if is_fixed else _length_of(code, reduction, row)
            element = code.element(source, reduced_place(reduction, row, self.steps[-1], code.bounded), self.total)
            load = Hook(element, (*names, "column", *self.totals.values()))
            multiply_add = _multiply_add(code, load) if is_fixed and combine == "add" else None
            is_long = (code.dynamic and not is_fixed) or not surely(row_length(reduction), _LONGEST_PLAIN_SUM)
            is_compensated = combine == "add" and source.dtype is float32 and is_long
            combining = (
                _combiner(code, reduction),
                combine,
                source.dtype,
                source.dtype.identity(combine),
                is_compensated,
            )
            self.hooks += (Stage(Hook(length, names), load, *combining, multiply_add),)
            self.totals[reduction] = f"total{len(self.totals)}"

    def total(self, reduction: Op) -> int:
        return self.code.parameter(self.totals[reduction], reduction.results[0].dtype)

    def result(self, place: Index, *names: str) -> Hook:
        return Hook(self.code.result(place, self.total), (*names, *self.totals.values()))


def _multiply_add(code: ScalarCode, load: Hook) -> Hook | None:
    node = list(code.nodes)[load.node]
    if not (isinstance(node, Apply) and node.definition is MULTIPLY and node.dtype is float32 and load.parameters):
        return None
    return Hook(code.apply(FMA, float32, *node.operands, code.parameter("sum", float32)), (*load.parameters, "sum"))


def _combiner(code: ScalarCode, op: Op) -> Hook:
    dtype = op.results[0].dtype
    operands = (code.parameter(name, dtype) for name in "ab")
    return Hook(code.apply(REGISTRY[op.attributes["combine"]], dtype, *operands), ("a", "b"))


def _words(group: Group) -> int:
    return sum(op.results[0].dtype.words for op in group.reductions)


def _itemsize(group: Group) -> int:
    return max(group.loads, key=lambda tensor: typical(tensor_of(tensor).size), default=group.root).dtype.itemsize


def _is_aligned(reduction: Op) -> bool:
    return not (row_length(reduction) % WIDE or tensor_of(reduction.operands[0]).shape[-1] % WIDE)


def _chunks_of(reduction: Op) -> int:
    """The rows into which it cuts each line of its source."""
    return -(-tensor_of(reduction.operands[0]).shape[-1] // row_length(reduction))


def _length_of(code: ScalarCode, reduction: Op, row: Index) -> int:
    """The node for the length of a row. The last chunk of a line may be short."""
    line, chunk = tensor_of(reduction.operands[0]).shape[-1], reduction.attributes["chunk"]
    length = code.size(row_length(reduction))
    if not chunk or (line % chunk == 0 and not code.is_general):
        return length
    rest = row.divmod(_chunks_of(reduction))[1].times(-chunk).shifted(line)
    return code.least(length, rest)
