"""Questions about element types. None of them touches a device."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array import Array, TracedNumber
from spvkit.base.dtypes import OF_PYTHON, DType, as_dtype
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError
from spvkit.base.promotion import common_type

_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "complex"),
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`."""
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def dtype_of(given: Any) -> DType:
    """Of an array, or of any spelling of a type."""
    return as_dtype(given.dtype if isinstance(given, Array | np.ndarray | np.generic) else given)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float type, or of the parts of a complex one."""
    dtype = dtype_of(type).part
    if (format := dtype.format) is None:
        raise DTypeError(f"finfo takes a float or complex type, not {dtype}")
    greatest = format.greatest_finite
    least = -greatest if format.is_signed else format.least_positive
    return FloatInfo(
        dtype.bits, 2.0**-format.mantissa_bits, greatest, least, 2.0 ** (format.is_signed - format.bias), dtype
    )


def iinfo(type: Any, /) -> IntegerInfo:
    dtype = dtype_of(type)
    if not dtype.is_integer:
        raise DTypeError(f"iinfo takes an integer type, not {dtype}")
    return IntegerInfo(dtype.bits, dtype.greatest, dtype.least, dtype)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that arithmetic on these arrays, types and Python numbers gives."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type needs at least one array or type")
    typed: list[DType] = []
    weak: list[DType] = []
    for given in arrays_and_dtypes:
        if type(given) in OF_PYTHON:
            weak.append(OF_PYTHON[type(given)])
        else:
            (weak if isinstance(given, TracedNumber) else typed).append(dtype_of(given))
    return common_type(typed, weak, widens_signs=True)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion leads from the one type to the other."""
    source, target = dtype_of(from_), as_dtype(to)
    try:
        return result_type(source, target) is target
    except DTypeError:
        return False


def isdtype(dtype: Any, kind: Any) -> bool:
    """`kind` is a type, one of the Array API's names such as "real floating", or a tuple of those."""
    dtype = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any([isdtype(dtype, one) for one in kind])  # noqa: C419  A match must not hide a misspelt kind.
    if not isinstance(kind, str):
        return dtype is as_dtype(kind)
    if kind not in _KINDS:
        raise BadValueError(f"{kind!r} is not a kind of type; choose from {', '.join(map(repr, _KINDS))}")
    return dtype.category in _KINDS[kind]
