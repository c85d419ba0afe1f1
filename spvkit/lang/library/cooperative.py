"""A tile of a matrix product that is changed in place, and takes its factors from arrays by their corners."""

from __future__ import annotations

from typing import Any

from spvkit.base.dtypes import DType, bfloat16, float16, float32, int8, int32, uint8
from spvkit.ir.core import Value
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import load, store
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe
from spvkit.lang.scalars import as_index, compile_time_integer
from spvkit.lang.state import Variables
from spvkit.lang.tiles.values import arange, dot, full

PRECISIONS = {dtype.name: dtype for dtype in (float16, bfloat16, float32, int8, uint8)}


@Func
def _indices(corner: Any, shape: Any) -> Any:
    return corner[0] + arange(shape[0])[:, None], corner[1] + arange(shape[1])


@Func
def _add_product(total: Any, a: Any, a_corner: Any, b: Any, b_corner: Any, depth: int, precision: DType) -> Any:
    left = load(a, _indices(a_corner, (total.shape[0], depth)))
    right = load(b, _indices(b_corner, (depth, total.shape[1])))
    return dot(left.astype(precision), right.astype(precision), total)


@Func
def _store(total: Any, array: Any, corner: Any) -> None:
    store(array, _indices(corner, total.shape), array.dtype(total if total.dtype.is_float else int32(total)))


class CooperativeMatrix(KernelObject):
    description = "a cooperative matrix"

    def __init__(self, context: Context, shape: tuple[int, int], precision: DType) -> None:
        self._shape, self._precision = shape, precision
        # As a variable, the tile is carried by the branches and loops that change it.
        self._state = Variables(context.journal.now)
        self._state["total"] = full.call(context, [shape, 0, precision.accumulator], {})

    def attribute(self, context: Context, name: str) -> Any:
        if name in ("add_product", "store"):
            return Intrinsic(getattr(self, name))
        return self._shape if name == "shape" else super().attribute(context, name)

    def add_product(self, context: Context, a: Any, a_corner: Any, b: Any, b_corner: Any, depth: Any) -> None:
        if compile_time_integer(context, depth, "the depth") < 1:
            raise context.error(f"the depth must be at least 1, not {depth}")
        precision, places = self._precision, [*_part(context, a, a_corner), *_part(context, b, b_corner)]
        for array in (a, b):
            if not _is_factor(array.memory.dtype, precision):
                wanted = "floats" if precision.is_float else f"integers that {precision} holds"
                raise context.error(f"factors of precision {precision} must be {wanted}, not {array.memory.dtype}")
        total = _add_product.call(context, [self._state["total"], *places, depth, precision], {})
        context.journal.write(self._state, "total", total)

    def store(self, context: Context, array: Any, corner: Any) -> None:
        array, corner = _part(context, array, corner)
        if self._precision.is_float and not array.memory.dtype.is_float:
            raise context.error(f"a float32 accumulator needs an array of floats, not of {array.memory.dtype}")
        _store.call(context, [self._state["total"], array, corner], {})


def _is_factor(dtype: DType, precision: DType) -> bool:
    """Floats are rounded to the precision, but integers are never wrapped."""
    if precision.is_float:
        return dtype.is_float
    return dtype.is_integer and precision.least <= dtype.least and dtype.greatest <= precision.greatest


def _part(context: Context, array: Any, corner: Any) -> tuple[DeviceArray, tuple[Value, ...]]:
    element = array.element_type if isinstance(array, DeviceArray) and array.rank == 2 else None
    if not isinstance(element, DType) or not (element.is_float or element.is_integer):
        raise context.error(
            f"a cooperative matrix needs an array of real numbers of rank 2, which {describe(array)} is not"
        )
    if not isinstance(corner, tuple) or len(corner) != 2:
        raise context.error(f"a corner is a tuple of a row and a column, not {describe(corner)}")
    return array, tuple(as_index(context, index) for index in corner)


@Intrinsic
def cooperative_matrix(context: Context, shape: Any, *, precision: Any) -> CooperativeMatrix:
    """A tile of 32-bit zeros that the workgroup holds together. `precision` is the type of the factors added to it."""
    if not isinstance(shape, tuple) or len(shape) != 2 or not all(type(n) is int and n > 0 for n in shape):
        raise context.error("the shape must be a tuple of two positive integers known at compile time")
    if str(precision) not in PRECISIONS:
        raise context.error(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
    return CooperativeMatrix(context, shape, PRECISIONS[str(precision)])
