"""Ops that tell the host something. Their text is a `str.format` template with a field for each value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import Error, KernelAssertionError, KernelError, KernelIndexError, KernelValueError
from spvkit.ir.core import Attributes, Op, Region
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.types import Type

MAX_VALUES = 64
"""Of 32 bits; a wider value counts for each of its words."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix that the function is not defined for."""

    __module__ = "spvkit.linalg"


ERRORS: dict[str, type[Error]] = {
    "": KernelError,
    "assert": KernelAssertionError,
    "index": KernelIndexError,
    "linalg": LinAlgError,
    "value": KernelValueError,
}
"""What a fault raises, by the names that modules and saved programs have for them."""


def _print_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(all(isinstance(type, DType) for type in types), "takes only scalars")
    require(sum(type.element.words for type in types) <= MAX_VALUES, f"takes at most {MAX_VALUES} device values")
    return ()


def _assert_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[0] is dtypes.bool, "needs a bool condition")
    require(attributes["error"] in ERRORS, f"has no error {attributes['error']}")
    return _print_rule(types[1:], attributes, regions)


PRINT = OpDef("print", ("*values",), _print_rule, {"text": str}, effect=Effect.WRITE)
"""The text has its own line end."""
ASSERT = OpDef(
    "assert",
    ("condition", "*values"),
    _assert_rule,
    {"text": str, "error": str},
    effect=Effect.WRITE,
    hints={"source": str},
)
"""A false condition is a fault, and the invocation goes on. `source` is the condition as written."""


def literal(text: str) -> str:
    """The template that gives exactly this text."""
    return text.replace("{", "{{").replace("}", "}}")


def assertion_text(op: Op) -> str:
    return ": ".join(op.attributes[name] for name in ("text", "source") if name in op.attributes)


def render(template: str, values: Iterable[Any]) -> str:
    """Fills in numbers. A NumPy float shows the shortest digits that tell it from its own type's neighbours."""
    return template.format(*[_shown(value) if isinstance(value, np.generic) else value for value in values])


def _shown(value: np.generic) -> Any:
    return dtypes.as_dtype(value.dtype).python_type(str(value) if isinstance(value, np.inexact) else value)
