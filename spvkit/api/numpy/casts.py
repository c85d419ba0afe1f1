"""Changes of element type."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import is_traced
from spvkit.api.numpy.definition import fused
from spvkit.base import dtypes
from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import DTypeError
from spvkit.ir.conversion_ops import BITCAST, CAST, SATURATE
from spvkit.ir.opdef import IllFormed, OpDef
from spvkit.tensor.primitives import MAP


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None, saturate: bool = False) -> Array:
    """With `saturate`, a value past the type's range gives the nearest finite one, and NaN gives 0 in an integer."""
    dtype = cast_target(x, dtype)
    if device is not None:
        x = x.to_device(device) if isinstance(x, Array) else sk.asarray(x, device=device)
    if saturate:
        return _convert(x, SATURATE, dtype)
    is_typed = isinstance(x, Array) and not (tracing.is_weak_operand(x) or is_traced(x))
    return x if not copy and is_typed and x.dtype is dtype else _convert(x, CAST, dtype)


def cast_target(x: Any, spelling: Any) -> dtypes.DType:
    """Python's `float` and `complex` name the default type, or 64 bits for an array whose floats have them."""
    dtype, own = as_dtype(spelling), getattr(x, "dtype", None)
    if (spelling is float or spelling is complex) and own is not None and as_dtype(own).part is dtypes.float64:
        return dtypes.complex128 if dtype.is_complex else dtypes.float64
    return dtype


def bitcast(x: Any, dtype: Any, /) -> Array:
    """A new array with the same bits, read as another type of the same size."""
    return _convert(x, BITCAST, as_dtype(dtype))


@fused("x", is_copy=True)
def _convert(x: Any, definition: OpDef, dtype: dtypes.DType) -> Array:
    if definition is CAST and not tracing.operand_types([x])[0]:
        return tracing.wrap(tracing.tensor(x, dtype))
    value = tracing.tensor(x)
    if value.dtype is dtype and definition is not SATURATE:
        return tracing.wrap(value)
    try:
        definition.result_types([value.dtype], {"to": dtype}, ())
    except IllFormed as problem:
        raise DTypeError(f"{definition.name} {problem}") from None
    return tracing.wrap(tracing.apply(MAP, value, op=definition.name, dtype=dtype))
