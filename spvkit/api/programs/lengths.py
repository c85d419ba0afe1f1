"""A program whose lengths vary. Its saved plan serves them all, and its graph gives faster ones for each size class."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from spvkit.api.array.formulas import ITEM, Formulas
from spvkit.api.array.traced_lengths import TracedScope
from spvkit.api.array.traced_numbers import formulas_for
from spvkit.api.calls.compiled import Argument, Compiled, Result, with_places
from spvkit.api.programs.parameters import Parameters
from spvkit.base.errors import Error, InvalidModuleError, ShapeError
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.plan import Plan, Varying
from spvkit.compiler.tensor.substitution import with_lengths
from spvkit.ir.core import Function
from spvkit.ir.types import TensorType
from spvkit.runtime.plans import compile_graph
from spvkit.runtime.storage import Operand, View
from spvkit.tensor.layout import Layout
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.shapes import MAX_INDEX
from spvkit.tensor.trace import Trace

_MAX_VARIANTS = 64


class Template(NamedTuple):
    """A graph with lengths that vary."""

    graph: Function
    options: Options
    symbols: Mapping[str, int]
    """By name, the position of each among a call's values."""
    finish: Callable[[Plan, Sequence[bytes], Target], Compiled]


def require_conditions(compiled: Compiled, values: Sequence[Any], parameters: Parameters, of_plan: bool) -> None:
    for condition in compiled.routing.conditions:
        if not values[condition.position] and (of_plan or not condition.is_of_plan):
            words = re.findall(r"\w+", condition.text)
            bounds = {name: at for name, at in _integers(compiled, parameters).items() if name in words}
            shown = (bounds | parameters.lengths).items()
            given = ", ".join(f"{name} = {values[at]}" for name, at in shown if abs(values[at]) < 2**64)
            who = f"the saved modules of {compiled.name} need" if condition.is_of_plan else f"{compiled.name} needs"
            raise ShapeError(f"{who} {condition.text}{', but this call has ' * bool(given)}{given}")


def _integers(compiled: Compiled, parameters: Parameters) -> dict[str, int]:
    """By name, where the arguments that may be bounds are among a call's values."""
    found = {name: at for at, (name, kind) in enumerate(parameters.leaves) if kind is int}
    if formulas := compiled.routing.formulas:
        steps = enumerate(formulas.steps, formulas.leaves + len(formulas.literals))
        found |= {parameters.leaves[step.operands[0]].name: at for at, step in steps if step.function == ITEM}
    return found


def require_possible(compiled: Compiled, values: Sequence[Any], target: Target) -> None:
    """The sizes of a loaded program come from formulas that anybody may have written, and for another device."""
    lengths = [values[at] for at in compiled.routing.lengths]

    def now(size: Any) -> Any:
        return lengths[size.position] if isinstance(size, Varying) else size

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise InvalidModuleError(f"with these lengths, {compiled.name} has {what}")

    plan = compiled.plan
    require(all(type(length) is int and abs(length) < 2**63 for length in lengths), "a length that is no integer")
    sizes = list(map(now, plan.buffers))
    require(all(0 <= size <= 8 * MAX_INDEX for size in sizes), "a buffer of an impossible size")
    if compiled.untrusted and compiled.target is not target:
        for step in plan.steps:
            fits = all(0 <= now(count) <= most for count, most in zip(step.groups, target.max_groups, strict=True))
            require(fits, f"more workgroups than {target.name} allows")
            varying = (now(size) for size in step.constants.values() if isinstance(size, Varying))
            require(all(abs(size) <= MAX_INDEX for size in varying), "a size that does not fit 32 bits")
        require(
            max(sizes, default=0) <= target.max_binding_bytes or plan.page_bytes <= target.max_binding_bytes,
            "a buffer too large for the device",
        )
    for result in compiled.routing.results:
        if isinstance(result, Result):
            shape, strides, offset = result.layout
            layout = Layout(tuple(map(now, shape)), tuple(map(now, strides)), now(offset))
            if not result.of_input:
                room = sizes[plan.outputs[result.position] - len(plan.inputs)]
            else:
                source = compiled.routing.inputs[result.position]
                array = values[source.leaf] if isinstance(source, Argument) else source
                room = array.layout.size * array.dtype.itemsize if isinstance(array, View) else array.nbytes
            is_inside = layout.span[0] >= 0 and layout.span[1] * result.dtype.itemsize <= room
            require(
                is_inside and min(layout.shape, default=0) >= 0 and layout.size <= MAX_INDEX,
                "a result outside its buffer",
            )


class Variants:
    """What a template has been compiled to for one device."""

    def __init__(self, template: Template, saved: Compiled, target: Target, parameters: Parameters) -> None:
        self._template, self._saved, self._target, self._names = template, saved, target, parameters.lengths
        self._shapes = {
            at: leaf.kind.layout.shape for at, leaf in enumerate(parameters.leaves) if isinstance(leaf.kind, Operand)
        }
        self._known: list[tuple[Formulas | None, Compiled]] = []
        self._lock = threading.Lock()

    def find(self, values: list[Any]) -> tuple[Compiled, list[Any]]:
        """With the values that it takes."""
        for formulas, compiled in self._known:
            if (own := formulas.unless_unexpected(values) if formulas else values) is not None:
                return compiled, own
        with self._lock:
            try:
                formulas, compiled = self._compile(values, is_general=True)
            except Error:
                formulas, compiled = self._compile(values, is_general=False)
            self._known = [(formulas, compiled), *self._known[: _MAX_VARIANTS - 1]]
        return compiled, formulas(values) if formulas else values

    def _compile(self, values: list[Any], is_general: bool) -> tuple[Formulas | None, Compiled]:
        with TracedScope(Trace(), values) as scope:
            return self._compile_in(scope, values, is_general)

    def _compile_in(self, scope: TracedScope, values: list[Any], is_general: bool) -> tuple[Formulas | None, Compiled]:
        graph, options, places, finish = self._template
        scope.trace.conditions, base = [], self._saved.routing
        given = {
            at: scope.given(at, at in self._names.values(), is_general)
            for at in sorted({*places.values(), *self._names.values()})
        }

        def lengths(shape: Sequence[Any]) -> list[Any]:
            return [given[self._names[length]] if type(length) is str else length for length in shape]

        graph = with_lengths(
            graph, lambda length: length.at(lambda at: given[places[length.scope.atoms[at].operands[0]]], max)
        )
        arrays = (value for value in graph.body.arguments if isinstance(value.type, TensorType))
        for parameter, source in zip(arrays, base.inputs, strict=True):
            # These kernels do not check their bounds, and the formulas of a loaded program are not to be trusted.
            if isinstance(source, Argument) and tensor_of(parameter).size != prod(lengths(self._shapes[source.leaf])):
                raise InvalidModuleError(f"the graph of {self._saved.name} takes arrays of other sizes")
        graph = with_lengths(graph, scope.substituted) if scope.solved else graph
        plan, codes = compile_graph(graph, {}, self._target, options, has_lengths=True)
        plan, numbers = with_places(scope, plan, len(base.lengths))
        formulas, found = formulas_for(scope.trace, numbers, len(values))
        compiled = finish(plan, codes, self._target)
        routing = compiled.routing._replace(
            inputs=base.inputs, lengths=(*base.lengths, *map(found.__getitem__, numbers))
        )
        return formulas, Compiled(compiled.name, compiled.plan, codes, self._target, routing, compiled.untrusted)
