"""`vector.print` and the runner's `printMemref` functions, in the forms that MLIR's runner writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.report_ops import literal
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.ir import Op
from spvkit.mlir.levels.indices import Index
from spvkit.mlir.levels.kernel import KernelLevel
from spvkit.mlir.levels.launching import Kernel
from spvkit.mlir.levels.level import Level, Values
from spvkit.mlir.levels.views import Shaped, is_scalar

Marks = Callable[[int], tuple[str, str, str]]
"""For an axis: what stands before, between and after its items."""

MEMREF_PRINTERS = {f"printMemref{type}" for type in ("F16", "BF16", "F32", "F64", "I16", "I32", "I64", "Ind")}
_PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def _number(level: KernelLevel, value: Any, element: DType) -> None:
    wide = dtypes.uint32 if element.is_bool else dtypes.uint64 if element is dtypes.index else element.accumulator
    level.print("{:g}" if element.is_float else "{}", level.cast(level.scalar(value), wide))


def _nested(level: KernelLevel, source: Shaped, element: DType, marks: Marks, indices: Sequence[Index] = ()) -> None:
    """Rank 0 prints as a length of 1."""

    def item(_: Level, index: Index, nothing: Values) -> Values:
        level.branch(level.less(0, index), lambda _: level.print(between), lambda _: [])
        if len(indices) + 1 < len(source.shape):
            _nested(level, source, element, marks, (*indices, index))
        else:
            _number(level, level.load(source, (*indices, index)[: len(source.shape)]), element)
        return nothing

    opening, between, closing = marks(len(indices))
    level.print(opening)
    level.loop((*source.shape, 1)[len(indices)], [], item)
    level.print(closing)


def _in_a_kernel(level: Level, code: Callable[[Any], Values]) -> None:
    if isinstance(level, KernelLevel):
        code(level)
    else:
        level.require_order()
        Kernel(level, code).launch()


@translates("vector.print", "punctuation stringLiteral")
def _print(level: Level, op: Op, *operands: Any) -> None:
    def code(kernel: KernelLevel) -> Values:
        for value, operand in zip(operands, op.operands, strict=True):
            if is_scalar(value):
                _number(kernel, value, operand.type.element)
            else:
                _nested(kernel, value, operand.type.element, lambda axis: ("( ", ", ", " )"))
        return kernel.print(literal(op.get("stringLiteral", _PUNCTUATION[op.get("punctuation", "newline")])))

    _in_a_kernel(level, code)


def print_memref(level: Level, source: Shaped) -> None:
    """Without the address, offset and strides, which are not those of the program here."""
    rank = len(source.shape)

    def marks(axis: int) -> tuple[str, str, str]:
        return "[", ", " + "\n" * (axis + 1 < rank) + " " * (axis + 1), "]"

    def code(kernel: KernelLevel) -> Values:
        sizes = ", ".join(["{}"] * rank)
        kernel.print(f"Unranked Memref rank = {rank} sizes = [{sizes}] data = \n", *source.shape)
        _nested(kernel, source, source.dtype, marks)
        return kernel.print("\n")

    _in_a_kernel(level, code)
