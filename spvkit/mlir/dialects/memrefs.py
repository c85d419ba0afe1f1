"""The memref dialect, and constants, which are stored as its globals are."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.ir.core import Constant, constant
from spvkit.mlir.attributes import AtomicKind, Space
from spvkit.mlir.dialects.registry import translates
from spvkit.mlir.dialects.scalars import combined
from spvkit.mlir.dialects.shapes import SLICE, slice_of
from spvkit.mlir.dialects.tensors import shape_of
from spvkit.mlir.ir import Op, Refusal
from spvkit.mlir.levels.indices import Index, minimum
from spvkit.mlir.levels.level import Level, wrapped
from spvkit.mlir.levels.views import Store, View, whole, writable

HINTS = "alignment nontemporal"
COMBINERS = {
    kind: "arith." + kind.name + "i" * (kind.name[:3] in ("max", "min") and kind.name[-1] != "f") for kind in AtomicKind
}
"""The op that each kind of reduction means."""
_ATOMICS = {"addf": "add", "addi": "add", "assign": "exchange", "maxs": "maximum", "mins": "minimum"}
_ATOMICS |= {f"{name}i": f"bitwise_{name}" for name in ("and", "or", "xor")}


@translates("memref.alloc memref.alloca", "alignment")
def _allocate(level: Level, op: Op, *operands: Index) -> View:
    """Any further operands are symbols of the layout."""
    sizes = operands[: (op.type.shape or ()).count(None)]
    memref = level.allocate(shape_of(op, sizes), op.type.dtype, op.type.space)
    memref.store.has_layout = op.type.has_layout or len(operands) > len(sizes)
    return memref


@translates("memref.realloc", "alignment")
def _reallocate(level: Level, op: Op, old: View, *sizes: Index) -> View:
    new = _allocate(level, op, *sizes)
    level.each((minimum(old.shape[0], new.shape[0]),), lambda at, i: at.write(new, i, at.load(old, i)))
    return new


@translates("memref.prefetch", "isWrite localityHint isDataCache")
@translates("affine.prefetch", "isWrite localityHint isDataCache map")
@translates("memref.dealloc bufferization.dealloc_tensor")
def _nothing(level: Level, op: Op, *operands: Any) -> None:
    """A prefetch is a hint, and memory is given back when its last use is over."""


@translates("memref.load", HINTS)
def _load(level: Level, op: Op, memref: View, *indices: Index) -> Any:
    return level.load(memref, level.inside(indices, memref.shape))


@translates("memref.store", HINTS)
def store(level: Level, op: Op, value: Any, memref: View, *indices: Index) -> None:
    level.require_order()
    level.write(memref, level.inside(indices, memref.shape), value)


@translates("memref.copy")
def _copy(level: Level, op: Op, source: View, target: View) -> None:
    level.assign(target, source)


@translates("memref.atomic_rmw", "kind")
def _atomic(level: Level, op: Op, value: Any, memref: View, *indices: Index) -> Any:
    kind = op["kind"].name
    level.inside(indices, memref.shape)
    if kind in _ATOMICS and (memref.dtype.category == "int" or kind[:3] not in ("max", "min")):
        return level.atomic(writable(memref), indices, _ATOMICS[kind], value)
    return level.atomic(writable(memref), indices, partial(combined, b=value, name=COMBINERS[op["kind"]]), value)


@translates("memref.generic_atomic_rmw")
def _atomic_body(level: Level, op: Op, memref: View, *indices: Index) -> Any:
    target, place = writable(memref), level.inside(indices, memref.shape)
    return level.atomic(target, place, lambda at, old: at.run(op.region, [old])[0], None)


@translates("memref.transpose", "permutation")
def _transpose(level: Level, op: Op, memref: View) -> View:
    return memref.picked(op["permutation"].positions)


def _with_known_layout(memref: View) -> View:
    if memref.store.has_layout:
        raise Refusal(
            "needs the layout of its memref, which is known only for one that is dense or has only dynamic strides"
        )
    return memref


@translates("memref.extract_strided_metadata")
def _metadata(level: Level, op: Op, memref: View) -> list[Any]:
    return [_with_known_layout(memref).strided(0, (), ()), memref.start, *memref.shape, *memref.strides]


@translates("memref.reinterpret_cast", SLICE, is_grouped=True)
def _reinterpret(level: Level, op: Op, source: list[View], *operands: Sequence[Index]) -> View:
    (start,), sizes, strides = slice_of(op, *operands)
    return _with_known_layout(source[0]).strided(start, sizes, strides)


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
