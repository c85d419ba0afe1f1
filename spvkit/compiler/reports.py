"""What the passes that write to the report buffer share, and the one for `print`. See `kernels.report_layout`."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import uint32
from spvkit.base.location import Location
from spvkit.compiler.library_calls import call
from spvkit.ir.conversion_ops import WORD
from spvkit.ir.core import Function, Op, Value, constant
from spvkit.ir.report_ops import PRINT
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import Type, memory_type
from spvkit.kernels import reporting
from spvkit.kernels.report_layout import BUFFER, Site


class Reporter(Rewriter):
    """A pass that writes reports. The buffer becomes the kernel's last, and the sites an attribute, one a line."""

    def __init__(self, kernel: Function, strip: bool = False) -> None:
        super().__init__()
        self.kernel, self.strip = kernel, strip
        self.sites = {site: number for number, site in enumerate(kernel.attributes.get("sites", "").splitlines())}
        self._parameters = {parameter.name: parameter for parameter in kernel.body.arguments}

    def parameter(self, name: str, type: Type = uint32) -> Value:
        """It is added unless the kernel has it."""
        return self.current(self._parameters.setdefault(name, Value(type, name=name)))

    @property
    def buffer(self) -> Value:
        return self.parameter(BUFFER, memory_type("buffer", uint32))

    def number(self, site: Site, location: Location | None = None) -> Value:
        place = location and location.in_user_code()
        if place and place.line and not (self.strip or place.is_internal):
            site = site._replace(location=place)
        return constant(self.sites.setdefault(site.encoded(), len(self.sites)), uint32)

    def words(self, values: Sequence[Value]) -> list[Value]:
        return [self.builder(WORD, value, index=k) for value in values for k in range(value.dtype.words)]

    def finished(self, kernel: Function) -> Function:
        kernel.body.arguments += [value for value in self._parameters.values() if value not in self.replaced]
        return Function(
            kernel.name, kernel.body, {**kernel.attributes, "sites": "\n".join(self.sites)}, kernel.location
        )


def lower_prints(kernel: Function) -> Function:
    if not any(op.definition is PRINT for op in kernel.body.walk()):
        return kernel
    rewriter = _Prints(kernel)
    return rewriter.finished(rewriter.function(kernel))


class _Prints(Reporter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is not PRINT:
            return super().rewrite(op, operands)
        size = [constant(length, uint32) for length in self.kernel.attributes["workgroup_size"][:2]]
        site = self.number(Site("print", op.attributes["text"], tuple(value.dtype for value in operands)))
        return call(self.builder, reporting.print_line, self.buffer, *size, site, *self.words(operands))
