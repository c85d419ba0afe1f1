"""The passes that write to the report buffer: for `print`, assertions and cut loops. See `kernels.report_layout`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from spvkit.base import dtypes
from spvkit.base.dtypes import uint32
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.compiler.library_calls import call
from spvkit.compiler.simplify import simplify
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.conversion_ops import CAST, WORD
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.layouts import GRID
from spvkit.ir.memory_ops import LOAD
from spvkit.ir.parallel_ops import BARRIER, ID
from spvkit.ir.report_ops import ASSERT, PRINT, literal
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import Type, memory_type
from spvkit.kernels import reporting
from spvkit.kernels.report_layout import BUFFER, LAUNCH, THREADS, Site

_TRUE, _ZERO = constant(True, dtypes.bool), constant(0, uint32)


class _Reporter(Rewriter):
    """A pass that writes reports. The buffer becomes the kernel's last, and the sites an attribute, one a line."""

    def __init__(self, kernel: Function, strip: bool = False) -> None:
        super().__init__()
        self.kernel, self.strip = kernel, strip
        self.sites = {site: number for number, site in enumerate(kernel.attributes.get("sites", "").splitlines())}
        self._parameters = {parameter.name: parameter for parameter in kernel.body.arguments}

    def parameter(self, name: str, type: Type = uint32) -> Value:
        """It is added unless the kernel has it."""
        return self.current(self._parameters.setdefault(name, Value(type, name=name)))

    @property
    def buffer(self) -> Value:
        return self.parameter(BUFFER, memory_type("buffer", uint32))

    def number(self, site: Site, location: Location | None = None) -> Value:
        place = location and location.in_user_code()
        if place and place.line and not (self.strip or place.is_internal):
            site = site._replace(location=place)
        return constant(self.sites.setdefault(site.encoded(), len(self.sites)), uint32)

    def words(self, values: Sequence[Value]) -> list[Value]:
        return [self.builder(WORD, value, index=k) for value in values for k in range(value.dtype.words)]

    def finished(self, kernel: Function) -> Function:
        kernel.body.arguments += [value for value in self._parameters.values() if value not in self.replaced]
        attributes = {**kernel.attributes, "sites": "\n".join(self.sites)}
        return Function(kernel.name, kernel.body, attributes, kernel.location)


def lower_prints(kernel: Function) -> Function:
    if not any(op.definition is PRINT for op in kernel.body.walk()):
        return kernel
    rewriter = _Prints(kernel)
    return rewriter.finished(rewriter.function(kernel))


