"""Traces one call of a Python function, and compiles what it recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spvkit.api import tracing
from spvkit.api.array import Array
from spvkit.api.compiled import Argument, Compiled, Number, Result, Routing
from spvkit.api.signature import Call, LeafKind, Signature, Static
from spvkit.api.traced_numbers import TracedNumber, formulas_for, is_traced, value_of
from spvkit.api.trees import Node, flatten
from spvkit.api.weak_arrays import WeakArray
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError
from spvkit.base.guards import Guards
from spvkit.base.target import Target
from spvkit.compiler.options import Options
from spvkit.compiler.tensor.program import plan_program
from spvkit.ir.core import Function, Value
from spvkit.ir.types import TensorType, tensor_type
from spvkit.runtime.device import Device
from spvkit.runtime.replay import compile_recipe
from spvkit.runtime.storage import Operand, View
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.trace import Cell, Trace


class Captured(NamedTuple):
    function: Function
    alignments: dict[int, int]
    routing: Routing
    device: Device | None
    """Where it must run, if it captured an array or named a device."""
    guards: Guards
    """Of the kernels that it launches."""

    def compile(self, target: Target, options: Options, progress: Callable[[int, int], None] | None = None) -> Compiled:
        """`progress` is told how many kernels are compiled, and of how many, before the first and after each."""
        tuner = None
        if options.tunes:
            from spvkit.runtime.tuning import tuner_for

            tuner = tuner_for(target)
        plan, kernels = plan_program(self.function, self.alignments, target, options._replace(tunes=False), tuner)
        codes: list[bytes] = []
        progress = progress or (lambda done, total: None)
        progress(0, len(kernels))
        for recipe, own_options in kernels:
            codes.append(compile_recipe(recipe, own_options, target))
            progress(len(codes), len(kernels))
        return Compiled(self.function.name, plan, codes, target, self.routing)


def capture(
    function: Callable[..., Any],
    signature: Signature,
    call: Call,
    aliased: Sequence[Any] = (),
    target: Target | None = None,
    schedule: str | None = None,
    given: Sequence[Any] | None = None,
) -> Captured:
    """`aliased` has the call's leaves if some share memory; the trace then holds for just that way of sharing.

    `given` has them if the function can be traced again, so that Python may branch on their numbers.
    """
    signature.check(call)
    with Trace(target, schedule).active() as trace:
        trace.conditions = None if given is None else []
        named = enumerate(zip(signature.leaf_names(call), call.kinds, strict=True))
        leaves = [
            _stand_in(trace, name, kind, leaf, aliased[leaf] if aliased else None, given)
            for leaf, (name, kind) in named
        ]
        for leaf, subclass in call.classes:
            leaves[leaf] = subclass(leaves[leaf].storage, leaves[leaf].dtype, leaves[leaf].layout)
        arguments, keywords = call.arguments(leaves)
        returned: list[Any] = []
        structure = flatten(function(*arguments, **keywords), returned, Node if given is None else (Node, WeakArray))
        outputs: dict[Cell, Value] = {}
        results = tuple(_result(trace, leaf, outputs) for leaf in returned)
    trace.freeze_changed_hosts()
    body = trace.builder.region
    written = [cell for cell in trace.cells if cell.value is not cell.parameter]
    body.yields = [*outputs.values(), *(cell.value for cell in written)]
    writes = tuple(body.arguments.index(cell.parameter) for cell in written if cell.parameter)
    is_tensor = [isinstance(parameter.type, TensorType) for parameter in body.arguments]
    inputs = tuple(source for source, tensor in zip(trace.sources, is_tensor, strict=True) if tensor)
    scalars = [source for source, tensor in zip(trace.sources, is_tensor, strict=True) if not tensor]
    numbers = [*scalars, *(result.position for result in results if type(result) is Number)]
    formulas, places = formulas_for(trace, numbers, len(leaves))
    results = tuple(Number(places[result.position]) if type(result) is Number else result for result in results)
    alignments = {
        position: kind.alignment
        for position, source in enumerate(trace.sources)
        if isinstance(source, Argument) and not source.whole
        if isinstance(kind := call.kinds[source.leaf], Operand) and kind.alignment
    }
    routing = Routing(inputs, tuple(map(places.__getitem__, scalars)), results, structure, formulas)
    return Captured(Function(signature.name, body, {"writes": writes}), alignments, routing, trace.device, trace.guards)


def _stand_in(trace: Trace, name: str, kind: LeafKind, leaf: int, aliased: Any, given: Sequence[Any] | None) -> Any:
    if isinstance(kind, Static):
        return kind.value
    if isinstance(aliased, View):
        return Array(tracing.storage_cell(aliased, name, Argument(leaf, whole=True)), aliased.dtype, aliased.layout)
    if isinstance(kind, Operand):
        layout = kind.layout
        type = tensor_type(kind.dtype, layout.shape if layout.is_contiguous else (layout.span[1],))
        # A NumPy array that the function also captures is found under its id.
        identity = ("argument", leaf) if aliased is None else id(aliased)
        return Array(
            trace.once(identity, lambda: trace.tensor_parameter(name, type, Argument(leaf))), kind.dtype, layout
        )
    example = kind(1) if given is None else given[leaf]
    return TracedNumber(trace, example, name, leaf, (), is_argument=True)


def _result(trace: Trace, leaf: Any, outputs: dict[Cell, Value]) -> Any:
    if is_traced(leaf):
        return Number(leaf.position)
    if isinstance(leaf, np.ndarray | Array):
        array = tracing.traced(leaf)
    elif leaf is None or isinstance(leaf, int | float | complex | str | bytes | DType | np.generic):
        return value_of(leaf)
    else:
        raise CompileError(
            f"a jitted function returns arrays and numbers, in tuples, lists and dicts; not a {type(leaf).__name__}"
        )
    cell, layout = array.storage, array.layout
    kind = type(leaf) if isinstance(leaf, Array) and type(leaf) is not WeakArray else Array
    if cell.parameter:
        return Result(trace.cells.index(cell), array.dtype, layout, of_input=True, kind=kind)
    if cell not in outputs and layout.size < tensor_of(cell.value).size:
        # Only the part that is returned need be computed.
        cell, layout = Cell(trace, cell.read(layout)), contiguous(layout.shape)
    outputs.setdefault(cell, cell.value)
    return Result(list(outputs).index(cell), array.dtype, layout, kind=kind)
