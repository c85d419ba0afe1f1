"""The functions of `spvkit.lang` that have no counterpart in Python."""

from __future__ import annotations

from typing import Any

from spvkit.base.dtypes import as_dtype
from spvkit.ir import memory_ops, parallel_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.lang import scalars
from spvkit.lang.arrays import DeviceArray, allocate
from spvkit.lang.objects import Context, Intrinsic, describe
from spvkit.lang.scalars import cast, compile_time_integer, scalar_type


def _axis(context: Context, axis: Any) -> int:
    if compile_time_integer(context, axis, "the axis") not in range(3):
        raise context.error(f"the axis must be 0, 1 or 2, not {axis}")
    return int(axis)


def _typed(context: Context, value: Any) -> Value:
    return cast(context, value, scalar_type(context, [value]))


def _grid_id(kind: str) -> Intrinsic:
    return Intrinsic(
        lambda context, axis=0: context.builder(parallel_ops.ID, kind=kind, axis=_axis(context, axis)), kind
    )


def _subgroup_id(kind: str) -> Intrinsic:
    return Intrinsic(lambda context: context.builder(parallel_ops.ID, kind=kind, axis=0), kind)


def _atomic(name: str, kind: str) -> Intrinsic:
    def build(context: Context, array: Any, index: Any, value: Any) -> Value:
        if not isinstance(array, DeviceArray) or getattr(array.memory.type, "space", "") == "local":
            raise context.error(f"{name} needs a buffer or a shared array, not {describe(array)}")
        return context.builder(memory_ops.ATOMIC, *array.write_operands(context, index, value), kind=kind)

    return Intrinsic(build, name)


global_id, local_id, group_id, num_groups = map(_grid_id, parallel_ops.GRID_IDS)
subgroup_size, subgroup_lane, subgroup_id, num_subgroups = map(_subgroup_id, parallel_ops.SUBGROUP_IDS)
atomic_add = _atomic("atomic_add", "add")
atomic_min = _atomic("atomic_min", "minimum")
atomic_max = _atomic("atomic_max", "maximum")
atomic_and = _atomic("atomic_and", "bitwise_and")
atomic_or = _atomic("atomic_or", "bitwise_or")
atomic_xor = _atomic("atomic_xor", "bitwise_xor")
atomic_exchange = _atomic("atomic_exchange", "exchange")
select = Intrinsic(scalars.select)


@Intrinsic
def workgroup_size(context: Context, axis: Any = 0) -> int:
    return context.workgroup_size[_axis(context, axis)]


@Intrinsic
def shared(context: Context, shape: Any, dtype: Any) -> DeviceArray:
    """An array that the workgroup shares. Its contents start undefined."""
    return allocate(context, "shared", shape, dtype)


@Intrinsic
def local(context: Context, shape: Any, dtype: Any) -> DeviceArray:
    """An array of this invocation's own. Its contents start undefined."""
    return allocate(context, "local", shape, dtype)


@Intrinsic
def barrier(context: Context) -> None:
    """Waits for the whole workgroup, whose earlier writes are then visible."""
    context.builder.do(parallel_ops.BARRIER)


@Intrinsic
def static_range(context: Context, *bounds: Any) -> range:
    """Like `range`, but unrolled, so that the loop's variable is known at compile time."""
    return range(*(compile_time_integer(context, bound, "a bound of static_range") for bound in bounds))


@Intrinsic
def bitcast(context: Context, value: Any, dtype: Any) -> Value:
    return context.builder(ops.BITCAST, _typed(context, value), to=as_dtype(dtype))


@Intrinsic
def subgroup_add(context: Context, value: Any) -> Value:
    return context.builder(parallel_ops.SUBGROUP_REDUCE, _typed(context, value), combine="add")


@Intrinsic
def subgroup_broadcast(context: Context, value: Any, lane: Any) -> Value:
    lane = compile_time_integer(context, lane, "the lane")
    return context.builder(parallel_ops.SUBGROUP_BROADCAST, _typed(context, value), lane=lane)


@Intrinsic
def quad_swap(context: Context, value: Any, mask: Any) -> Value:
    """The value of the lane whose number is this lane's, exclusive-or a mask of 0 to 3."""
    if compile_time_integer(context, mask, "the mask") == 0:
        return _typed(context, value)
    return context.builder(parallel_ops.QUAD_SWAP, _typed(context, value), mask=mask)
