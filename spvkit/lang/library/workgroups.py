"""Reductions and scans over a workgroup, of any size and shape. They combine the invocations that make the call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from math import isqrt, prod
from typing import Any

from spvkit.base import dtypes
from spvkit.ir.core import Region, Value
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.parallel_ops import TOGETHER
from spvkit.lang import subgroups
from spvkit.lang.composites import leaves, map_leaves, structure, typed
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import barrier, local_index, num_subgroups, scratch, subgroup_id
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe
from spvkit.lang.python_builtins import call
from spvkit.lang.scalars import apply, assignable, cast, select, widened
from spvkit.lang.subgroups import subgroup_elect, subgroup_reduce


class _Slots(KernelObject):
    """Shared memory with a value like the model for each invocation."""

    def __init__(self, context: Context, model: Any) -> None:
        self._size, numbers = prod(context.workgroup_size), count()
        self._arrays = map_leaves(context, lambda x: scratch(context, (self._size,), x.dtype, next(numbers)), model)

    def length(self, context: Context) -> int:
        return self._size

    def item(self, context: Context, index: Any) -> Any:
        return map_leaves(context, lambda array: array.item(context, index), self._arrays)

    def set_item(self, context: Context, index: Any, value: Any) -> None:
        map_leaves(context, lambda array, leaf: array.set_item(context, index, leaf), self._arrays, value)


@Func
def _scan_chunks(slots: Any, value: Any, combine: Any) -> Any:
    """Leaves a scan of each chunk in the slots. Chunks of the square root's length need the fewest steps."""
    size, index = len(slots), local_index()
    chunk = isqrt(size - 1) + 1
    slots[index] = value
    barrier()
    if index * chunk < size:
        total = slots[index * chunk]
        for position in range(index * chunk + 1, min((index + 1) * chunk, size)):
            total = combine(total, slots[position])
            slots[position] = total
    barrier()
    return chunk


@Func
def _prefix(slots: Any, chunk: int, last: Any, combine: Any) -> Any:
    """The values up to position `last`, combined in their order."""
    total = slots[last]
    for earlier in range(last // chunk, 0, -1):
        total = combine(slots[earlier * chunk - 1], total)
    return total


@Func
def _reduce(slots: Any, value: Any, combine: Any) -> Any:
    total = _prefix(slots, _scan_chunks(slots, value, combine), len(slots) - 1, combine)
    barrier()
    return total


@Func
def _reduce_by_subgroups(slots: Any, value: Any, combine: Any, op: Any) -> Any:
    part = subgroup_reduce(value, op)
    if subgroup_elect():
        slots[subgroup_id()] = part
    barrier()
    total = slots[0]
    for other in range(1, num_subgroups()):
        total = combine(total, slots[other])
    barrier()
    return total


@Func
def _combine_present(combine: Any, a: Any, b: Any) -> Any:
    """Each is a value after whether there is one."""
    if a[0] and b[0]:
        return True, combine(a[1], b[1])
    return a if a[0] else b


@Func
def _scan(slots: Any, value: Any, combine: Any, first: Any) -> Any:
    chunk = _scan_chunks(slots, value, combine)
    if first is None:
        total = _prefix(slots, chunk, local_index(), combine)
    else:
        total = first if local_index() == 0 else _prefix(slots, chunk, local_index() - 1, combine)
    barrier()
    return total


def _typed(context: Context, value: Any, op: Any) -> Any:
    """The value in the types of the result."""
    if callable(op):
        return map_leaves(context, partial(typed, context), value)
    return map_leaves(context, partial(subgroups.operand, context, subgroups.combiner_name(context, op)), value)


def _narrowed(context: Context, total: Any, model: Any) -> Any:
    return map_leaves(context, lambda leaf, typical: cast(context, leaf, typical.dtype), total, model)


def _prepared(context: Context, value: Any, op: Any) -> tuple[_Slots, Any, Intrinsic]:
    """The slots, the value in the types in which it is combined, and the function that combines two."""
    combine: Callable[..., Any]
    if callable(op):

        def combine(context: Context, a: Any, b: Any) -> Any:
            return _conformed(context, call(context, op, [a, b], {}), value, "the result of op")
    else:
        name = subgroups.COMBINERS[op]
        value = map_leaves(context, partial(widened, context), value)

        def combine(context: Context, a: Any, b: Any) -> Any:
            return map_leaves(context, partial(apply, context, REGISTRY[name]), a, b)

    return _Slots(context, value), value, Intrinsic(combine)


def _among_callers(context: Context, run: Callable[[Any, Any], Any], value: Any, op: Any, identity: Any = None) -> Any:
    """`run(value, op)`. Those that would not make the call still share the work, and add nothing to the result."""
    if not context.diverges:
        return run(value, op)
    with context.builder.inside(Region([is_active := Value(dtypes.bool)])) as body:
        if not callable(op):
            identity = map_leaves(context, lambda x: x.dtype.identity(subgroups.COMBINERS[op]), value)
        if identity is None:
            _, result = run((is_active, value), partial(_combine_present, op))
        else:
            result = run(map_leaves(context, partial(select, context, is_active), value, identity), op)
        body.yields = leaves(result)
    results = iter(context.builder.create(TOGETHER, (), {}, [body]))
    return map_leaves(context, lambda _: next(results), result)


def _conformed(context: Context, value: Any, model: Any, what: str) -> Any:
    if structure(value) != structure(model) or len(leaves(value)) != len(leaves(model)):
        raise context.error(f"{what} must be {describe(model)}, like the value, not {describe(value)}")
    return map_leaves(context, lambda typical, leaf: assignable(context, leaf, typical.dtype, what), model, value)


@Intrinsic
def workgroup_reduce(context: Context, value: Any, op: Any = "add") -> Any:
    """The values of the whole workgroup, combined by a named op or an associative function."""
    return _among_callers(context, partial(_reduced, context), _typed(context, value, op), op)


def _reduced(context: Context, value: Any, op: Any) -> Any:
    prepared, target = _prepared(context, value, op), context.target
    # A software driver's subgroup operations are loops over the lanes, and slower than shared memory.
    if not callable(op) and target and target.kind != "software" and "arithmetic" in target.subgroup_operations:
        return _narrowed(context, _reduce_by_subgroups.call(context, [*prepared, op], {}), value)
    return _narrowed(context, _reduce.call(context, list(prepared), {}), value)


@Intrinsic
def workgroup_scan(
    context: Context, value: Any, op: Any = "add", *, exclusive: Any = False, identity: Any = None
) -> Any:
    """The values up to this invocation's in the order of `local_index`, combined. Exclusive leaves its own out."""
    if type(exclusive) is not bool:
        raise context.error(f"exclusive must be True or False, not {describe(exclusive)}")
    if (identity is not None) != (exclusive and callable(op)):
        raise context.error("identity= goes with an exclusive scan by a function, which needs it, and with no other")
    value = _typed(context, value, op)
    if identity is not None:
        identity = _conformed(context, identity, value, "identity")
    return _among_callers(context, partial(_scanned, context, exclusive, identity), value, op, identity)


def _scanned(context: Context, exclusive: bool, identity: Any, value: Any, op: Any) -> Any:
    slots, wide, combine = _prepared(context, value, op)
    if exclusive and identity is None:
        name = subgroups.COMBINERS[op]
        identity = map_leaves(context, lambda x: cast(context, x.dtype.identity(name), x.dtype.accumulator), value)
    return _narrowed(context, _scan.call(context, [slots, wide, combine, identity], {}), value)
