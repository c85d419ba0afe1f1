"""The operands of algorithms that exist only in single and double precision."""

from __future__ import annotations

from functools import reduce
from typing import Any

from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.dtype_functions import float_type, statistic_type
from spvkit.api.numpy.elementwise import astype
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.promotion import complex_of, promote


def as_inexact(*operands: Any) -> list[Array]:
    """In their common type of float32, float64, complex64 and complex128."""
    arrays = as_arrays(*operands)
    # Python's integers have no width of their own to keep.
    types = [
        (statistic_type if hasattr(given, "dtype") else float_type)(array.dtype)
        for given, array in zip(operands, arrays, strict=True)
    ]
    dtype = reduce(promote, map(_inexact, types))
    return [astype(array, dtype, copy=False) for array in arrays]


def _inexact(dtype: DType) -> DType:
    real = dtypes.float64 if dtype.part.bits == 64 else dtypes.float32
    return complex_of(real) if dtype.is_complex else real
