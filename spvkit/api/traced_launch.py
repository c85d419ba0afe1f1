"""Launches of kernels inside a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.api import tracing
from spvkit.api.arguments import require_writable
from spvkit.api.array import Array
from spvkit.api.parameters import Parameter
from spvkit.api.traced_numbers import is_traced, known, value_of
from spvkit.base.dtypes import DType, int32
from spvkit.base.errors import DTypeError
from spvkit.base.promotion import promote_weak
from spvkit.compiler.grid import Grid
from spvkit.ir.core import Value, constant
from spvkit.ir.memory_ops import may_fault, written_memory
from spvkit.ir.report_ops import PRINT
from spvkit.lang.annotations import Const
from spvkit.lang.parameters import Argument, BufferArgument
from spvkit.runtime.storage import View
from spvkit.tensor.opaque_ops import LAUNCH, LAUNCH_REPORTING, KernelCode
from spvkit.tensor.primitives import SPLAT
from spvkit.tensor.trace import Cell, require_untraced


def launch(code: KernelCode, arguments: Sequence[Array | Value], groups: Grid, threads: Grid) -> None:
    """Takes an argument for each parameter of the kernel's IR.

    For a buffer that is a traced array: the kernel sees all of its storage, and the caller passes what it needs of the
    layout. For a scalar it is a constant, a scalar parameter of the trace, or a tensor of one element.
    """
    body, written = code.function.body, written_memory(code.function)
    sources = [argument.storage if isinstance(argument, Array) else argument for argument in arguments]
    positions = {source: position for position, source in enumerate(dict.fromkeys(sources))}
    changed = dict[Cell, None]()
    for parameter, argument in zip(body.arguments, arguments, strict=True):
        if parameter in written and isinstance(argument, Array):
            require_writable(argument, f"{code.function.name}'s parameter {parameter.name}")
            changed[argument.storage] = None
    if 0 in groups:
        return
    reports = any(op.definition is PRINT or may_fault(op) for op in body.walk())
    attributes = {
        "kernel": code,
        "groups": groups,
        **({"threads": threads} if reports else {}),
        "arguments": tuple(positions[source] for source in sources),
        "writes": tuple(positions[cell] for cell in changed),
    }
    operands = [source.value if isinstance(source, Cell) else source for source in positions]
    results = tracing.current().create(LAUNCH_REPORTING if reports else LAUNCH, operands, attributes)
    for cell, result in zip(changed, results, strict=True):
        cell.value = result


def kind_of(parameter: Parameter, value: Any) -> Argument:
    """What the kernel is compiled for, given an argument that may be traced."""
    if not isinstance(value, Array):
        return parameter.kind(value)
    if is_traced(value):
        return parameter.kind(known(value) if isinstance(parameter.declared, Const) else value_of(value))
    if isinstance(parameter.declared, Const):
        require_untraced(value.storage)
    return parameter.kind(View(None, value.dtype, value.layout))


def arguments_for(parameter: Parameter, kind: Argument, value: Any) -> list[Array | Value]:
    """Those of `launch` for one argument of a `@kernel`."""
    if isinstance(kind, DType) and isinstance(value, Array) and not value.ndim:
        return [_scalar(value, kind, parameter.what)]
    arguments: list[Array | Value] = []
    for _, part_kind, part in parameter.plain(kind, value):
        if isinstance(part_kind, DType):
            arguments.append(constant(part, part_kind))
        elif isinstance(part_kind, BufferArgument):
            array = tracing.writable(part)
            shape, strides, offset = array.layout
            arguments += [array, *(constant(n, int32) for n in (offset, *shape, *strides * part_kind.strided))]
    return arguments


def _scalar(number: Array, dtype: DType, what: str) -> Value:
    # Only the host can refuse a number that is out of range.
    may_wrap = dtype.is_integer and number.dtype.bits > dtype.bits and not is_traced(number)
    if may_wrap or promote_weak(dtype, number.dtype) is not dtype:
        raise DTypeError(f"{what} must be {dtype}, not {number.dtype}; cast it")
    value = tracing.tensor(number, dtype)
    return value.op.operands[0] if value.op and value.op.definition is SPLAT else value
