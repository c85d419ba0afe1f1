"""Launches of kernels inside a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spvkit.api.array import aliases, tracing
from spvkit.api.array.arguments import require_writable
from spvkit.api.array.array import Array
from spvkit.api.array.images import Image
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.traced_numbers import converted, is_traced, known, on_device_rules, pinned, value_of
from spvkit.api.kernel.parameters import Parameter
from spvkit.base.dtypes import DType, uint32
from spvkit.base.errors import CompileError, DTypeError
from spvkit.base.images import ImageView
from spvkit.base.promotion import promote_weak
from spvkit.compiler.grid import Grid
from spvkit.ir.core import Value, constant, integer
from spvkit.ir.lengths import Length
from spvkit.ir.memory_ops import follows_addresses, may_fault, written_memory
from spvkit.ir.report_ops import PRINT
from spvkit.ir.types import MemoryType, TensorType
from spvkit.lang.annotations import Const
from spvkit.lang.host_numbers import Number, computed
from spvkit.lang.kernel import Built
from spvkit.lang.parameters import Argument, NumberArgument
from spvkit.runtime.storage import View
from spvkit.tensor.layout import Layout
from spvkit.tensor.opaque_ops import LAUNCH, LAUNCH_REPORTING, KernelCode
from spvkit.tensor.primitives import SPLAT
from spvkit.tensor.shapes import require_int32
from spvkit.tensor.trace import Cell, require_untraced


def launch(code: KernelCode, arguments: Sequence[Array | Value], groups: Grid, threads: Grid) -> None:
    """Takes an argument for each parameter of the kernel's IR.

    For a buffer that is a traced array: the kernel sees all of its storage, and the caller passes what it needs of the
    layout. For a scalar it is a constant, a scalar parameter of the trace, or a tensor of one element.
    """
    body, written = code.function.body, written_memory(code.function)
    if follows_addresses(code.function):
        raise CompileError(
            f"{code.function.name} follows pointers, and a jitted function could not see what is read or written "
            "through them; launch the kernel outside, or pass an sl.Buffer"
        )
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
    if any(isinstance(cell, aliases.Words) for cell in changed):
        for operand in operands:
            if isinstance(operand.type, TensorType):
                tracing.require_constant(tracing.wrap(operand), f"the kernel {code.function.name} into a struct")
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


def arguments_for(parameter: Parameter, kind: Argument, value: Any) -> list[Any]:
    """Those of `launch` for one argument of a `@kernel`. A Python number waits for `with_numbers`."""
    if isinstance(kind, NumberArgument):
        return [converted(value, kind.type)]
    if isinstance(kind, DType) and isinstance(value, Array) and not value.ndim:
        return [_scalar(value, kind, parameter.what)]
    parts = parameter.bind(kind, value, _Tracer())
    return [integer(part) if type(part) in (int, Length) else part for part in parts]


class _Tracer:
    """Binds arguments to the values of the active trace."""

    def array(self, array: Any, what: str) -> tuple[Array, Layout]:
        traced = aliases.words_of(array.data) if isinstance(array, StructArray) else tracing.writable(array)
        require_int32(traced.size, what)
        require_int32(traced.layout.span[1], what)
        return traced, traced.layout

    def uniform(self, words: Any, what: str) -> Array:
        return tracing.writable(words)

    def image(self, image: Image, view: ImageView, what: str) -> Array:
        if not (handle := tracing.writable(image.handle)).storage.parameter:
            raise CompileError(f"{what} is an image that sk.cond or a loop carries, which it cannot; use it directly")
        return handle

    def sampler(self, word: int) -> Value:
        return constant(word, uint32)

    def address(self, value: Any, what: str) -> tuple[int, int]:
        """Any will do, since `launch` refuses a kernel that follows one."""
        return 0, 0

    def number(self, dtype: DType, number: Any) -> Value:
        return constant(number, dtype)


def fits(built: Built, parts: Sequence[Any]) -> bool:
    """Whether this call's numbers are in the ranges that the kernel was built for."""
    if not built.arithmetic:
        return True
    values = built.arithmetic.values(list(map(value_of, _scalars(built, parts))), computed)
    return all(number.allows(value) for number, value in values.items())


def with_numbers(built: Built, parts: Sequence[Any]) -> list[Array | Value]:
    """The arguments, with the Python numbers and what the kernel makes of them as scalars."""
    if not (arithmetic := built.arithmetic):
        return list(parts)

    def compute(step: Number, operands: list[Any]) -> Any:
        assert step.definition
        return on_device_rules(step.definition.name, [converted(operand, step.kind) for operand in operands])

    values = arithmetic.values(_scalars(built, parts), compute)
    for number, value in values.items():
        # A program cannot be traced again. It refuses a number that does not fit its parameter.
        if is_traced(value) and type(number.example) is int and tracing.current().conditions is not None:
            pinned((value >= number.least) & (value <= number.greatest))
    arguments: list[Any] = [*parts, *[None] * (len(built.function.body.arguments) - len(parts))]
    places = _scalars(built, range(len(arguments)))
    for position, source, dtype in arithmetic.passed:
        value, what = values[source] if source else 0, f"{built.function.name}'s number {source and source.name}"
        arguments[places[position]] = (
            _scalar(value, dtype, what) if is_traced(value) else constant(dtype.fit(value, what), dtype)
        )
    return arguments


def _scalars(built: Built, parts: Sequence[Any]) -> list[Any]:
    pairs = zip(built.function.body.arguments, parts, strict=False)
    return [part for parameter, part in pairs if not isinstance(parameter.type, MemoryType)]


def _scalar(number: Any, dtype: DType, what: str) -> Value:
    # Only the host can refuse a number that is out of range.
    may_wrap = dtype.is_integer and number.dtype.bits > dtype.bits and not is_traced(number)
    if may_wrap or promote_weak(dtype, number.dtype) is not dtype:
        raise DTypeError(f"{what} must be {dtype}, not {number.dtype}; cast it")
    value = tracing.tensor(number, dtype)
    return value.op.operands[0] if value.op and value.op.definition is SPLAT else value
