"""The array level: a function's own ops, as array functions in a trace.

Control flow becomes one kernel. Where that would leave much work to few invocations, or run past the turns that a
driver allows, the host steps through the outermost loop or takes the branch, and what is inside is at this level again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.jit.control import cond, while_loop
from spvkit.ir.core import Constant
from spvkit.mlir.ir import Block, Op, Refusal
from spvkit.mlir.levels.array_memory import ArrayMemory, as_array, as_tensor
from spvkit.mlir.levels.indices import Index, Symbol, ceiling_divide, highest, minimum
from spvkit.mlir.levels.kernel import TOO_LONG, changing, is_memref, is_scalar
from spvkit.mlir.levels.kernel_memory import hints_of
from spvkit.mlir.levels.launching import Kernel
from spvkit.mlir.levels.level import Arm, Level, Step, Turn, Update
from spvkit.mlir.levels.scalar_level import TRUE, Values
from spvkit.mlir.levels.segments import kernel_segments
from spvkit.mlir.levels.views import NotStatic, Store, View
from spvkit.tensor.opaque_ops import TARGET_HAS

MAX_TURNS = 30_000
"""For one invocation. Mesa 22 stops at 65,535, and library code has loops of its own."""
MAX_UNROLLED = 256
_WORTH_A_DISPATCH = 256
"""Turns."""
_FEW_INVOCATIONS = 16


class ArrayLevel(ArrayMemory):
    def translate(self, op: Op) -> None:
        trace = tracing.current()
        outer, trace.location = trace.location, op.location
        try:
            super().translate(op)
        finally:
            trace.location = outer

    def results(self, op: Op, operands: Values) -> Values:
        """Only the kernel IR has accesses, so an op with hints for them is not fused."""
        if hints_of(op):
            return self._kernel(lambda level: level.results(op, operands)).launch()
        return super().results(op, operands)

    def run_ops(self, block: Block) -> None:
        for ops, results, is_kernel in kernel_segments(block):
            if not is_kernel:
                self.translate(ops[0])
                continue

            def code(level: Level, ops: Sequence[Op] = ops, results: Any = results) -> Values:
                for op in ops:
                    level.translate(op)
                return level.values(results)

            outer, self.op = self.op, ops[0]
            self.define(results, self._kernel(code).launch())
            self.op = outer

    def _kernel(self, code: Arm) -> Kernel:
        self.require_order()
        return Kernel(self, code)

    def atomic(self, target: View, indices: Sequence[Index], kind: str | Update, value: Any) -> Any:
        return self._kernel(lambda level: [level.atomic(target, indices, kind, value)]).launch()[0]

    def check(self, condition: Any, text: str, *shown: Any, error: str = "assert") -> None:
        def code(level: Level) -> Values:
            level.check(condition, text, *shown, error=error)
            return []

        if condition is not TRUE:
            self._kernel(code).launch()

    def loop(self, count: Index, carried: Values, body: Turn, is_parallel: bool = False) -> Values:
        if highest(count) <= 0 or count == 1:
            return body(self, 0, carried) if count == 1 else carried

        def whole(level: Level) -> Values:
            return level.loop(count, carried, body, is_parallel)

        try:
            kernel = self._kernel(whole)
        except (NotStatic, Refusal) as problem:
            if not _is_not_static(problem) or not isinstance(count, int) or count > MAX_UNROLLED:
                raise
            return self._unrolled(count, carried, body)
        self.check(self.less(count, 2**31), f"this loop {TOO_LONG}")
        own = kernel.own_loop
        per_turn = 1 + sum(loop.turns(is_shared=False) for loop in own.inner)
        is_wasteful = kernel.invocations < _FEW_INVOCATIONS or kernel.turns > MAX_TURNS
        has_parallel_work = per_turn > MAX_TURNS or any(loop.turn for loop in own.walk())

        def in_pieces(_: Level) -> Values:
            return self._in_pieces(count, max(MAX_TURNS // per_turn, 2), carried, body, kernel.written)

        try:
            if is_wasteful and per_turn >= _WORTH_A_DISPATCH and has_parallel_work:
                return self._step_through(count, carried, body, kernel.written)
            if own.lanes == 1 and kernel.turns > MAX_TURNS:
                return in_pieces(self)
            if own.lanes == 1 and own.most == inf:
                # Pieces make the host wait for the device, so they are only for a driver that cuts loops short.
                cuts_loops = tracing.wrap(tracing.apply(TARGET_HAS, field="max_loop_iterations"))
                return self._branch_on_host(cuts_loops, in_pieces, lambda _: self._kernel(whole).launch(), kernel)
        except (NotStatic, Refusal) as problem:
            if not _is_not_static(problem):
                raise
        return kernel.launch()

    def _unrolled(self, count: int, carried: Values, body: Turn) -> Values:
        copies = self.session.copies
        try:
            for turn in range(count):
                self.session.copies = 0 if turn else copies * count
                carried = body(self, turn, carried)
        finally:
            self.session.copies = copies
        return carried

    def _in_pieces(self, count: Index, size: int, carried: Values, body: Turn, stores: Sequence[Store]) -> Values:
        def piece(_: Level, number: Index, values: Values) -> Values:
            def shifted(level: Level, turn: Index, values: Values) -> Values:
                return body(level, number * size + turn, values)

            return self._kernel(
                lambda level: level.loop(minimum(size, count - number * size), values, shifted)
            ).launch()

        return self._step_through(ceiling_divide(count, size), carried, piece, stores)

    def _step_through(self, count: Index, carried: Values, body: Turn, stores: Sequence[Store]) -> Values:
        def step(level: Level, values: Values) -> Values:
            turn = Symbol(values[0], 0, highest(count) - 1).index
            return [self.less(turn + 1, count), turn + 1, *body(level, turn, values[1:])]

        return self._repeat_on_host(self.less(0, count), [0, *carried], step, stores)[1:]

    def repeat(self, condition: Any, carried: Values, step: Step) -> Values:
        kernel = self._kernel(lambda level: level.repeat(condition, carried, step))
        if _has_much_parallel_work(kernel):
            return self._repeat_on_host(condition, carried, step, kernel.written)
        return kernel.launch()

    def branch(self, condition: Any, then: Arm, otherwise: Arm) -> Values:
        if isinstance(condition, Constant):
            return (then if condition.number else otherwise)(self)
        kernel = self._kernel(lambda level: level.branch(condition, then, otherwise))
        gives_memrefs = any(map(is_memref, kernel.results_like))
        if gives_memrefs or (not _has_much_parallel_work(kernel) and kernel.turns <= MAX_TURNS):
            return kernel.launch()
        return self._branch_on_host(condition, then, otherwise, kernel)

    def _branch_on_host(self, condition: Any, then: Arm, otherwise: Arm, kernel: Kernel) -> Values:
        """The kernel is not launched. It tells what the arms write and give."""
        stores, like = kernel.written, kernel.results_like

        def traced(arm: Arm) -> Callable[[], list[Array | None]]:
            def run() -> Values:
                pairs = zip(arm(self), like, strict=True)
                return [self.undefined(own.shape, own.dtype) if value is None else value for value, own in pairs]

            return lambda: self._with_stores(stores, [store.array for store in stores], run)

        return self._taken_back(stores, cond(condition, traced(then), traced(otherwise)), like)

    def _repeat_on_host(self, condition: Any, carried: Values, step: Step, stores: Sequence[Store]) -> Values:
        like = [condition, *carried]

        def turn(state: list[Any]) -> list[Array | None]:
            return self._with_stores(stores, state[len(like) :], lambda: step(self, self._values(state, like)[1:]))

        first = [*map(self._carried, like), *(store.array for store in stores)]
        return self._taken_back(stores, while_loop(lambda state: state[0], turn, first), like)[1:]

    def _carried(self, value: Any) -> Array | None:
        if value is None:
            raise changing()
        return None if is_memref(value) else self.array_of(value)

    def _values(self, arrays: Sequence[Any], like: Values) -> list[Any]:
        pairs = zip(arrays, like, strict=False)
        return [own if is_memref(own) else array if is_scalar(own) else as_tensor(array) for array, own in pairs]

    def _with_stores(self, stores: Sequence[Store], arrays: Sequence[Array], run: Callable[[], Values]) -> list[Any]:
        """A region of the trace cannot write to an array from outside it, so it works on copies, which it gives."""
        outer = [store.array for store in stores]
        try:
            for store, array in zip(stores, arrays, strict=True):
                store.array = as_array(array)
            return [*map(self._carried, run()), *(store.array for store in stores)]
        finally:
            for store, array in zip(stores, outer, strict=True):
                store.array = array

    def _taken_back(self, stores: Sequence[Store], arrays: Sequence[Any], like: Values) -> list[Any]:
        for store, array in zip(stores, arrays[len(like) :], strict=True):
            store.array[...] = array
        return self._values(arrays, like)


def _is_not_static(problem: Exception) -> bool:
    return isinstance(problem, NotStatic) or getattr(problem, "error", None) is NotStatic


def _has_much_parallel_work(kernel: Kernel) -> bool:
    """Whether a loop that could be a grid of its own runs in a few invocations."""
    loops = kernel.level.root.walk()
    is_wasteful = kernel.invocations < _FEW_INVOCATIONS or kernel.turns > MAX_TURNS
    return is_wasteful and any(loop.turn and loop.turns(is_shared=False) > _WORTH_A_DISPATCH for loop in loops)
