"""A hand-written kernel, adapted to one launch inside a tensor function."""

from __future__ import annotations

from typing import NamedTuple

from spvkit.base.dtypes import int32
from spvkit.base.target import Target
from spvkit.ir.builder import Builder
from spvkit.ir.control_ops import WHILE
from spvkit.ir.core import Constant, Function, Value, constant
from spvkit.ir.memory_ops import LOAD
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import memory_type
from spvkit.lang.parameters import add_parameter
from spvkit.tensor.opaque_ops import KernelCode

_KEPT = "workgroup_size", "is_scheduled", "by_address", "checks_padding", "has_tiles"


class Launched(NamedTuple):
    code: KernelCode
    fixed: tuple[tuple[int, bytes], ...]
    """The positions of the scalar parameters that are compiled in, each with its bits."""
    loaded: tuple[int, ...]
    """Those of the scalar parameters that the device computed. Each becomes a buffer of one element."""

    @property
    def is_open_ended(self) -> bool:
        return any(op.definition is WHILE and not op.location.is_internal for op in self.code.function.body.walk())

    def build(self, target: Target | None = None) -> Function:
        """Specialization constants become push constants, like any other scalar of a plan."""
        code, fixed, builder = self.code, dict(self.fixed), Builder()
        kernel = code.for_target(target) if code.for_target and target else code.function
        builder.location = kernel.location
        arguments: list[Value] = []
        for position, parameter in enumerate(kernel.body.arguments):
            if position in fixed:
                arguments.append(Constant.of(parameter.dtype, fixed[position]))
            elif position in self.loaded:
                memory = add_parameter(builder, parameter.name, memory_type("buffer", parameter.dtype))
                arguments.append(builder(LOAD, memory, constant(0, int32)))
            else:
                arguments.append(add_parameter(builder, parameter.name, parameter.type))
        Rewriter(builder).inline(kernel.body, arguments)
        attributes = {name: value for name, value in kernel.attributes.items() if name in _KEPT}
        return Function(kernel.name, builder.region, attributes, kernel.location)
