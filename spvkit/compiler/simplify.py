"""Simplification: one rebuild through the folding builder, which also resolves branches and unrolls short loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from spvkit.base.dtypes import bool as bool_
from spvkit.base.dtypes import int32
from spvkit.compiler.folding import is_total
from spvkit.compiler.indices import IndexBuilder
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.matrix_ops import MATRIX_CALLS
from spvkit.ir.memory_ops import ALLOCATE
from spvkit.ir.opdef import Effect
from spvkit.ir.report_ops import ASSERT
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MatrixType, TensorType

_MAX_UNROLLED_OPS = 96
_MAX_SPECULATED_OPS = 8
_MAX_OPS_BETWEEN_BRANCHES = 256
_COSTLY = {*ops.FLOAT_FUNCTIONS, ops.POW}
"""Each becomes dozens of ops later, so a branch around one is worth keeping."""
_CONTROL = {IF, FOR, WHILE}

_Item = TypeVar("_Item")


def simplify(function: Function, builder: type[IndexBuilder] = IndexBuilder) -> Function:
    simplified = _Simplifier(builder(function.attributes)).function(function)
    remove_dead_code(simplified)
    return simplified


class _Simplifier(Rewriter):
    builder: IndexBuilder
    _copies = 1
    """How many times the code being copied will be, by the unrolling of the loops around it."""

    def current(self, value: Value) -> Value:
        return self.builder.refined(self.replaced.get(value, value))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is IF:
            return self._branch(operands[0], *op.regions)
        if op.definition is FOR:
            return self._counted_loop(operands[0], operands[1:], *op.regions)
        if op.definition is WHILE:
            regions = []
            for region in op.regions:
                with self._copy(region, is_loop=True) as copy:
                    regions.append(copy)
            return self.builder.create(WHILE, operands, op.attributes, regions)
        if op.definition in MATRIX_CALLS:
            with self._copy(op.regions[0], is_loop=True) as function:
                pass
            return self.builder.create(op.definition, operands, op.attributes, [function])
        if op.definition is ASSERT and operands[0] is constant(True, bool_):
            return []
        return self.builder.create(op.definition, operands, op.attributes)

    @contextmanager
    def _copy(self, region: Region, is_loop: bool = False) -> Iterator[Region]:
        """The block states what is known inside the new region; the ops are copied after it."""
        with self.builder.inside(region.empty_copy(), is_loop) as copy:
            yield copy
            copy.yields = self.inline(region, copy.arguments)

    def _branch(self, condition: Value, then: Region, otherwise: Region) -> Sequence[Value]:
        builder = self.builder
        if isinstance(condition, Constant):
            return self.inline(then if condition.number else otherwise, [])
        arms = []
        for region, truth in ((then, True), (otherwise, False)):
            with self._copy(region) as arm:
                builder.assume(condition, truth)
                arms.append(arm)
        if any(isinstance(value.type, MatrixType | TensorType) for value in then.yields):
            return builder.create(IF, [condition], {}, arms)
        inner = arms[0].ops + arms[1].ops
        if len(inner) <= _MAX_SPECULATED_OPS and all(map(_is_cheap, inner)):
            yields = [Rewriter(builder).inline(arm, []) for arm in arms]
            return [builder(ops.SELECT, condition, a, b) for a, b in zip(*yields, strict=True)]
        if not then.yields and not arms[1].ops and self._joins_last_branch(condition, arms[0]):
            return []
        results = builder.create(IF, [condition], {}, arms)
        return [
            builder(ops.SELECT, condition, a, b) if builder.is_visible(a) and builder.is_visible(b) else result
            for a, b, result in zip(arms[0].yields, arms[1].yields, results, strict=True)
        ]

    def _joins_last_branch(self, condition: Value, then: Region) -> bool:
        """So the stores of a vector or a struct share one test of their bounds, and can become a wide store."""
        around = self.builder.region.ops
        for at in reversed(range(max(len(around) - _MAX_OPS_BETWEEN_BRANCHES, 0), len(around))):
            last = around[at]
            if last.definition is IF and last.operands[0] is condition and not (last.results or last.regions[1].ops):
                last.regions[0].ops += then.ops
                around.append(around.pop(at))
                return True
            if last.definition.effect is not Effect.NONE:
                break
        return False

    def _counted_loop(self, count: Value, carried: list[Value], body: Region) -> Sequence[Value]:
        builder = self.builder
        if count.op and count.op.definition is ops.MAXIMUM and count.op.operands[1] is constant(0, int32):
            count = count.op.operands[0]
        most = builder.range(count)[1]
        if most <= 0:
            return carried
        if isinstance(count, Constant) and (most == 1 or self._copies * most * _weight(body) <= _MAX_UNROLLED_OPS):
            self._copies *= most
            for iteration in range(most):
                carried = self.inline(body, [constant(iteration, int32), *carried])
            self._copies //= most
            return carried
        with self._copy(body, is_loop=True) as copy:
            builder.limit(copy.arguments[0], 0, most - 1)
            builder.assume(builder(ops.LESS, copy.arguments[0], count), True)
        results = builder.create(FOR, [count, *carried], {}, [copy])
        return [
            first if last is argument else result
            for first, argument, last, result in zip(carried, copy.arguments[1:], copy.yields, results, strict=True)
        ]


def _is_cheap(op: Op) -> bool:
    return is_total(op.definition, op.operands) and op.definition not in _COSTLY


def _weight(region: Region) -> int:
    """Its ops, with inner loops unrolled if they can be, so that they are the first to be."""
    weight = 0
    for op in region.ops:
        inner = sum(map(_weight, op.regions))
        if op.definition is FOR and isinstance(count := op.operands[0], Constant):
            inner *= count.number if 0 < count.number * inner <= _MAX_UNROLLED_OPS else 1
        # A copy of an allocation is more memory.
        weight += inner + (_MAX_UNROLLED_OPS if op.definition is ALLOCATE else 1)
    return max(weight, 1)


def remove_dead_code(function: Function) -> None:
    """In place, what no write and no result depends on: ops, results of branches, and values that loops carry."""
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
        if op.definition not in _CONTROL:
            needs[op] = [*parent, *op.operands]
            needs.update(dict.fromkeys(op.results, [op]))  # noqa: RUF024
            for inner in op.regions:
                needs[op] += inner.yields
                _collect(inner, [op], needs, roots)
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
        if op.definition not in _CONTROL:
            for inner in op.regions:
                _sweep(inner, live)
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
