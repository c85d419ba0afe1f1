"""Makes the whole workgroup reach every barrier, which Vulkan demands, whatever the kernel's control flow.

Where invocations may part around a barrier, the branch becomes a predicate on the code between the barriers. A loop
goes on while any invocation is still in it. So a barrier waits for those that reach it, as in CUDA.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from math import prod
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import ALLOCATE, LOAD
from spvkit.ir.opdef import Effect
from spvkit.ir.parallel_ops import BARRIER, ID, TOGETHER
from spvkit.ir.rewriter import Rewriter
from spvkit.lang.atomics import atomic_or
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import barrier, local_index, scratch
from spvkit.lang.objects import Context

_TRUE = constant(True, dtypes.bool)
_UNIFORM_IDS = ("group_id", "num_groups", "subgroup_size", "num_subgroups")


class Uniformity:
    """Finds the values that may differ within a workgroup, and whether one of them decides if a barrier is reached."""

    def __init__(self, kernel: Function) -> None:
        self._size = kernel.attributes["workgroup_size"]
        self.varying: set[Value] = set()
        self.waiting: set[Op] = set()
        """The barriers, and the ops that hold one."""
        self.diverges = False
        known = -1
        if prod(self._size) > 1 and any(op.definition is BARRIER for op in kernel.body.walk()):
            while known < (known := len(self.varying)):
                self._visit(kernel.body, is_divergent=False)

    def _visit(self, region: Region, is_divergent: bool) -> None:
        for op in region.ops:
            if op.definition is BARRIER:
                self.waiting.add(op)
                self.diverges |= is_divergent
            elif op.regions:
                self._visit_regions(op, is_divergent)
            elif self._varies(op, is_divergent):
                self.varying.update(op.results)

    def _visit_regions(self, op: Op, is_divergent: bool) -> None:
        varying, count = self.varying, len(op.results)
        if op.definition is TOGETHER:
            varying.update(op.regions[0].arguments)
        splits = op.definition is not TOGETHER and decider(op) in varying
        is_divergent = op.definition is not TOGETHER and (is_divergent or splits)
        for region in op.regions:
            self._visit(region, is_divergent)
        if any(not self.waiting.isdisjoint(region.ops) for region in op.regions):
            self.waiting.add(op)
        is_loop = op.definition in (FOR, WHILE)
        sources = [op.regions[-1].yields, op.operands[len(op.operands) - count :] if is_loop else op.regions[0].yields]
        for at, (result, *given) in enumerate(zip(op.results, *sources, strict=True), -count):
            differs = splits or not varying.isdisjoint(given)
            varying.update([result] * (differs or is_divergent))
            varying.update(region.arguments[at] for region in op.regions if differs and is_loop)

    def _varies(self, op: Op, is_divergent: bool) -> bool:
        """What only some invocations compute varies, unless it is pure, and so can be computed by all."""
        if op.definition is ID:
            kind = op.attributes["kind"]
            return kind not in _UNIFORM_IDS and ("subgroup" in kind or self._size[op.attributes["axis"]] > 1)
        if op.definition is ALLOCATE:
            return op.attributes.get("space") != "shared"
        is_repeatable = op.definition is LOAD or op.definition.effect is Effect.PARTIAL
        is_pure = op.definition.effect is Effect.NONE or (is_repeatable and not is_divergent)
        return not (is_pure and self.varying.isdisjoint(op.operands))


def decider(op: Op) -> Value:
    """The condition or the count of a branch or a loop."""
    return op.regions[0].yields[0] if op.definition is WHILE else op.operands[0]


@Func
def _anyone(flag: Any, holds: Any) -> Any:
    if local_index() == 0:
        flag[0] = 0
    barrier()
    if holds:
        atomic_or(flag, 0, 1)
    barrier()
    found = flag[0] != 0
    barrier()
    return found


def converged(kernel: Function) -> Function:
    return _Predication(kernel).converged()


class _Predication(Rewriter):
    """`active` is true in the invocations that would have run the code."""

    def __init__(self, kernel: Function) -> None:
        super().__init__()
        self.kernel, self.uniformity = kernel, Uniformity(kernel)
        self.builder.region = kernel.body.empty_copy()
        self.context = Context(self.builder, kernel.attributes["workgroup_size"], "unchecked")

    def converged(self) -> Function:
        self._run(self.kernel.body, self.context.body.arguments, _TRUE)
        return self.kernel.with_body(self.context.body)

    def _run(self, region: Region, arguments: Sequence[Value], active: Value) -> list[Value]:
        self.replaced.update(zip(region.arguments, arguments, strict=True))
        for wait in self._until_barriers(region, active):
            self.copy(wait)
        return list(map(self.current, region.yields))

    def _until_barriers(self, region: Region, active: Value) -> Iterator[Op]:
        """Copies the region, and stops at each barrier outside a loop for the caller to copy."""
        for waits, run in groupby(region.ops, self.uniformity.waiting.__contains__):
            if not waits:
                self._predicated(list(run), active)
                continue
            for op in run:
                self.builder.location, operands = op.location, list(map(self.current, op.operands))
                results: Sequence[Value] = ()
                if op.definition is BARRIER:
                    yield op
                elif op.definition is TOGETHER:
                    results = self._run(op.regions[0], [active], _TRUE)
                elif active is _TRUE and decider(op) not in self.uniformity.varying:
                    results = self._kept(op, operands, active)
                elif op.definition is not IF:
                    results = self._loop(op, operands, active)
                else:
                    conditions = operands[0], self.builder(ops.INVERT, operands[0])
                    masks = [self.builder(ops.AND, active, condition) for condition in conditions]
                    # The arms' barriers pair up, as they would among threads.
                    for pair in zip_longest(*map(self._until_barriers, op.regions, masks)):
                        yield pair[0] or pair[1]
                    results = self._chosen(operands[0], *(list(map(self.current, arm.yields)) for arm in op.regions))
                self.replaced.update(zip(op.results, results, strict=True))

    def _predicated(self, run: list[Op], active: Value) -> None:
        builder, varying, arm = self.builder, self.uniformity.varying, Region()
        given: list[Value] = []
        for op in run:
            is_uniform = op.definition.effect is Effect.NONE and varying.isdisjoint(op.results)
            if active is _TRUE or is_uniform or op.definition is ALLOCATE:
                self.copy(op)
                continue
            with builder.inside(arm):
                self.copy(op)
            given += (result for result in op.results if isinstance(result.type, DType))
        if arm.ops:
            arm.yields, skipped = list(map(self.current, given)), Region()
            skipped.yields = [Constant.zero(value.dtype) for value in given]
            self.replaced.update(zip(given, builder.create(IF, [active], {}, [arm, skipped]), strict=True))

    def _kept(self, op: Op, operands: list[Value], active: Value) -> Sequence[Value]:
        """A branch or a loop that all take alike."""
        regions = []
        for region in op.regions:
            with self.builder.inside(region.empty_copy()) as copy:
                copy.yields = self._run(region, copy.arguments, active)
            regions.append(copy)
        return self.builder.create(op.definition, operands, {}, regions)

    def _loop(self, op: Op, operands: list[Value], active: Value) -> Sequence[Value]:
        builder, body = self.builder, op.regions[-1]
        if decider(op) not in self.uniformity.varying:
            # With no invocation in it, the loop might never end.
            is_entered, skipped = self._anyone(active), Region()
            with builder.inside(Region()) as entered:
                entered.yields = list(self._kept(op, operands, active))
            skipped.yields = operands[op.definition is FOR :]
            return builder.create(IF, [is_entered], {}, [entered, skipped])

        def goes_on(carried: list[Value], active: Value) -> list[Value]:
            """Whether any invocation does, and whether this one does."""
            if op.definition is FOR:
                own = builder(ops.AND, active, builder(ops.LESS, carried[0], operands[0]))
            else:
                own = builder(ops.AND, active, *self._run(op.regions[0], carried, active))
            return [self._anyone(own), own]

        first = [constant(0, dtypes.int32), *operands[1:]] if op.definition is FOR else operands
        first = goes_on(first, active) + first
        test = Region([Value(value.type) for value in first])
        test.yields = test.arguments[:1]
        with builder.inside(test.empty_copy()) as iteration:
            _, own, *old = iteration.arguments
            new = self._chosen(own, self._run(body, old, own), old[op.definition is FOR :])
            if op.definition is FOR:
                new.insert(0, builder(ops.ADD, old[0], constant(1, dtypes.int32)))
            iteration.yields = goes_on(new, own) + new
        return builder.create(WHILE, first, {}, [test, iteration])[len(first) - len(op.results) :]

    def _chosen(self, condition: Value, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
        return [self.builder(ops.SELECT, condition, *pair) for pair in zip(a, b, strict=True)]

    def _anyone(self, holds: Value) -> Any:
        return _anyone.call(self.context, [scratch(self.context, (1,), dtypes.int32), holds], {})
