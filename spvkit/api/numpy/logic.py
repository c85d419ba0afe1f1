"""NumPy's logic functions, beyond the comparisons and logical operations of `elementwise`."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array, ArrayScalar
from spvkit.api.array.binder import overlap
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import working_type
from spvkit.api.numpy.sorting import as_compared, comparable


def isscalar(x: Any, /) -> bool:
    return isinstance(x, ArrayScalar) or bool(np.isscalar(x))


def iscomplexobj(x: Any, /) -> bool:
    return x.dtype.is_complex if isinstance(x, Array) else bool(np.iscomplexobj(x))


def isrealobj(x: Any, /) -> bool:
    return not iscomplexobj(x)


@fused("x")
def iscomplex(x: Any, /) -> Array:
    return sk.imag(x) != 0


@fused("x")
def isreal(x: Any, /) -> Array:
    return sk.imag(x) == 0


def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    """The answer is always exact."""
    return overlap(*(x.data if isinstance(x, StructArray) else x for x in (a, b)))


may_share_memory = shares_memory


@fused("x")
def isposinf(x: Any, /) -> Array:
    return sk.isinf(x) & sk.greater(x, 0)


@fused("x")
def isneginf(x: Any, /) -> Array:
    return sk.isinf(x) & sk.less(x, 0)


@fused("a", "b", "rtol", "atol")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = (sk.astype(side, working_type(side.dtype)) for side in comparable(a, b))
    close: Array = (a == b) | ((sk.abs(a - b) <= atol + rtol * sk.abs(b)) & sk.isfinite(b))
    return close | (sk.isnan(a) & sk.isnan(b)) if equal_nan else close


def _answer(truths: Array) -> Any:
    """A Python bool, as NumPy gives; under jit, an array."""
    answer = sk.all(truths)
    return answer if answer.device is None else bool(answer)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _answer(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a: Any, b: Any, equal_nan: bool = False) -> Any:
    a, b = as_arrays(*((a, b) if StructArray in (type(a), type(b)) else as_compared(a, b)))
    return a.shape == b.shape and _answer((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


def array_equiv(a: Any, b: Any) -> Any:
    """`array_equal`, for shapes that can be broadcast together."""
    a, b = as_arrays(*as_compared(a, b))
    return all(1 in pair or pair[0] == pair[1] for pair in zip(a.shape[::-1], b.shape[::-1], strict=False)) and _answer(
        a == b
    )


def asarray_chkfinite(x: Any, /, dtype: Any = None, order: str | None = None) -> Array:
    array = sk.asarray(x, dtype, order)
    require(sk.isfinite(array), "the array must hold no NaN or infinity")
    return array
