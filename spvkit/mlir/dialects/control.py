"""The func, scf and cf dialects. Branches of cf became scf when they were read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from spvkit.base import dtypes
from spvkit.ir.report_ops import literal
from spvkit.mlir.dialects.linalg import reduced
from spvkit.mlir.dialects.printing import MEMREF_PRINTERS, print_memref
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import signed, unsigned
from spvkit.mlir.dialects.shapes import mixed
from spvkit.mlir.dialects.tensors import insert_slice
from spvkit.mlir.ir import Block, Op, Refusal, split
from spvkit.mlir.levels.arrays import ArrayLevel, NeedsKernel, as_array
from spvkit.mlir.levels.indices import Index, ceiling_divide, flattened, highest, product
from spvkit.mlir.levels.level import FALSE, Level, Values
from spvkit.mlir.levels.views import Sizes, is_scalar, is_static

Combiner = tuple[str, Callable[[Level, Any, Any], Any]]
"""The name of the op that it applies, if it is only one, and the function."""


@translates("func.call", "callee arg_attrs res_attrs no_inline")
def _call(level: Level, op: Op, *arguments: Any) -> list[Any]:
    if not any(op["symbol"].regions):
        if op["callee"] in MEMREF_PRINTERS:
            print_memref(level, *arguments)
            return []
        raise Refusal(f"calls @{op['callee']}, which is declared but not defined")
    return level.run(op["symbol"].region, arguments)


@translates("scf.execute_region memref.alloca_scope", "no_inline")
def _inline(level: Level, op: Op) -> list[Any]:
    return level.run(op.regions[0])


@translates("cf.assert", "msg")
def _assert(level: Level, op: Op, condition: Any) -> None:
    level.check(condition, literal(f"assertion failed: {op['msg']}"))


@translates("ub.unreachable")
def _unreachable(level: Level, op: Op) -> None:
    level.check(FALSE, "ub.unreachable was reached")


def either(level: Level, condition: Any, regions: Sequence[Block | None]) -> list[Any]:
    then, otherwise = (*regions, None)[:2]
    return list(level.branch(condition, lambda at: at.run(then), lambda at: at.run(otherwise)))


@translates("scf.if")
def _if(level: Level, op: Op, condition: Any) -> list[Any]:
    return either(level, condition, op.regions)


@translates("scf.index_switch", "cases")
def _switch(level: Level, op: Op, index: Index) -> list[Any]:
    default, *regions = op.regions

    def choose(cases: Sequence[tuple[int, Block | None]], at: Level) -> Values:
        """By halves, so that many cases nest only a little."""
        if len(cases) > 1:
            low, high = cases[: len(cases) // 2], cases[len(cases) // 2 :]
            return at.branch(at.less(index, high[0][0]), partial(choose, low), partial(choose, high))
        return either(at, at.equal(index, cases[0][0]), [cases[0][1], default]) if cases else at.run(default)

    return list(choose(sorted(zip(op["cases"], regions, strict=True), key=lambda case: case[0]), level))


@translates("scf.while")
def _while(level: Level, op: Op, *first: Any) -> list[Any]:
    before, after = op.regions
    condition, *values = level.run(before, first)
    return list(level.repeat(condition, values, lambda at, values: at.run(before, at.run(after, values))))


def count_of(start: Index, stop: Index, step: Index) -> Index:
    if highest(step) <= 0:
        raise Refusal("needs a positive step")
    return ceiling_divide(stop - start, step)


def sequential(level: Level, body: Block, start: Index, stop: Index, step: Index, carried: Values) -> list[Any]:
    count = count_of(start, stop, step)
    return list(level.loop(count, carried, lambda at, index, values: at.run(body, [start + index * step, *values])))


@translates("scf.for", "unsignedCmp")
def _for(level: Level, op: Op, start: Any, stop: Any, step: Any, *carried: Any) -> list[Any]:
    if op.operands[0].type.is_index and not op.get("unsignedCmp"):
        return sequential(level, op.region, start, stop, step, carried)
    start, stop, step = map(level.scalar, (start, stop, step))
    runs = level("less", *(signed(level, end, not op.get("unsignedCmp")) for end in (start, stop)))
    last = level("subtract", unsigned(level, level("subtract", stop, start)), 1)
    count = level("select", runs, level("add", level("floor_divide", last, unsigned(level, step)), 1), 0)

    def iterate(at: Level, index: Index, values: Values) -> Values:
        counter = at("add", start, at("multiply", at.cast(at.scalar(index), step.dtype), step))
        return at.run(op.region, [counter, *values])

    return list(level.loop(level.index(level("saturating_cast", count, to=dtypes.int64)), carried, iterate))


def _counters(starts: Sequence[Index], indices: Sequence[Index], steps: Sequence[Index]) -> list[Index]:
    return [start + index * step for start, index, step in zip(starts, indices, steps, strict=True)]


def parallel(
    level: Level, body: Block, bounds: Sequence[Sizes], first: Values, combiners: Sequence[Combiner]
) -> Values:
    """The body yields a term for each reduction. The grid writes those to arrays, which are then reduced."""
    starts, _, steps = bounds
    counts = tuple(count_of(*axis) for axis in zip(*bounds, strict=True))

    def in_order(at: Level, indices: Sequence[Index], totals: Values) -> Values:
        terms = at.run(body, _counters(starts, indices, steps))
        return [combine(at, total, term) for (_, combine), total, term in zip(combiners, totals, terms, strict=True)]

    has_grid = isinstance(level, ArrayLevel) and is_static(counts) and min(map(highest, counts), default=0) > 0
    if not first or not has_grid or not all(map(is_scalar, first)):
        return level.nest(counts, first, in_order, is_parallel=not first)
    stores = [level.allocate((product(counts),), level.scalar(value).dtype) for value in first]

    def keep(at: Level, indices: Sequence[Index], nothing: Values) -> Values:
        for store, term in zip(stores, at.run(body, _counters(starts, indices, steps)), strict=True):
            at.write(store, [flattened(indices, counts)], term)
        return nothing

    level.nest(counts, [], keep, is_parallel=True)
    return [_total(level, *parts) for parts in zip(combiners, first, stores, strict=True)]


def _total(level: Level, combiner: Combiner, first: Any, terms: Any) -> Any:
    name, combine = combiner
    assert isinstance(level, ArrayLevel)
    try:
        with level.vectorized(()):
            total = reduced(level, name, lambda a, b: level.scalar(combine(level, a, b)), terms.store.array, [0])
    except NeedsKernel:
        return level.loop(terms.shape[0], [first], lambda at, i, old: [combine(at, old[0], at.load(terms, [i]))])[0]
    return combine(level, first, as_array(total.reshape(())))


def _combiner(region: Block) -> Combiner:
    ops = region.body
    is_one_op = len(ops) == 1 and set(ops[0].operands) == set(region.arguments) and region.yields == ops[0].results
    return ops[0].name if is_one_op else "", lambda at, a, b: at.run(region, [a, b])[0]


@translates("scf.parallel", is_grouped=True)
def _parallel(level: Level, op: Op, starts: Any, stops: Any, steps: Any, first: Values) -> list[Any]:
    regions = op.region.end.regions if op.region.end else []
    return list(parallel(level, op.region, (starts, stops, steps), first, [_combiner(r) for r in regions if r]))


@translates("scf.forall", "staticLowerBound staticUpperBound staticStep mapping", is_grouped=True)
def _forall(level: Level, op: Op, starts: Any, stops: Any, steps: Any, shared: Values) -> list[Any]:
    """A mapping only says where the iterations should run."""
    names = "staticLowerBound", "staticUpperBound", "staticStep"
    bounds = [mixed(op[name], group) for name, group in zip(names, (starts, stops, steps), strict=True)]
    body, end = op.region, op.region.end
    inserts = end.regions[0].ops if end and end.regions and end.regions[0] else []

    def iterate(at: Level, indices: Sequence[Index], values: Values) -> Values:
        at.run(body, [*_counters(bounds[0], indices, bounds[2]), *values])
        results = dict(zip(body.arguments[len(indices) :], values, strict=True))
        for insert in inserts:
            source, _, *place = split(at.values(insert.operands), insert.segments)
            results[insert.operands[1]] = insert_slice(at, insert, source, [results[insert.operands[1]]], *place)
        return list(results.values())

    counts = tuple(count_of(*axis) for axis in zip(*bounds, strict=True))
    return list(level.nest(counts, shared, iterate, is_parallel=True))
