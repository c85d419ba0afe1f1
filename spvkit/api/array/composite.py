"""`@composite`: a function of arrays as one op of the logical IR."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from spvkit.api.array import tracing
from spvkit.base.dtypes import DType
from spvkit.base.location import UNKNOWN
from spvkit.ir.core import Attributes, Function, Value
from spvkit.ir.types import TensorType
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.tensor.composite import declare_composite, decomposition
from spvkit.tensor.trace import Trace, active_trace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KINDS: dict[str, type] = {"bool": bool, "int": int, "str": str, "DType": DType, "Shape": tuple, "tuple": tuple}


def composite(
    name: str, result: Callable[..., TensorType | list[TensorType]] | None = None
) -> Callable[[_Function], _Function]:
    """The body is the decomposition, which is the schedule of priority 0. Outside a trace it simply runs.

    Its positional parameters are arrays, which it must not write. Those that are keyword-only are the attributes: a
    bool, int, str, DType or tuple of ints. It gives an array or a sequence of them. `result` takes the same with
    types for arrays, and spares tracing a decomposition that a schedule may replace.

    The op may come from a saved program, so the body or `result` must `require` all that its unchecked kernels rely on.
    """

    def decorate(body: _Function) -> _Function:
        def decompose(types: Sequence[TensorType], attributes: Attributes) -> Function:
            with Trace().active() as trace:
                trace.location, region = UNKNOWN, trace.builder.region
                trace.derivatives = 1
                region.arguments = list(map(Value, types))
                results = body(*map(tracing.wrap, region.arguments), **attributes)
                region.yields = list(map(tracing.tensor, results if isinstance(results, Sequence) else [results]))
            assert not trace.sources, "a decomposition captures no array"
            return Function(name, region)

        parameters = (signature := inspect.signature(body)).parameters.values()
        kinds = {p.name: _KINDS[p.annotation.partition("[")[0]] for p in parameters if p.kind is p.KEYWORD_ONLY}
        definition = declare_composite(name, kinds, decompose, result)
        register(Schedule("decomposition", name, FAMILIES, lambda work: [None], lambda work, _: work.decompose()))

        @wraps(body)
        def function(*operands: Any, **attributes: Any) -> Any:
            if not (trace := active_trace()):
                return body(*operands, **attributes)
            values = list(map(tracing.tensor, operands))
            if not result:
                # The type rule would turn the body's own error into a complaint about the IR.
                decomposition(definition, [cast(TensorType, value.type) for value in values], attributes)
            results = list(map(tracing.wrap, trace.create(definition, values, attributes)))
            return results[0] if signature.return_annotation == "Array" else results

        return cast(_Function, function)

    return decorate
