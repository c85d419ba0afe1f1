"""What a kernel of spvkit's tells of its parameters in its module's strings, since the types cannot show it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import DTypeError, InvalidModuleError, ShapeError
from spvkit.ir.layouts import StructLayout
from spvkit.spirv.reflection import Reflection

_Note = TypeVar("_Note")
_MOST_PADDING = 32
"""The bytes that std140 may add after a uniform block's last member."""


class DeclaredArray(NamedTuple):
    """An array that the kernel was compiled for."""

    shape: tuple[int | None, ...]
    """None for a length that is passed at run time."""
    itemsize: int
    is_struct: bool

    def require(self, dtype: np.dtype[Any], shape: tuple[int, ...], what: str) -> None:
        if bool(dtype.names) != self.is_struct or (self.is_struct and dtype.itemsize != self.itemsize):
            wanted = f"structs of {self.itemsize} bytes" if self.is_struct else "numbers"
            raise DTypeError(f"{what} must be an array of {wanted}, not of {dtype}")
        if len(shape) != len(self.shape) or any(n not in (None, m) for n, m in zip(self.shape, shape, strict=True)):
            fixed = tuple(length for length in self.shape if length is not None)
            wanted = f"rank {len(self.shape)}" + (f" and end in the extents {fixed}" if fixed else "")
            raise ShapeError(f"{what} must have {wanted}, but the array has the shape {shape}")


class Notes(NamedTuple):
    """Each is by the parameter's name. A module from another producer has none."""

    arrays: dict[Any, DeclaredArray]
    scalars: dict[Any, DType]
    """Those that are passed as the words of their type."""
    uniforms: dict[Any, StructLayout]
    pointers: dict[Any, None]


def notes_of(reflection: Reflection) -> Notes:
    sizes = {variable.name: variable.size or 0 for variable in reflection.variables}

    def read(kind: str, parse: Callable[[Any], tuple[str, _Note]]) -> dict[Any, _Note]:
        prefix = f"spvkit.{kind} "
        try:
            texts = (text.removeprefix(prefix) for text in reflection.strings if text.startswith(prefix))
            return dict(parse(json.loads(text)) for text in texts)
        except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError):
            raise InvalidModuleError(f"the module's list of {kind} parameters is damaged") from None

    def uniform(note: Any) -> tuple[str, StructLayout]:
        layout = StructLayout.from_json(note[1])
        if layout.size - sizes[note[0]] not in range(_MOST_PADDING) or not _holds_its_members(layout):
            raise ValueError
        return note[0], layout

    return Notes(
        read("array", lambda r: (r["name"], DeclaredArray(tuple(r["shape"]), int(r["itemsize"]), bool(r["struct"])))),
        read("scalar", lambda note: (note[0], BY_NAME[note[1]])),
        read("uniform", uniform),
        read("pointer", lambda name: (name, None)),
    )


def _holds_its_members(layout: StructLayout) -> bool:
    for _, offset, type, shape, strides in layout.members:
        size = type.size if isinstance(type, StructLayout) else 4 * BY_NAME[type].words
        end = offset + size + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if offset not in range(layout.size) or end > layout.size or min((*shape, *strides), default=1) < 1:
            return False
    return all(_holds_its_members(member.type) for member in layout.members if isinstance(member.type, StructLayout))
