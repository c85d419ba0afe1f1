"""The arrays and scalars that a kernel of spvkit's was compiled for, which its module lists in strings."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import DTypeError, InvalidModuleError, ShapeError
from spvkit.spirv.reflection import Reflection

_PREFIX = "spvkit.array "
_SCALAR = "spvkit.scalar "


class DeclaredArray(NamedTuple):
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


def declared_arrays(reflection: Reflection) -> dict[str, DeclaredArray]:
    try:
        records = [json.loads(text.removeprefix(_PREFIX)) for text in reflection.strings if text.startswith(_PREFIX)]
        return {r["name"]: DeclaredArray(tuple(r["shape"]), int(r["itemsize"]), bool(r["struct"])) for r in records}
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise InvalidModuleError("the module's list of array parameters is damaged") from None


def declared_scalars(reflection: Reflection) -> dict[str, DType]:
    """The push constants that are the words of another type."""
    try:
        records = [text.removeprefix(_SCALAR) for text in reflection.strings if text.startswith(_SCALAR)]
        return {name: BY_NAME[dtype] for name, dtype in map(json.loads, records)}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InvalidModuleError("the module's list of scalar parameters is damaged") from None
