"""Composites: logical ops, such as a convolution, that carry their decomposition into simpler ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from spvkit.base.dtypes import DEFAULTS
from spvkit.base.errors import Error
from spvkit.ir.core import Attributes, Function, Region
from spvkit.ir.opdef import IllFormed, OpDef
from spvkit.ir.types import TensorType, Type
from spvkit.tensor.primitives import as_tensor

Decomposer: TypeAlias = Callable[[Sequence[TensorType], Attributes], Function]

_decomposers: dict[OpDef, Decomposer] = {}


def declare_composite(
    name: str, attributes: Mapping[str, type], decompose: Decomposer, result: Callable[..., Any] | None = None
) -> OpDef:
    """Its results are those of its decomposition, unless `result` works them out from the types and attributes."""

    def rule(types: Sequence[Type], given: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
        operands = list(map(as_tensor, types))
        try:
            if result:
                found = result(*operands, **given)
                return found if isinstance(found, list) else [found]
            return [value.type for value in decomposition(definition, operands, given).body.yields]
        except (Error, TypeError, ValueError, LookupError, ArithmeticError, StopIteration) as problem:
            raise IllFormed(f"does not fit its operands: {getattr(problem, 'message', problem)}") from problem

    definition = OpDef(name, ("*operands",), rule, attributes)
    _decomposers[definition] = decompose
    return definition


def is_composite(definition: OpDef) -> bool:
    return definition in _decomposers


def decomposition(definition: OpDef, types: Sequence[TensorType], attributes: Attributes) -> Function:
    """It is shared, so its ops have no locations, and nobody may change it."""
    return _decomposition(definition, tuple(types), tuple(sorted(attributes.items())), DEFAULTS[float])


@lru_cache(maxsize=256)
def _decomposition(definition: OpDef, types: Sequence[TensorType], attributes: Any, default_float: Type) -> Function:
    return _decomposers[definition](types, dict(attributes))
