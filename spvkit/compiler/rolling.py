"""Rolls independent ops on float64 into loops, so that several share one copy of the library's code.

In software, each such op becomes hundreds of instructions, and a driver's time to compile grows faster than their
number. SPIR-V functions would not help, because drivers inline them all. A loop does the same work from one copy.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import TypeAlias

from spvkit.base.dtypes import DType, float64, int32
from spvkit.compiler.library_calls import call
from spvkit.compiler.simplify import simplify
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.opdef import REGISTRY, Effect, OpDef
from spvkit.ir.rewriter import Rewriter

_LONG = {
    *(ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.FLOOR_DIVIDE, ops.REMAINDER, ops.POW, ops.FMA),
    *(definition for definition in ops.FLOAT_FUNCTIONS if definition.name != "copysign"),
}
# In software every op is exact, and a difference is the sum with the opposite.
_SHARED = {definition: definition for definition in _LONG}
_SHARED |= {exact: REGISTRY[exact.name.removeprefix("native.exact_")] for exact in ops.EXACT_OPS}
_DIFFERENCES = {definition for definition, plain in _SHARED.items() if plain is ops.SUBTRACT}
_SHARED |= dict.fromkeys(_DIFFERENCES, ops.ADD)


_Code: TypeAlias = Callable[[Op], tuple[OpDef, DType] | None]
"""Gives what the ops that can share a copy have in common."""


def _software_code(op: Op) -> tuple[OpDef, DType] | None:
    """With a constant zero, an op has shorter code of its own."""
    if op.definition not in _SHARED or op.results[0].dtype.part is not float64:
        return None
    has_zero = any(isinstance(operand, Constant) and operand.number == 0 for operand in op.operands)
    return None if has_zero else (_SHARED[op.definition], op.results[0].dtype)


def _fallback_code(op: Op) -> tuple[OpDef, DType] | None:
    return (ops.FMA, float64) if op.definition is ops.FMA and op.results[0].type is float64 else None


def _repeats(ops: Iterable[Op], code: _Code) -> bool:
    return any(shared and count > 1 for shared, count in Counter(map(code, ops)).items())


def roll(function: Function, is_native: bool) -> Function:
    """`is_native` says that the device has float64."""
    roller = _FallbackRoller() if is_native else _Roller()
    # Equal ops must be merged, and unused ones dropped, before a loop hides them.
    return roller.function(simplify(function)) if _repeats(function.body.walk(), roller.code) else function


def _inputs(op: Op) -> list[Value]:
    found = list(op.operands)
    for region in op.regions:
        found += (*region.yields, *(value for inner in region.ops for value in _inputs(inner)))
    return found


def _batches(region: Region, code: _Code, most: int) -> list[list[Op]]:
    """The ops in a new order, by list scheduling. Those in one batch share their code, and none needs another."""
    position = {op: at for at, op in enumerate(region.ops)}
    followers: dict[Op, list[Op]] = {op: [] for op in region.ops}
    waits: dict[Op, int] = {}
    last_effect: list[Op] = []
    for op in region.ops:
        earlier = {value.op for value in _inputs(op) if value.op and value.op in position}
        if op.definition.effect is not Effect.NONE:
            earlier, last_effect = earlier.union(last_effect), [op]
        waits[op] = len(earlier)
        for other in earlier:
            followers[other].append(op)
    height: dict[Op, int] = {}
    for op in reversed(region.ops):
        height[op] = bool(code(op)) + max(map(height.__getitem__, followers[op]), default=0)

    batches: list[list[Op]] = []
    ready = [op for op in region.ops if not waits[op]]
    while ready:
        # Short ops go first, then the long one that most depends on, with others of its kind.
        step = [op for op in ready if not code(op)]
        if step:
            batches += ([op] for op in step)
        else:
            ready.sort(key=lambda op: (-height[op], position[op]))
            step = [op for op in ready if code(op) == code(ready[0])][:most]
            batches.append(step)
        taken = set(step)
        ready = [op for op in ready if op not in taken]
        for follower in (follower for op in step for follower in followers[op]):
            waits[follower] -= 1
            if not waits[follower]:
                ready.append(follower)
    return batches


class _Roller(Rewriter):
    code = staticmethod(_software_code)
    most_iterations = 6
    """Each iteration picks its operands from those of all iterations, so a longer loop would run slower."""

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        if not _repeats(region.ops, self.code):
            return super().inline(region, arguments)
        self.replaced.update(zip(region.arguments, arguments, strict=True))
        for batch in _batches(region, self.code, self.most_iterations):
            if len(batch) == 1:
                self.copy(batch[0])
            else:
                self.replaced.update(zip((op.results[0] for op in batch), self.together(batch), strict=True))
        return list(map(self.current, region.yields))

    def together(self, batch: list[Op]) -> Sequence[Value]:
        """The loop carries the results, and shifts each new one in from the right."""
        builder, dtype = self.builder, batch[0].results[0].dtype
        builder.location = batch[0].location
        rows = [list(map(self.current, op.operands)) for op in batch]
        for op, row in zip(batch, rows, strict=True):
            if op.definition in _DIFFERENCES:
                row[1] = builder(ops.NEGATIVE, row[1])
        with builder.inside(Region([Value(int32), *(Value(dtype) for _ in batch)])) as body:
            iteration, _, *later = body.arguments
            operands = rows[0]
            for number, row in enumerate(rows[1:], 1):
                is_now = builder(ops.EQUAL, iteration, constant(number, int32))
                operands = [builder(ops.SELECT, is_now, own, other) for own, other in zip(row, operands, strict=True)]
            body.yields = [*later, builder(_SHARED[batch[0].definition], *operands)]
        return builder.create(FOR, [constant(len(batch), int32), *[constant(0, dtype)] * len(batch)], {}, [body])


class _FallbackRoller(_Roller):
    """A matmul's tile has many multiply-adds. They run as the device's own, unless a subnormal number is near any."""

    code = staticmethod(_fallback_code)
    most_iterations = 64

    def together(self, batch: list[Op]) -> Sequence[Value]:
        from spvkit.kernels.float64.hardware import may_flush

        builder, rows = self.builder, [list(map(self.current, op.operands)) for op in batch]
        builder.location = batch[0].location
        risks = [call(builder, may_flush, *row)[0] for row in rows]
        with builder.inside(Region()) as rare:
            rare.yields = list(super().together(batch))
        with builder.inside(Region()) as common:
            common.yields = [builder(ops.NATIVE_FMA, *row) for row in rows]
        return builder.create(IF, [reduce(partial(builder, ops.OR), risks)], {}, [rare, common])
