"""The hooks through which a schedule runs a group's reductions."""

from __future__ import annotations

from spvkit.base.dtypes import float32, int32
from spvkit.compiler.tensor.fusion import reduced_place, row_length
from spvkit.compiler.tensor.recipe import Hook
from spvkit.compiler.tensor.scalar_code import ScalarCode
from spvkit.ir.affine import Index
from spvkit.ir.core import Op
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.scalar_ops import MINIMUM
from spvkit.kernels.schedules.accumulators import Stage
from spvkit.tensor.primitives import tensor_of

_LONGEST_PLAIN_SUM = 32


class Stages:
    """`names` are those of the variables that `row` is made of. `is_fixed` compiles in the lengths of whole rows."""

    def __init__(self, code: ScalarCode, row: Index, names: tuple[str, ...], is_fixed: bool = False) -> None:
        self.code = code
        self.totals: dict[Op, str] = {}
        self.steps: list[Index] = []
        """For each stage, the variable that runs along the row."""
        self.hooks: tuple[Stage, ...] = ()
        for reduction in reversed(code.group.reductions):
            (source,), combine = reduction.operands, reduction.attributes["combine"]
            self.steps.append(code.variable("column", row_length(reduction)))
            length = code.fix(self.steps[-1]) if is_fixed else length_of(code, reduction, row)
            element = code.element(source, reduced_place(reduction, row, self.steps[-1]), self.total)
            load = Hook(element, (*names, "column", *self.totals.values()))
            is_long = (code.dynamic and not is_fixed) or row_length(reduction) > _LONGEST_PLAIN_SUM
            is_compensated = combine == "add" and source.dtype is float32 and is_long
            combining = combiner(code, reduction), source.dtype, source.dtype.identity(combine), is_compensated
            self.hooks += (Stage(Hook(length, names), load, *combining),)
            self.totals[reduction] = f"total{len(self.totals)}"

    def total(self, reduction: Op) -> int:
        return self.code.parameter(self.totals[reduction], reduction.results[0].dtype)

    def result(self, place: Index, *names: str) -> Hook:
        return Hook(self.code.result(place, self.total), (*names, *self.totals.values()))


def combiner(code: ScalarCode, op: Op) -> Hook:
    dtype = op.results[0].dtype
    operands = (code.parameter(name, dtype) for name in "ab")
    return Hook(code.apply(REGISTRY[op.attributes["combine"]], dtype, *operands), ("a", "b"))


def chunks_of(reduction: Op) -> int:
    """The rows into which it cuts each line of its source."""
    return -(-tensor_of(reduction.operands[0]).shape[-1] // row_length(reduction))


def length_of(code: ScalarCode, reduction: Op, row: Index) -> int:
    """The node for the length of a row. The last chunk of a line may be short."""
    line, chunk = tensor_of(reduction.operands[0]).shape[-1], reduction.attributes["chunk"]
    length = code.size(row_length(reduction))
    if not chunk or (line % chunk == 0 and not code.is_general):
        return length
    rest = row.divmod(chunks_of(reduction))[1].times(-chunk).shifted(line)
    return code.apply(MINIMUM, int32, length, code.index(rest))
