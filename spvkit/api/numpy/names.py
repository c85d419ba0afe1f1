"""NumPy's names for what the Array API calls otherwise, and its questions about an array."""

# The package imports itself in a cycle, in which mypy cannot order these assignments.
# mypy: disable-error-code="has-type"
from __future__ import annotations

import math
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array, ArrayScalar
from spvkit.api.numpy import elementwise, joining, reductions
from spvkit.api.numpy.creation import as_array
from spvkit.base import dtypes

ndarray = Array
dtype = dtypes.as_dtype
number, integer, floating, complexfloating = np.number, np.integer, np.floating, np.complexfloating
bool_ = dtypes.bool
concatenate = joining.concat
amax, amin = reductions.max, reductions.min
absolute, conjugate, around = elementwise.abs, elementwise.conj, elementwise.round
arcsin, arccos, arctan, arctan2 = elementwise.asin, elementwise.acos, elementwise.atan, elementwise.atan2
arcsinh, arccosh, arctanh = elementwise.asinh, elementwise.acosh, elementwise.atanh
power, mod, true_divide = elementwise.pow, elementwise.remainder, elementwise.divide
invert = bitwise_not = elementwise.bitwise_invert
left_shift, right_shift = elementwise.bitwise_left_shift, elementwise.bitwise_right_shift
_ABSTRACT = {"int": np.signedinteger, "uint": np.unsignedinteger, "float": floating, "complex": complexfloating}


def array(obj: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Any = None) -> Array:
    result = sk.asarray(obj, dtype, device=device, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin else result


def ascontiguousarray(obj: Any, /, dtype: Any = None) -> Array:
    result = sk.atleast_1d(sk.asarray(obj, dtype))
    return result if result.layout.is_contiguous else sk.copy(result)


def shape(x: Any, /) -> tuple[int, ...]:
    return x.shape if isinstance(x, Array | np.ndarray) else as_array(x).shape


def ndim(x: Any, /) -> int:
    return len(shape(x))


def size(x: Any, /, axis: int | None = None) -> int:
    return math.prod(shape(x)) if axis is None else len(sk.moveaxis(x, axis, 0))


def isscalar(x: Any, /) -> bool:
    return isinstance(x, ArrayScalar) or bool(np.isscalar(x))


def iscomplexobj(x: Any, /) -> bool:
    return x.dtype.is_complex if isinstance(x, Array) else bool(np.iscomplexobj(x))


def issubdtype(dtype: Any, kind: Any, /) -> bool:
    """`kind` is a type, or one of NumPy's abstract types. Unlike NumPy, it counts the narrow types in their kinds."""
    own = dtypes.as_dtype(dtype)
    if isinstance(kind, type) and issubclass(kind, np.generic) and kind not in np.sctypeDict.values():
        return issubclass(_ABSTRACT.get(own.category, np.generic), kind)
    return own is dtypes.as_dtype(kind)
