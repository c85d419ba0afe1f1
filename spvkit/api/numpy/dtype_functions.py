"""Data type functions, and the types that computations take. None but `as_inexact` touches a device."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import struct_type
from spvkit.api.numpy.creation import as_arrays, astype, cast_target
from spvkit.base import dtypes
from spvkit.base.dtypes import DEFAULTS, DType, as_dtype, float32, float64
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError
from spvkit.base.promotion import common_type as promoted
from spvkit.base.promotion import complex_of, promote, promote_weak

_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "complex"),
}
bool_ = dtypes.bool
byte, short, intc = dtypes.int8, dtypes.int16, dtypes.int32
ubyte, ushort, uintc = dtypes.uint8, dtypes.uint16, dtypes.uint32
int_ = intp = long = longlong = dtypes.int64
uint = uintp = ulong = ulonglong = dtypes.uint64
half, single, double, csingle, cdouble = dtypes.float16, float32, float64, dtypes.complex64, dtypes.complex128
_ABSTRACT = {"int": np.signedinteger, "uint": np.unsignedinteger, "float": np.floating, "complex": np.complexfloating}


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

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * self.eps

    @property
    def precision(self) -> int:
        """The decimal digits that it always keeps."""
        return int(-math.log10(self.eps))

    @property
    def resolution(self) -> float:
        return 10.0**-self.precision


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def dtype(spelling: Any, /, align: bool = False) -> Any:
    """The element type that a name, a NumPy dtype or a Python type stands for. That of a struct is NumPy's own."""
    fields = struct_type(spelling, align)
    return as_dtype(spelling) if fields is None else fields


def dtype_of(given: Any) -> DType:
    """Of an array, or of any spelling of a type."""
    return as_dtype(given.dtype if isinstance(given, Array | np.ndarray | np.generic) else given)


def set_default_dtype(dtype: Any, /) -> None:
    """Sets the type of Python's floats, and with it of its complex numbers, in array code and for all threads."""
    if (real := as_dtype(dtype)) not in (float32, float64):
        raise DTypeError(f"the default float type is float32 or float64, not {real}")
    DEFAULTS.update({float: real, complex: complex_of(real)})


def float_type(dtype: DType) -> DType:
    """That of a quotient, or of a function such as exp."""
    return dtype if dtype.part.is_float else DEFAULTS[float]


def statistic_type(dtype: DType) -> DType:
    """That of a mean or a quantile."""
    return float64 if dtype.is_integer and dtype.bits == 64 else float_type(dtype)


def working_type(dtype: DType) -> DType:
    """The type for the steps of a computation in floats. Only float64 has room for the digits of a wide integer."""
    return float64 if dtype.is_integer and dtype.bits >= 32 else float_type(dtype).accumulator


def total_type(x: Any, dtype: Any) -> DType:
    own = tracing.traced(x).dtype
    if dtype is not None:
        return cast_target(x, dtype)
    return {"bool": dtypes.int64, "int": dtypes.int64, "uint": dtypes.uint64}.get(own.category, own)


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
        if type(given) in DEFAULTS:
            weak.append(DEFAULTS[type(given)])
        else:
            (weak if isinstance(given, Array) and tracing.is_weak_operand(given) else typed).append(dtype_of(given))
    return promoted(typed, weak, widens_signs=True)


def promote_types(type1: Any, type2: Any, /) -> DType:
    return result_type(as_dtype(type1), as_dtype(type2))


def common_type(*arrays: Any) -> DType:
    """The float or complex type in which statistics of these arrays are given."""
    return result_type(*(statistic_type(dtype_of(array)) for array in arrays))


def min_scalar_type(a: Any, /) -> DType:
    return a.dtype if isinstance(a, Array) and a.ndim else as_dtype(np.min_scalar_type(np.asarray(a)))


def can_cast(from_: Any, to: Any, /, casting: str = "safe") -> bool:
    """Safe is as NumPy counts it: float64 takes every integer. Signed and unsigned integers are of the same kind."""
    source, target = dtype_of(from_), as_dtype(to)
    if casting == "same_kind":
        return promote_weak(target, source) is target
    if casting in ("no", "equiv", "unsafe"):
        return casting == "unsafe" or source is target
    if casting != "safe":
        raise BadValueError(f'casting is "no", "equiv", "safe", "same_kind" or "unsafe", not {casting!r}')
    if source.is_integer and (format := target.part.format):
        return target.part is float64 or source.greatest < 2 << format.mantissa_bits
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


def issubdtype(dtype: Any, kind: Any, /) -> bool:
    """`kind` is a type, or one of NumPy's abstract types. Unlike NumPy, it counts the narrow types in their kinds."""
    own = dtypes.as_dtype(dtype)
    if isinstance(kind, type) and issubclass(kind, np.generic) and kind not in np.sctypeDict.values():
        return issubclass(_ABSTRACT.get(own.category, np.generic), kind)
    return own is dtypes.as_dtype(kind)


def as_inexact(*operands: Any) -> list[Array]:
    """For algorithms that exist only in single and double precision: in their common type of those."""
    arrays = as_arrays(*operands)
    # Python's integers have no width of their own to keep.
    types = [
        (statistic_type if hasattr(given, "dtype") else float_type)(array.dtype)
        for given, array in zip(operands, arrays, strict=True)
    ]
    dtype = reduce(promote, map(_inexact, types))
    return [astype(array, dtype, copy=False) for array in arrays]


def _inexact(dtype: DType) -> DType:
    real = float64 if dtype.part.bits == 64 else float32
    return complex_of(real) if dtype.is_complex else real
