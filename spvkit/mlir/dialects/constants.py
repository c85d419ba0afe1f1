"""Constants, globals and poison."""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.ir.core import Constant, constant
from spvkit.mlir.attributes import Space
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.level import Level, wrapped
from spvkit.mlir.levels.views import Store, View, whole


def _stored(level: Level, op: Op, values: np.ndarray[Any, Any], **details: Any) -> View:
    stores = level.session.stores
    if op not in stores:
        array = level.session.captured(op, values)
        stores[op] = Store(array.dtype, array, **details)
    return whole(stores[op], values.shape)


@translates("arith.constant index.constant index.bool.constant", "value")
def _constant(level: Level, op: Op) -> Any:
    value, type = op["value"], op.type
    if type.kind == "memref":
        raise Refusal("cannot be a memref; use memref.global")
    if type.kind != "scalar":
        if value.ndim:
            return _stored(level, op, value, name="constant", known=value)
        is_float = type.dtype.is_float or type.dtype.is_complex
        scalar = (
            Constant.of(type.dtype, value.tobytes().ljust(4, b"\0")) if is_float else wrapped(int(value), type.dtype)
        )
        return level.splat(type.static_shape, scalar)
    if type.element is dtypes.index:
        return value
    return constant(value, type.dtype) if type.dtype.is_float else wrapped(value, type.dtype)


@translates("memref.get_global", "name")
def _global(level: Level, op: Op) -> View:
    symbol = op["symbol"]
    name, type, values = symbol["sym_name"], symbol["type"], symbol.get("initial_value")
    if values is None:
        raise Refusal(f"needs @{name}, which is declared but not defined")
    if type.problem or type.space in (Space.WORKGROUP, Space.PRIVATE):
        raise Refusal(
            f"needs @{name}, but {type.problem or 'a global that outlives a kernel must be in global memory'}"
        )
    values = np.broadcast_to(np.zeros((), type.dtype.dtype) if values is True else values, type.static_shape)
    details = {"is_constant": bool(symbol.get("constant")), "has_layout": type.has_layout}
    known = values if details["is_constant"] else None
    return _stored(level, symbol, values, name=name, known=known, is_memref=True, **details)


@translates("ub.poison", "value")
def _poison(level: Level, op: Op) -> Any:
    """Zero; or None, which only a branch takes, where there is no such value."""
    type = op.type
    if type.kind == "memref" or type.shape is None or None in type.shape:
        return None
    zeros = level.undefined(type.static_shape, type.dtype)
    return level.load(zeros, ()) if type.kind == "scalar" else zeros
