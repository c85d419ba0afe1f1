"""How an op is declared. The builder, verifier, text form, folder and interpreter all work from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from spvkit.ir.core import Attributes, Region, Value
from spvkit.ir.lengths import Length
from spvkit.ir.types import Type

if TYPE_CHECKING:
    from spvkit.ir.builder import Builder

TypeRule: TypeAlias = Callable[[Sequence[Type], Attributes, Sequence[Region]], Sequence[Type]]
FoldRule: TypeAlias = Callable[["Builder", Sequence[Value], Attributes], Value | None]


class Effect(Enum):
    NONE = "depends on its operands alone"
    PARTIAL = "like NONE, but undefined for some operands, so it must stay under its guards"
    CHECK = "like NONE, but it may report a fault, so it runs where it stands even if it is unused"
    READ = "depends on memory, or on which invocations run it; removable when unused"
    WRITE = "must run, in order"
    NESTED = "has the effects of the ops in its regions"


class IllFormed(Exception):
    """An op breaks its definition. Whoever builds or checks the op adds its name and location."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise IllFormed(problem)


REGISTRY: dict[str, OpDef] = {}
_DIALECTS = {
    "tensor": ("tensor.movement", "tensor.opaque_ops", "tensor.transform_ops"),
    **dict.fromkeys(("scan", "checkpoint", "custom_vjp"), ("tensor.opaque_ops", "tensor.transform_ops")),
    "array": ("api.numpy.scattering", "api.numpy.bits"),
    **{name: (name,) for name in ("nn", "linalg", "fft", "random", "sparse")},
    "quantization": ("quantization.decoding",),
}
"""For the first part of an op's name, the modules that declare such ops."""


def op_named(name: str) -> OpDef:
    """Loads its dialect if need be. KeyError if there is no such op."""
    for module in () if name in REGISTRY else _DIALECTS.get(name.partition(".")[0], ()):
        import_module(f"spvkit.{module}")
    return REGISTRY[name]


@dataclass(frozen=True, eq=False, repr=False)
class OpDef:
    name: str
    operands: tuple[str, ...]
    """Their names; the last may start with * to stand for any number."""
    rule: TypeRule
    attributes: Mapping[str, type] = field(default_factory=dict)
    regions: tuple[str, ...] = ()
    effect: Effect = Effect.NONE
    numpy: Callable[..., Any] | None = None
    """The op's meaning, given arrays for its operands and its attributes by keyword."""
    fold: FoldRule | None = None
    """Gives a simpler equal value, or None. Constant operands are folded through `numpy` before this is asked."""
    hints: Mapping[str, type] = field(default_factory=dict)
    """Attributes that may be left out, and never change the result."""

    def __post_init__(self) -> None:
        assert self.name not in REGISTRY, f"{self.name} is declared twice"
        REGISTRY[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def result_types(self, types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
        """Checks an op against this definition."""
        if len(types) != len(self.operands):
            fixed = [name for name in self.operands if name[0] != "*"]
            require(len(types) >= len(fixed), f"lacks the operand {', '.join(fixed[len(types) :])}")
            require(len(fixed) < len(self.operands), f"takes {len(fixed)} operands, not {len(types)}")
        if attributes or self.attributes:
            self._check_attributes(attributes)
        if len(regions) != len(self.regions):
            raise IllFormed(f"takes the regions ({', '.join(self.regions)}), but has {len(regions)}")
        return self.rule(types, attributes, regions)

    def _check_attributes(self, attributes: Attributes) -> None:
        for name in self.attributes:
            if name not in attributes:
                raise IllFormed(f"lacks the attribute {name}")
        for name, value in attributes.items():
            if not (kind := self.attributes.get(name) or self.hints.get(name)):
                raise IllFormed(f"has no attribute {name}")
            if type(value) is not kind and not (kind is int and type(value) is Length):
                raise IllFormed(f"needs an attribute {name} of type {kind.__name__}, not {value!r}")
