"""Traces one call of a Python function, and compiles what it recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from spvkit.api.array import aliases, tracing
from spvkit.api.array.array import Array, NumPyArgument
from spvkit.api.array.traced_lengths import TracedScope
from spvkit.api.array.traced_numbers import TracedNumber, formulas_for, is_traced, value_of
from spvkit.api.array.trees import Node, flatten
from spvkit.api.array.weak_arrays import WeakArray
from spvkit.api.calls.compiled import Argument, Compiled, Condition, Number, Result, Routing, with_places
from spvkit.api.calls.signature import Call, Instance, LeafKind, Signature, Static, has_names, length_names
from spvkit.api.jit.generalizing import Axis, dense_order
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError
from spvkit.base.guards import Guards
from spvkit.base.target import Target
from spvkit.compiler.lower.recognition import recognize_attention
from spvkit.compiler.options import Options
from spvkit.compiler.simplify import remove_dead_code
from spvkit.compiler.tensor.substitution import with_lengths
from spvkit.ir.core import Function
from spvkit.ir.lengths import Length, fixed, mapped, surely
from spvkit.ir.types import TensorType, tensor_type
from spvkit.runtime.device import Device
from spvkit.runtime.plans import Progress, compile_graph
from spvkit.runtime.storage import Operand, View
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.shapes import checked_size
from spvkit.tensor.trace import Cell, Trace

if TYPE_CHECKING:
    from spvkit.api.state.watch import Watch


class Captured(NamedTuple):
    function: Function
    alignments: dict[int, int]
    routing: Routing
    device: Device | None
    """Where it must run, if it captured an array or named a device."""
    guards: Guards
    """Of the kernels that it launches."""
    is_exported: bool
    """Whether it is for a program."""
    lengths: TracedScope | None = None
    """Set if any vary."""
    reroute: Callable[[Sequence[int]], Routing] | None = None
    """Then this gives the routing anew, once the plan's lengths and all their conditions are known."""

    def solved_graph(self) -> Function:
        """Without the symbols that others have turned out to give."""
        scope = self.lengths
        return with_lengths(self.function, scope.substituted) if scope and scope.solved else self.function

    def compile(self, target: Target, options: Options, progress: Progress | None = None) -> Compiled:
        graph, scope = self.solved_graph(), self.lengths
        if scope and scope.is_universal:
            # A plan depends on all that is known of its lengths. A saved graph must give the same one, by itself.
            fresh, moved = scope.afresh()
            with fresh:
                try:
                    graph = with_lengths(graph, moved)
                except CompileError:
                    pass  # Its shapes fit only by a condition that the trace has.
                else:
                    return self._compile(graph, fresh, mapped(moved, self.routing.results), target, options, progress)
        return self._compile(graph, scope, self.routing.results, target, options, progress)

    def _compile(
        self,
        graph: Function,
        scope: TracedScope | None,
        results: tuple[Any, ...],
        target: Target,
        options: Options,
        progress: Progress | None,
    ) -> Compiled:
        routing = self.routing
        has_lengths = bool(scope and scope.atoms)
        if scope and scope.shares_kernels and not has_lengths:
            options = options._replace(dynamic_sizes=True)
        plan, codes = compile_graph(graph, self.alignments, target, options, progress, self.is_exported, has_lengths)
        if scope and self.reroute:
            (plan, results), lengths = with_places(scope, (plan, results))
            routing = self.reroute(lengths)
            pairs = zip(results, routing.results, strict=True)
            routing = routing._replace(results=tuple(a if isinstance(a, Result) else b for a, b in pairs))
        return Compiled(graph.name, plan, codes, target, routing)


def capture(
    function: Callable[..., Any],
    signature: Signature,
    call: Call,
    trace: Trace | None = None,
    given: Sequence[Any] | None = None,
    is_aliased: bool = False,
    watch: Watch | None = None,
    axes: Sequence[Axis] = (),
) -> Captured:
    """`given` has the call's leaves if it can be traced again, so that Python may branch on their numbers.

    If they are aliased, the trace holds for just their way of sharing memory. A `watch` makes the call. The
    lengths of the `axes` vary.
    """
    signature.check(call)
    with (trace or Trace()).active() as trace:
        trace.conditions = None if given is None else []
        names, scope = signature.leaf_names(call), cast(TracedScope | None, trace.lengths)
        named = enumerate(
            zip(names, _with_symbols(scope, names, call.kinds, axes) if scope else call.kinds, strict=True)
        )
        leaves = [_stand_in(trace, name, kind, leaf, given, is_aliased) for leaf, (name, kind) in named]
        for leaf, subclass in call.classes:
            leaves[leaf] = subclass(leaves[leaf].storage, leaves[leaf].dtype, leaves[leaf].layout)
        if watch:
            result = watch(leaves, call.arguments)
        else:
            arguments, keywords = call.arguments(leaves)
            result = function(*arguments, **keywords)
        returned: list[Any] = []
        structure = fixed(flatten(result, returned, Node if given is None else (Node, WeakArray)))
        outputs: dict[Cell, int] = {}
        results = tuple(_result(trace, leaf, outputs) for leaf in returned)
        yields = [cell.value for cell in outputs]
    trace.freeze_changed_hosts()
    body = trace.builder.region
    alignments = alignments_of(trace, call)
    count = (watch.take_inputs() if watch else len(leaves)) + len(length_names(call.kinds))
    written = {cell.parameter: cell for cell in trace.cells if cell.parameter and cell.value is not cell.parameter}
    body.yields = [*yields, *(cell.value for cell in written.values())]
    writes = tuple(position for position, parameter in enumerate(body.arguments) if parameter in written)
    is_tensor = [isinstance(parameter.type, TensorType) for parameter in body.arguments]
    inputs = tuple(source for source, tensor in zip(trace.sources, is_tensor, strict=True) if tensor)
    scalars = [source for source, tensor in zip(trace.sources, is_tensor, strict=True) if not tensor]
    numbers = [*scalars, *(result.position for result in results if type(result) is Number)]

    def route(lengths: Sequence[int] = ()) -> Routing:
        needs = scope.requirements if scope else []
        symbols = scope.symbols().values() if scope and scope.is_universal else ()
        others = [number.position for number in (*symbols, *(number for number, _, _ in needs))]
        formulas, places = formulas_for(trace, [*numbers, *lengths, *others], count)
        own = tuple(Number(places[result.position]) if type(result) is Number else result for result in results)
        conditions = tuple(Condition(places[number.position], text, of_plan) for number, text, of_plan in needs)
        if scope:
            scope.places = {
                at: places[number.position] for at, number in scope.symbols().items() if number.position in places
            }
        return Routing(
            inputs,
            tuple(places[at] for at in scalars),
            own,
            structure,
            formulas,
            tuple(places[at] for at in lengths),
            conditions,
        )

    if scope and scope.is_universal:
        scope.note_conditions()
        scope.traced_ranges = dict(scope.ranges)
    remove_dead_code(graph := Function(signature.name, body, {"writes": writes}))
    captured = Captured(recognize_attention(graph), alignments, route(), trace.device, trace.guards, given is None)
    is_rerouted = scope and (scope.atoms or scope.shares_kernels)
    return captured._replace(lengths=scope, reroute=route) if is_rerouted else captured


