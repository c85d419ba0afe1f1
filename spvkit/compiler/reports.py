"""Turns `print` and `assert` into writes to the report buffer, which `kernels.report_layout` describes."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import uint32
from spvkit.compiler.library_calls import call
from spvkit.ir.conversion_ops import WORD
from spvkit.ir.core import Function, Op, Value, constant
from spvkit.ir.report_ops import ASSERT, PRINT
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import memory_type
from spvkit.kernels import reporting
from spvkit.kernels.report_layout import BUFFER, Site


class Reporter(Rewriter):
    """A pass that writes reports. The buffer becomes the kernel's last, and the sites an attribute, one a line."""

    def __init__(self, kernel: Function) -> None:
        super().__init__()
        self.sites = {site: number for number, site in enumerate(kernel.attributes.get("sites", "").splitlines())}
        found = [parameter for parameter in kernel.body.arguments if parameter.name == BUFFER]
        self.added = [] if found else [Value(memory_type("buffer", uint32), name=BUFFER)]
        (self.buffer,) = found or self.added

    def number(self, site: Site) -> Value:
        return constant(self.sites.setdefault(site.encoded(), len(self.sites)), uint32)

    def finished(self, kernel: Function) -> Function:
        kernel.body.arguments += self.added
        return Function(
            kernel.name, kernel.body, {**kernel.attributes, "sites": "\n".join(self.sites)}, kernel.location
        )


def lower_reports(kernel: Function) -> Function:
    if not any(op.definition in (PRINT, ASSERT) for op in kernel.body.walk()):
        return kernel
    rewriter = _Records(kernel)
    return rewriter.finished(rewriter.function(kernel))


class _Records(Reporter):
    def __init__(self, kernel: Function) -> None:
        super().__init__(kernel)
        self.size = [constant(length, uint32) for length in kernel.attributes["workgroup_size"][:2]]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition not in (PRINT, ASSERT):
            return super().rewrite(op, operands)
        is_fault = op.definition is ASSERT
        values = operands[is_fault:]
        types = tuple(value.dtype for value in values)
        site = Site("fault" if is_fault else "print", op.attributes["text"], types, op.location if is_fault else None)
        words = [self.builder(WORD, value, index=k) for value in values for k in range(value.dtype.words)]
        helper = reporting.fault_unless if is_fault else reporting.print_line
        return call(self.builder, helper, *operands[:is_fault], self.buffer, *self.size, self.number(site), *words)
