"""The schedule of a sort: short runs are sorted in registers, and then merged in passes."""

from __future__ import annotations

from spvkit.base.dtypes import int32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.kernels import sorting
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import ceil_divide
from spvkit.tensor.indexed_ops import SORT


def _merge_sort(work: OpWork, merge_span: int) -> list[Strided]:
    builder, (keys,) = work.builder, work.operands
    if not (size := keys.layout.size):
        return [builder.empty(int32, keys.shape)]
    rows, length = size // keys.shape[-1], keys.shape[-1]

    def launch(kernel: HandKernel, inputs: list[Strided], span: int, *numbers: int) -> list[Strided]:
        outputs = (builder.empty(dtype, (size,)) for dtype in (keys.dtype, int32))
        threads = rows * ceil_divide(length, span), 1, 1
        return builder.launch(kernel, *inputs, *outputs, rows, length, *numbers, threads=threads)

    run = sorting.FIRST_RUN
    state = launch(HandKernel(sorting.sort_runs), [builder.reshape(builder.dense(keys), (size,))], run)
    while run < length:
        span = min(2 * run, merge_span)
        state, run = launch(HandKernel(sorting.merge_runs), state, span, run, span), 2 * run
    return [builder.reshape(state[1], keys.shape)]


register(Schedule("merge_sort", SORT.name, FAMILIES, lambda work: [sorting.MERGE_SPAN], _merge_sort))