def _with_symbols(
    scope: TracedScope, names: Sequence[str], kinds: Sequence[LeafKind], axes: Sequence[Axis]
) -> list[Any]:
    found: list[Any] = list(kinds)
    named = scope.named(length_names(kinds), len(kinds)) if scope.is_universal else {}
    for leaf, kind in enumerate(kinds if named else ()):
        if isinstance(kind, Operand) and has_names(shape := kind.layout.shape):
            found[leaf] = kind._replace(
                layout=contiguous(checked_size(tuple(named[n] if isinstance(n, str) else n for n in shape)))
            )
    for leaf, own in groupby(axes, lambda axis: axis.leaf):
        shape, strides, offset = layout = found[leaf].layout
        lengths = list(shape)
        for _, axis, multiple, group in own:
            if group is None:
                scope.fix_axis(leaf, axis)
                scope.shares_kernels = True
            else:
                lengths[axis] = scope.axis(f"{names[leaf]}.shape[{axis}]", leaf, axis, shape[axis], multiple, group)
        if order := dense_order(layout):
            dense = contiguous(tuple(lengths[axis] for axis in order))
            strides = tuple(dense.strides[order.index(axis)] for axis in range(len(order)))
        found[leaf] = found[leaf]._replace(layout=strided(lengths, strides, offset))
    return found


def alignments_of(trace: Trace, call: Call) -> dict[int, int]:
    """By position, those of the parameters that do not start their binding."""
    return {
        position: kind.alignment
        for position, source in enumerate(trace.sources)
        if isinstance(source, Argument) and not source.whole and source.leaf < len(call.kinds)
        if isinstance(kind := call.kinds[source.leaf], Operand) and kind.alignment
    }


def _stand_in(trace: Trace, name: str, kind: LeafKind, leaf: int, given: Sequence[Any] | None, is_aliased: bool) -> Any:
    if isinstance(kind, Static | Instance):
        return kind.value if isinstance(kind, Static) else given and given[leaf]
    aliased = given[leaf] if given and is_aliased else None
    if isinstance(aliased, View):
        return Array(tracing.storage_cell(aliased, name, Argument(leaf, whole=True)), aliased.dtype, aliased.layout)
    if isinstance(kind, Operand):
        layout = kind.layout
        type = tensor_type(
            kind.dtype, layout.shape if layout.is_contiguous and not layout.offset else (layout.span[1],)
        )
        # A NumPy array that the function also captures is found under its id.
        identity = ("argument", leaf) if aliased is None else id(aliased)
        return Array(
            trace.once(identity, lambda: trace.tensor_parameter(name, type, Argument(leaf))), kind.dtype, layout
        )
    example = kind(1) if given is None else given[leaf]
    return TracedNumber(trace, example, name, leaf, (), is_argument=not trace.evaluate)


def _result(trace: Trace, leaf: Any, outputs: dict[Cell, int]) -> Any:
    leaf = leaf.as_number() if type(leaf) is Length else leaf
    if is_traced(leaf):
        return Number(leaf.position)
    if isinstance(leaf, np.ndarray | Array):
        leaf = aliases.returned(leaf, lambda cell: bool(cell.parameter) or cell in outputs)
        array = tracing.traced(leaf)
    elif leaf is None or isinstance(leaf, int | float | complex | str | bytes | DType | np.generic):
        return value_of(leaf)
    else:
        raise CompileError(
            f"a jitted function returns arrays and numbers, in tuples, lists and dicts; not a {type(leaf).__name__}"
        )
    cell, layout = array.storage, array.layout
    kind = type(leaf) if isinstance(leaf, Array) and type(leaf) not in (WeakArray, NumPyArgument) else Array
    if cell.parameter:
        return Result(trace.cells.index(cell), array.dtype, layout, of_input=True, kind=kind)
    if cell not in outputs and not surely(tensor_of(cell.value).size, layout.size):
        # Only the part that is returned need be computed.
        cell, layout = Cell(trace, cell.read(layout)), contiguous(layout.shape)
    return Result(outputs.setdefault(cell, len(outputs)), array.dtype, layout, kind=kind)
