"""Makes a software driver's float32 as bad as Vulkan allows, to find code that relies on more than is promised."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import float32
from spvkit.base.target import Target
from spvkit.compiler.legalize import Legalizer, Setting
from spvkit.compiler.natives import Natives
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import NATIVE_CAST
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.kernels import worst_case
from spvkit.kernels.by_name import op_functions
from spvkit.lang.objects import KernelObject

_BUILT_IN = op_functions(worst_case) | {"exp2": worst_case.exp2}
_EITHER_ROUNDING = {name: getattr(worst_case, f"loose_{name}") for name in ("add", "subtract", "multiply", "fma")}


def degrade(kernel: Function, target: Target, fast_math: bool) -> Function:
    """For a legal kernel. Only a module without `fast_math` asks for a rounding mode."""
    rounds_to_nearest = target.has_float_control("RoundingModeRTE", 32) and not fast_math
    helpers = _BUILT_IN | (_EITHER_ROUNDING if target.worst_case == "rounding" else {})
    return _Degrade(helpers, rounds_to_nearest, target.keeps_subnormals).function(kernel)


class _Degrade(Legalizer):
    def __init__(self, helpers: dict[str, KernelObject], rounds_conversions: bool, must_flush: bool) -> None:
        super().__init__(Setting(Natives(), fast_math=False))
        self.helpers, self.rounds_conversions, self.must_flush = helpers, rounds_conversions, must_flush

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        gives_single = bool(op.results) and op.results[0].type is float32
        is_conversion = op.definition is NATIVE_CAST and operands[0].dtype.is_integer
        if gives_single and is_conversion and not self.rounds_conversions:
            return self.call(worst_case.from_integer, operands)
        if op.definition not in ops.KINDS or operands[0].type is not float32:
            return Rewriter.rewrite(self, op, operands)
        # The other software drivers flush by themselves.
        flush = (lambda x: self.call(worst_case.flushed, [x])[0]) if self.must_flush else lambda x: x
        operands = list(map(flush, operands))
        helper = self.helpers.get(op.definition.name.removeprefix("native.").removeprefix("exact_"))
        (result,) = self.call(helper, operands) if helper else Rewriter.rewrite(self, op, operands)
        return [flush(result) if gives_single else result]
