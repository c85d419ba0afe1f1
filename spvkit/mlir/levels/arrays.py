"""The array level: a function's own ops, as array functions in a trace.

Control flow becomes one kernel. Where that would leave much work to few invocations, or run past the iterations that a
driver allows, the host steps through the outermost loop or takes the branch, and what is inside is at this level again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.jit.control import cond, while_loop
from spvkit.api.numpy.checks import in_bounds
from spvkit.api.numpy.gathering import as_index, gather
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.base.dtypes import DType
from spvkit.ir.core import Constant
from spvkit.ir.lengths import is_one, is_zero, nonempty, value_of
from spvkit.ir.opdef import OpDef
from spvkit.mlir.attributes import Space
from spvkit.mlir.ir import Block, Op, Refusal, Value
from spvkit.mlir.levels import views
from spvkit.mlir.levels.indices import Index, Symbol, ceiling_divide, flattened, form, highest, minimum, span, terms
from spvkit.mlir.levels.kernel import TOO_LONG, changing, hints_of
from spvkit.mlir.levels.launching import Kernel
from spvkit.mlir.levels.level import FALSE, TRUE, Arm, Element, Level, LoopBody, Session, Step, Update, Values
from spvkit.mlir.levels.views import Formula, NotStatic, Shaped, Sizes, Store, View, is_memref, is_static, static
from spvkit.tensor.layout import Layout, contiguous, strided
from spvkit.tensor.opaque_ops import TARGET_HAS
from spvkit.tensor.primitives import MAP, SPLAT, tensor_of
from spvkit.tensor.shapes import broadcast_shapes, require_int32

MAX_ITERATIONS = 30_000
"""For one invocation. Mesa 22 stops at 65,535, and library code has loops of its own."""
MAX_UNROLLED = 256
_WORTH_A_DISPATCH = 256
"""Iterations."""
_FEW_INVOCATIONS = 16

_STORES = ("memref.store", "affine.store", "memref.atomic_rmw", "cf.assert")
_SCALAR_DIALECTS = ("arith", "math", "index", "affine", "memref", "tensor", "cf")


class NeedsKernel(Exception):
    """A body does something that cannot be done for all its indices at once."""


def as_array(scalar: Any, shape: tuple[int, ...] | None = None) -> Array:
    """A new array, which later writes do not change."""
    if isinstance(scalar, Constant):
        return tracing.wrap(tracing.apply(SPLAT, scalar, shape=shape or ()))
    return tracing.wrap(tracing.tensor(scalar, shape=shape))


def as_tensor(array: Array, name: str = "temporary") -> View:
    return views.whole(Store(array.dtype, as_array(array), name), array.shape)


class ArrayLevel(Level):
    """A body runs once for all its indices, on arrays that broadcast together."""

    def __init__(self, session: Session, op: Op) -> None:
        super().__init__(session, op)
        self._shape: tuple[int, ...] | None = None
        """That of the body that is running."""
        self._axes: dict[Symbol, int] = {}
        self._reads_ahead = False

    @contextmanager
    def vectorized(self, shape: Sizes) -> Iterator[list[Index]]:
        """Gives indices that stand for all of a shape, which must not be empty."""
        self.require_order()
        if not is_static(shape):
            raise NeedsKernel
        self._shape, indices = static(shape), list[Index]()
        for axis, length in enumerate(self._shape):
            symbol = Symbol(iota(length).reshape(length, *[1] * (len(shape) - 1 - axis)), 0, length - 1)
            self._axes[symbol] = axis
            indices.append(0 if is_one(length) else symbol.index)
        try:
            yield indices
        finally:
            self._shape, self._axes = None, {}

    def require_order(self) -> None:
        if self._shape is not None:
            raise NeedsKernel

    def each(self, shape: Sizes, body: Element) -> None:
        self.require_order()
        if not any(map(is_zero, shape)):
            try:
                with self.vectorized(shape) as indices:
                    body(self, indices)
            except NeedsKernel:
                super().each(shape, body)

    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any:
        shape = broadcast_shapes(getattr(operand, "shape", ()) for operand in operands)
        values = [tracing.tensor(as_array(operand, shape)) for operand in operands]
        return tracing.wrap(tracing.apply(MAP, *values, op=definition.name, dtype=result))

    def allocate(self, shape: Sizes, dtype: DType, space: Space | None = None) -> View:
        self.require_order()
        return views.whole(Store(dtype, sk.empty(views.room_for(shape), dtype), is_memref=space is not None), shape)

    def copy(self, source: Shaped, keeps: bool = True) -> View:
        """A source with sizes that only the device knows is read as far as they can go, which is safe."""
        is_read = keeps and not (isinstance(source, Formula) and source.is_undefined)
        if not is_read or is_static(source.shape):
            return super().copy(source, keeps)
        outer, self._reads_ahead = self._reads_ahead, True
        try:
            return replace(super().copy(replace(source, shape=views.room_for(source.shape))), shape=source.shape)
        finally:
            self._reads_ahead = outer

    def checked(self, index: Index, size: Index, axis: int, mask: Any) -> Index:
        """The check joins the kernel that uses the index."""
        if not isinstance(size, int) or not size:
            return super().checked(index, size, axis, mask)
        position = as_array(self("select", mask, self.exact(index), 0))
        require_int32(size)
        return Symbol(as_index(in_bounds(position, size, axis, f"{self.op.name}: ", 0), size), 0, size - 1).index

    def array_of(self, value: Any) -> Array:
        if not isinstance(value, View | Formula):
            return as_array(self.scalar(value))
        static(value.shape)
        return as_array(self.copy(value).store.array)

    def _layout(self, view: View, coordinates: Sequence[Index]) -> Layout | None:
        """Of the elements that the body reaches, if strides can describe them."""
        for coordinate, size in zip(coordinates, view.frame, strict=True):
            with nonempty(self._shape or ()):
                low, high = span(coordinate)
                if low < 0 or high >= size or not terms(coordinate).keys() <= self._axes.keys():
                    return None
        address, shape = flattened(coordinates, view.frame), self._shape or ()
        steps = {self._axes[symbol]: step for symbol, step in terms(address).items()}
        lengths = [length if axis in steps else 1 for axis, length in enumerate(shape)]
        return strided(lengths, [steps.get(axis, 0) for axis in range(len(shape))], form(address).offset)

    def _positions(self, view: View, coordinates: Sequence[Index], mask: Any) -> tuple[Array, list[Array]]:
        coordinates = coordinates if self._reads_ahead else self.inside(coordinates, view.frame, mask)
        positions = [as_array(self.computed(coordinate)) for coordinate in coordinates or [0]]
        return view.store.array.reshape(view.frame or (1,)), positions

    def read(self, source: View, indices: Sequence[Index], mask: Any) -> Any:
        if layout := self._layout(source, coordinates := source.place(indices)):
            return as_array(source.store.array.viewed(layout))
        if any(map(is_zero, source.frame)):
            return self.load(self.undefined((), source.dtype), ())
        array, positions = self._positions(source, coordinates, mask)
        return gather(array, *positions)

    def put(self, target: View, indices: Sequence[Index], value: Any, mask: Any) -> None:
        if mask is FALSE or any(map(is_zero, target.frame)):
            return
        cell, values = target.store.array.storage, as_array(self.scalar(value))
        layout = self._layout(target, coordinates := target.place(indices))
        if layout is None or mask is not TRUE:
            array, (first, *rest) = self._positions(target, coordinates, mask)
            first = as_array(self("select", mask, first, -1))
            layout, values = contiguous(array.shape), scatter(array, [first, *rest], values, unique=True)
        # In the order of memory, a write of every element is a new value, and no update of the old.
        order = sorted(range(len(layout.shape)), key=list(map(value_of, layout.strides)).__getitem__, reverse=True)
        values, layout = sk.permute_dims(as_array(values, layout.shape), order), layout.permuted(order)
        if layout.is_all_of((type := tensor_of(cell.value)).size):
            values, layout = values.reshape(type.shape), contiguous(type.shape)
        cell.write(layout, tracing.tensor(values))

    # Kernels and control flow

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
        for ops, results, is_kernel in _kernel_segments(block):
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

    def loop(self, count: Index, carried: Values, body: LoopBody, is_parallel: bool = False) -> Values:
        if highest(count) <= 0 or is_one(count):
            return body(self, 0, carried) if is_one(count) else carried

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
        per_iteration = 1 + sum(loop.iterations(is_shared=False) for loop in own.inner)
        is_wasteful = kernel.invocations < _FEW_INVOCATIONS or kernel.iterations > MAX_ITERATIONS
        has_parallel_work = per_iteration > MAX_ITERATIONS or any(loop.counter for loop in own.walk())

        def in_pieces(_: Level) -> Values:
            return self._in_pieces(count, max(MAX_ITERATIONS // per_iteration, 2), carried, body, kernel.written)

        try:
            if is_wasteful and per_iteration >= _WORTH_A_DISPATCH and has_parallel_work:
                return self._step_through(count, carried, body, kernel.written)
            if own.lanes == 1 and kernel.iterations > MAX_ITERATIONS:
                return in_pieces(self)
            if own.lanes == 1 and own.most == inf:
                # Pieces make the host wait for the device, so they are only for a driver that cuts loops short.
                cuts_loops = tracing.wrap(tracing.apply(TARGET_HAS, field="max_loop_iterations"))
                return self._branch_on_host(cuts_loops, in_pieces, lambda _: self._kernel(whole).launch(), kernel)
        except (NotStatic, Refusal) as problem:
            if not _is_not_static(problem):
                raise
        return kernel.launch()

    def _unrolled(self, count: int, carried: Values, body: LoopBody) -> Values:
        copies = self.session.copies
        try:
            for counter in range(count):
                self.session.copies = 0 if counter else copies * count
                carried = body(self, counter, carried)
        finally:
            self.session.copies = copies
        return carried

    def _in_pieces(self, count: Index, size: int, carried: Values, body: LoopBody, stores: Sequence[Store]) -> Values:
        def piece(_: Level, number: Index, values: Values) -> Values:
            def shifted(level: Level, counter: Index, values: Values) -> Values:
                return body(level, number * size + counter, values)

            length = minimum(size, count - number * size)
            return self._kernel(lambda level: level.loop(length, values, shifted)).launch()

        return self._step_through(ceiling_divide(count, size), carried, piece, stores)

    def _step_through(self, count: Index, carried: Values, body: LoopBody, stores: Sequence[Store]) -> Values:
        def step(level: Level, values: Values) -> Values:
            counter = Symbol(values[0], 0, highest(count) - 1).index
            return [self.less(counter + 1, count), counter + 1, *body(level, counter, values[1:])]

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
        if gives_memrefs or (not _has_much_parallel_work(kernel) and kernel.iterations <= MAX_ITERATIONS):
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

        def iterate(state: list[Any]) -> list[Array | None]:
            return self._with_stores(stores, state[len(like) :], lambda: step(self, self._values(state, like)[1:]))

        first = [*map(self._carried, like), *(store.array for store in stores)]
        return self._taken_back(stores, while_loop(lambda state: state[0], iterate, first), like)[1:]

    def _carried(self, value: Any) -> Array | None:
        if value is None:
            raise changing()
        return None if is_memref(value) else self.array_of(value)

    def _values(self, arrays: Sequence[Any], like: Values) -> list[Any]:
        pairs = zip(arrays, like, strict=False)
        return [own if is_memref(own) else array if views.is_scalar(own) else as_tensor(array) for array, own in pairs]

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
    is_wasteful = kernel.invocations < _FEW_INVOCATIONS or kernel.iterations > MAX_ITERATIONS
    return is_wasteful and any(loop.counter and loop.iterations(is_shared=False) > _WORTH_A_DISPATCH for loop in loops)


def _kernel_segments(block: Block) -> Iterator[tuple[Sequence[Op], Sequence[Value], bool]]:
    """Finds the runs of ops that must be, or are better as, one kernel.

    Gives each op by itself; or some ops, those of their results that are used later, and True.
    """
    ops, start = block.body, 0
    nested = ((at, inner) for at, op in enumerate(block.ops) for inner in Block([], [op]).walk())
    last_use = {value: at for at, inner in nested for value in inner.operands}
    while start < len(ops):
        stop = _end_of_lifetime(ops, start, last_use) or _end_of_stores(ops, start)
        results = [value for op in ops[start:stop] for value in op.results if last_use.get(value, 0) >= stop]
        yield ops[start : stop or start + 1], results, bool(stop)
        start = stop or start + 1


def _lives_in_a_kernel(op: Op) -> bool:
    return op.name in ("memref.alloc", "memref.alloca") and op.type.space in (Space.WORKGROUP, Space.PRIVATE)


def _end_of_lifetime(ops: Sequence[Op], start: int, last_use: dict[Value, int]) -> int:
    """Workgroup and private memory end with their kernel."""
    if not _lives_in_a_kernel(ops[start]):
        return 0
    stop, held = start + 1, set[Value]()
    for at in range(start, len(ops)):
        if at < stop and (_lives_in_a_kernel(ops[at]) or not held.isdisjoint(ops[at].operands)):
            held.update(memrefs := [value for value in ops[at].results if value.type.kind == "memref"])
            stop = max([stop, *(last_use.get(value, 0) + 1 for value in memrefs)])
    return min(stop, len(ops))


def _end_of_stores(ops: Sequence[Op], start: int) -> int:
    """Each store of a scalar would otherwise be a dispatch."""
    stop = 0
    for at in range(start, len(ops) if ops[start].name in _STORES else 0):
        op = ops[at]
        is_scalar = op.name.startswith(_SCALAR_DIALECTS) and all(value.type.kind == "scalar" for value in op.results)
        if op.name not in _STORES and (op.regions or not op.results or not is_scalar):
            break
        stop = at + 1 if op.name in _STORES else stop
    return stop
