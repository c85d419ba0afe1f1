"""Lowers a sort to launches of the kernels in `kernels/sorting`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from spvkit.base.dtypes import DType, int32
from spvkit.ir.builder import Builder
from spvkit.ir.core import Value, constant
from spvkit.kernels import sorting
from spvkit.kernels.schedules.work import ceil_divide
from spvkit.lang.kernel import KernelSource
from spvkit.lang.parameters import Argument, BufferArgument
from spvkit.tensor.opaque_ops import LAUNCH, KernelCode
from spvkit.tensor.primitives import EMPTY, tensor_of

_WORKGROUP_SIZE = 64


def lower_sort(builder: Builder, keys: Value) -> Value:
    shape, size = tensor_of(keys).shape, tensor_of(keys).size
    outputs = [builder(EMPTY, dtype=dtype, shape=shape) for dtype in (keys.dtype, int32)]
    if not size:
        return outputs[1]
    rows, length = size // shape[-1], shape[-1]

    def launch(kernel: Callable[..., None], inputs: Sequence[Value], span: int, *numbers: int) -> Sequence[Value]:
        buffers = [*inputs, *outputs]
        code = _code(kernel, tuple(buffer.dtype for buffer in buffers), 2 + len(numbers))
        zero, whole = constant(0, int32), constant(size, int32)
        operands = [part for buffer in buffers for part in (buffer, zero, whole)]
        operands += [constant(number, int32) for number in (rows, length, *numbers)]
        attributes = {
            "kernel": code,
            "groups": (ceil_divide(rows * ceil_divide(length, span), _WORKGROUP_SIZE), 1, 1),
            "arguments": tuple(range(len(operands))),
            "writes": (3 * len(inputs), 3 * len(inputs) + 3),
        }
        return builder.create(LAUNCH, operands, attributes)

    state, run = launch(sorting.sort_runs, [keys], sorting.FIRST_RUN), sorting.FIRST_RUN
    while run < length:
        span = min(2 * run, sorting.MERGE_SPAN)
        state, run = launch(sorting.merge_runs, state, span, run, span), 2 * run
    return state[1]


@cache
def _code(kernel: Callable[..., None], buffers: tuple[DType, ...], scalars: int) -> KernelCode:
    """Its parameters are each buffer's memory, offset and length, and then the scalars."""
    kinds: list[Argument] = [*(BufferArgument(dtype, 1) for dtype in buffers), *[int32] * scalars]
    return KernelCode(KernelSource(kernel).build(kinds, (_WORKGROUP_SIZE, 1, 1), bounds="unchecked")[0])