class _Prints(_Reporter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is not PRINT:
            return super().rewrite(op, operands)
        size = [constant(length, uint32) for length in self.kernel.attributes["workgroup_size"][:2]]
        site = self.number(Site("print", op.attributes["text"], tuple(value.dtype for value in operands)))
        return call(self.builder, reporting.print_line, self.buffer, *size, site, *self.words(operands))


def lower_assertions(kernel: Function, strip: bool) -> Function:
    """An invocation keeps its first fault in registers, and reports it once, at the kernel's end.

    So an assertion costs a few selects, and puts no branch, atomic or barrier into a loop.
    """
    # A kernel whose assertions are all proved needs no report buffer.
    if _asserts(kernel.body) and _asserts((kernel := simplify(kernel)).body):
        return _Assertions(kernel, strip).lowered()
    return kernel


def _asserts(region: Region) -> bool:
    return any(op.definition is ASSERT for op in region.walk())


class _Assertions(_Reporter):
    def __init__(self, kernel: Function, strip: bool) -> None:
        super().__init__(kernel, strip)
        shown = (op.operands[1:] for op in kernel.body.walk() if op.definition is ASSERT)
        words = max(sum(value.dtype.words for value in values) for values in shown)
        self.state: list[Value] = [_TRUE, _ZERO, *[_ZERO] * words]
        """Whether all has held so far, and if not, the site and the words of the first fault."""
        self.asserted: dict[Value, None] = {}
        """The conditions that every way to here has asserted."""

    def lowered(self) -> Function:
        kernel, builder = self.kernel, self.builder
        with builder.inside(kernel.body.empty_copy()) as body:
            builder.location = kernel.location
            self.counts, rank = self._place_in_grid()
            self.inline(kernel.body, body.arguments)
            builder.location = kernel.location
            given = self._has_failed(), self.buffer, self.parameter(LAUNCH), rank, *self.state[1:]
            call(builder, reporting.report_fault, *given)
        return self.finished(kernel.with_body(body))

    def _place_in_grid(self) -> tuple[Value, Value]:
        """Whether this invocation's faults count, as those of padding do not; and its number in the launch."""
        builder, attributes = self.builder, self.kernel.attributes
        ids = [builder(CAST, builder(ID, kind="global_id", axis=axis), to=uint32) for axis in range(3)]
        if attributes.get("is_scheduled"):
            return _TRUE, ids[0]
        read = {op.attributes["axis"] for op in self.kernel.body.walk() if op.definition is ID}
        axes = [axis for axis in (2, 1, 0) if axis in read or attributes["workgroup_size"][axis] > 1]
        inside: list[Value] = [_TRUE]
        rank: Value = _ZERO
        for axis in axes:
            inside.append(builder(ops.LESS, ids[axis], threads := self._threads(axis)))
            rank = builder(ops.ADD, builder(ops.MULTIPLY, rank, threads), ids[axis])
        return _TRUE if attributes.get("checks_padding") else reduce(partial(builder, ops.AND), inside), rank

    def _threads(self, axis: int) -> Value:
        for grid in (value for value in self.builder.region.arguments if value.name == GRID):
            return self.builder(CAST, self.builder(LOAD, grid, constant(3 + axis, dtypes.int32)), to=uint32)
        return self.parameter(THREADS[axis])

    def _has_failed(self) -> Value:
        return self.builder(ops.AND, self.counts, self.builder(ops.INVERT, self.state[0]))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is ASSERT:
            self._assert(op, *operands)
            return []
        if not op.regions:
            return super().rewrite(op, operands)
        before = self.state
        if op.definition is WHILE:
            results = self._while(op, operands)
        else:
            regions = [self._copy(region, before if op.definition is IF else None) for region in op.regions]
            results = self.builder.create(op.definition, operands + before * (op.definition is FOR), {}, regions)
        self.state = list(results[-len(before) :]) if any(map(_asserts, op.regions)) else before
        return results[: len(op.results)]

    def _assert(self, op: Op, condition: Value, *values: Value) -> None:
        if condition in self.asserted:
            return
        self.asserted[condition] = None
        site = Site("fault", op.attributes["text"], tuple(v.dtype for v in values), error=op.attributes["error"])
        held = self.state[0]
        for at, word in enumerate([self.number(site, op.location), *self.words(values)], 1):
            self.state[at] = self.builder(ops.SELECT, held, word, self.state[at])
        self.state[0] = self.builder(ops.AND, held, condition)

    @contextmanager
    def _inside(self, arguments: list[Value], state: Sequence[Value] | None = None) -> Iterator[Region]:
        """A new region. Without a state to start from, it takes that as its last arguments."""
        self.state, known = list(state or (Value(value.type) for value in self.state)), len(self.asserted)
        with self.builder.inside(Region(arguments + self.state * (state is None))) as region:
            yield region
        while len(self.asserted) > known:
            self.asserted.popitem()

    def _copy(self, region: Region, state: Sequence[Value] | None) -> Region:
        with self._inside(arguments := region.empty_copy().arguments, state) as copy:
            copy.yields = self.inline(region, arguments) + self.state
        return copy

    def _while(self, op: Op, initial: list[Value]) -> Sequence[Value]:
        """A test can yield no state. One that asserts runs before the loop and at the body's end, and is carried."""
        builder, (old_test, old_body), count = self.builder, op.regions, len(initial)
        first = self.inline(old_test, initial) if _asserts(old_test) else []
        operands = initial + first + self.state
        with self._inside(old_test.empty_copy().arguments + [Value(dtypes.bool) for _ in first]) as test:
            (goes_on,) = [test.arguments[count]] if first else self.inline(old_test, test.arguments[:count])
            # After a fault the loop might never end. But no invocation may leave the others at a barrier.
            if not any(inner.definition is BARRIER for region in op.regions for inner in region.walk()):
                goes_on = builder(ops.AND, goes_on, builder(ops.INVERT, self._has_failed()))
            test.yields = [goes_on]
        with self._inside(old_body.empty_copy().arguments + [Value(dtypes.bool) for _ in first]) as body:
            carried = self.inline(old_body, body.arguments[:count])
            body.yields = carried + (self.inline(old_test, carried) if first else []) + self.state
        return builder.create(WHILE, operands, {}, [test, body])


def guard_loops(kernel: Function, target: Target, strip: bool) -> Function:
    """Notices that a driver has cut a loop short.

    Such a driver gives the invocations of a subgroup one budget of iterations for all their loops, and leaves every
    loop after one once that is spent. So a short loop at the kernel's end runs in full only if all before it did.
    """
    limit = target.max_loop_iterations
    if limit is None or _most_iterations(kernel.body) < limit:
        return kernel
    # A library function's loop is short, so one of the user's own is the better guess.
    loops = [op for op in kernel.body.walk() if op.regions and op.definition is not IF]
    suspect = max(loops, key=lambda op: (op.definition is FOR, _iterations(op)))
    text = (
        f"a loop of {kernel.name} was cut short, so its results are wrong: {target.name} stops an invocation's loops "
        f"after {limit:,} iterations in all; spread the work over more invocations, or use a newer driver"
    )
    reporter = _Reporter(kernel, strip)
    guarded = reporter.function(kernel)
    with reporter.builder.inside(guarded.body):
        reporter.builder.location = kernel.location
        site = reporter.number(Site("cut", literal(text), ()), suspect.location)
        call(reporter.builder, reporting.note_cut_loops, reporter.buffer, reporter.parameter(LAUNCH), site)
    return reporter.finished(guarded)


def _most_iterations(region: Region) -> float:
    """Both arms of a branch count, since the lanes of a subgroup may take both."""
    return sum(_iterations(op) for op in region.ops if op.regions)


def _iterations(op: Op) -> float:
    inner = sum(map(_most_iterations, op.regions))
    if op.definition is IF:
        return inner
    count = op.operands[0] if op.definition is FOR else None
    return (max(count.number, 0) + 1) * (inner + 1) if isinstance(count, Constant) else math.inf
