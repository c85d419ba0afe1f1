"""Gives Python the elements of a traced array, by running the ops behind it. That is how `grad` works without jit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.api.array import tracing
from spvkit.api.array.arguments import common_device
from spvkit.api.array.array import Array
from spvkit.api.calls.compiled import Result, Routing
from spvkit.api.calls.signature import Call
from spvkit.api.jit.capture import Captured, alignments_of
from spvkit.base.errors import CompileError
from spvkit.compiler.options import Options
from spvkit.ir.core import Constant, Function, Region, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import TensorType
from spvkit.tensor.dependencies import ops_behind, used_by
from spvkit.tensor.layout import contiguous
from spvkit.tensor.trace import Trace
from spvkit.tensor.transform_ops import STOP_GRADIENT


def evaluate(trace: Trace, call: Call, leaves: Sequence[Any], array: Array) -> Any:
    """`leaves` are those of the call that is being traced."""
    value = tracing.tensor(array)
    stand_ins = {own: x for each in trace.recordings for own, x in zip(each.body.arguments, each.inputs, strict=True)}
    if trace.derivatives and _is_differentiated(value, stand_ins):
        raise CompileError(
            "this array has a derivative, which would be lost if Python or NumPy took its elements; use spvkit's "
            "functions on it, return it through has_aux, or take those of sk.stop_gradient(x)"
        )
    trace.is_for_one_call = True
    trace.freeze_changed_hosts()
    body, sources = (
        _computation(trace, value, stand_ins),
        list(zip(trace.regions[0].arguments, trace.sources, strict=True)),
    )
    numbers = [trace.numbers[source].value for own, source in sources if not isinstance(own.type, TensorType)]
    routing = Routing(
        tuple(source for own, source in sources if isinstance(own.type, TensorType)),
        tuple(range(len(leaves), len(leaves) + len(numbers))),
        (Result(0, array.dtype, contiguous(array.shape)),),
        None,
    )
    function, device = Function("value", body, {"writes": ()}), common_device(leaves, trace.device)
    captured = Captured(function, alignments_of(trace, call), routing, device, trace.guards, False)
    resume = trace.suspend()
    try:
        return captured.compile(device.target, Options().with_environment()).run([*leaves, *numbers], device).download()
    finally:
        resume()


def _is_differentiated(value: Value, stand_ins: dict[Value, Value]) -> bool:
    def is_constant(each: Value) -> bool:
        return not each.dtype.part.is_float or bool(each.op and each.op.definition is STOP_GRADIENT)

    used = (value, *(x for op in ops_behind([value], is_constant) for x in used_by(op)))
    return any(x in stand_ins and not is_constant(x) for x in used)


def _computation(trace: Trace, value: Value, stand_ins: dict[Value, Value]) -> Region:
    """With all the trace's parameters."""
    rewriter = Rewriter()
    body = rewriter.builder.region = trace.regions[0].empty_copy()
    known = rewriter.replaced = dict(zip(trace.regions[0].arguments, body.arguments, strict=True))

    def add(wanted: Value) -> Value:
        if wanted in stand_ins and wanted not in known:
            known[wanted] = add(stand_ins[wanted])
        elif not (wanted.op or wanted in known or isinstance(wanted, Constant)):
            raise CompileError(
                "this array differs from step to step of a loop or from example to example of sk.vmap, or is a "
                "cotangent, so Python cannot branch on it, convert it or use it as a size; use sk.where or sk.cond, "
                "and to index a NumPy array with it, make that a spvkit array"
            )
        for op in ops_behind([wanted], known.__contains__):
            for operand in used_by(op):
                add(operand)
            if op.results[0] not in known:
                rewriter.copy(op)
        return rewriter.current(wanted)

    body.yields = [add(value)]
    return body
