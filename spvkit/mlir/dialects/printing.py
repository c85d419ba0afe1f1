"""`vector.print`, in the form of MLIR's runner."""

from __future__ import annotations

from collections.abc import Sequence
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

_PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def _number(level: KernelLevel, value: Any, element: DType) -> None:
    wide = dtypes.uint32 if element.is_bool else dtypes.uint64 if element is dtypes.index else element.accumulator
    level.print("{:g}" if element.is_float else "{}", level.cast(level.scalar(value), wide))


def _nested(level: KernelLevel, vector: Shaped, element: DType, indices: Sequence[Index] = ()) -> None:
    """A vector of rank 0 prints as one of length 1."""

    def item(_: Level, index: Index, nothing: Values) -> Values:
        level.branch(level.less(0, index), lambda _: level.print(", "), lambda _: [])
        if len(indices) + 1 < len(vector.shape):
            _nested(level, vector, element, (*indices, index))
        else:
            _number(level, level.load(vector, (*indices, index)[: len(vector.shape)]), element)
        return nothing

    level.print("( ")
    level.loop((*vector.shape, 1)[len(indices)], [], item)
    level.print(" )")


@translates("vector.print", "punctuation stringLiteral")
def _print(level: Level, op: Op, *operands: Any) -> None:
    def code(kernel: Any) -> Values:
        for value in operands:
            (_number if is_scalar(value) else _nested)(kernel, value, op.operands[0].type.element)
        kernel.print(literal(op.get("stringLiteral", _PUNCTUATION[op.get("punctuation", "newline")])))
        return []

    if isinstance(level, KernelLevel):
        code(level)
    else:
        level.require_order()
        Kernel(level, code).launch()
