"""Operations among the active lanes of a subgroup. None assumes a size, or that the subgroup is full."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from spvkit.base import dtypes
from spvkit.ir import parallel_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.opdef import REGISTRY
from spvkit.lang.composites import Vector, counted, map_leaves, typed
from spvkit.lang.objects import Context, Intrinsic, describe
from spvkit.lang.scalars import apply, as_index, cast, compile_time_integer, select, widened

COMBINERS = {"add": "add", "multiply": "multiply", "min": "minimum", "max": "maximum"}
COMBINERS |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
"""The scalar op for each name that a reduction or a scan takes."""
MAX_LANES = 128


def combiner_name(context: Context, op: Any) -> str:
    if type(op) is not str or op not in COMBINERS:
        found = repr(op) if type(op) is str else describe(op)
        raise context.error(f"op must be one of {', '.join(map(repr, COMBINERS))}, not {found}")
    return COMBINERS[op]


def operand(context: Context, combine: str, value: Any) -> Value:
    """The value in the type in which it is combined: truth values are counted by all but the logical ops."""
    result = (typed if combine.startswith("bitwise") else counted)(context, value, combine)
    if result.dtype.category not in ops.KINDS[REGISTRY[combine]]:
        raise context.error(f"{combine} does not take {result.dtype}")
    return result


def _combined(context: Context, value: Any, op: Any, build: Callable[..., Value], exclusive: bool = False) -> Any:
    combine = combiner_name(context, op)

    def on_scalar(leaf: Any) -> Value:
        leaf = operand(context, combine, leaf)
        dtype, wide = leaf.dtype, widened(context, leaf)
        result = build(wide, combine=combine)
        if combine in ("minimum", "maximum"):
            if exclusive and wide is not leaf:
                # The first lane gets the wide type's identity, which the narrow one cannot hold.
                result = apply(context, REGISTRY[combine], result, dtype.identity(combine))
            if dtype.is_float:
                # The instructions pass over NaN, which NumPy keeps.
                is_nan = cast(context, apply(context, REGISTRY["isnan"], wide), dtypes.uint32)
                result = select(context, build(is_nan, combine="bitwise_or"), float("nan"), result)
        return cast(context, result, dtype)

    return map_leaves(context, on_scalar, value)


@Intrinsic
def subgroup_reduce(context: Context, value: Any, op: Any = "add") -> Any:
    """The values of all the active lanes, combined."""
    return _combined(context, value, op, partial(context.builder, parallel_ops.SUBGROUP_REDUCE))


@Intrinsic
def subgroup_scan(context: Context, value: Any, op: Any = "add", *, exclusive: Any = False) -> Any:
    """The values of the active lanes up to this one, combined. An exclusive scan leaves this one out."""
    if type(exclusive) is not bool:
        raise context.error(f"exclusive must be True or False, not {describe(exclusive)}")
    scan = partial(context.builder, parallel_ops.SUBGROUP_SCAN, exclusive=exclusive)
    return _combined(context, value, op, scan, exclusive)


def _reduction(op: str) -> Intrinsic:
    doc = f'`subgroup_reduce(value, "{op}")`.'
    return Intrinsic(lambda context, value: subgroup_reduce.call(context, [value, op], {}), f"subgroup_{op}", doc)


def _vote(name: str, op: str) -> Intrinsic:
    def build(context: Context, condition: Any) -> Any:
        return subgroup_reduce.call(context, [cast(context, condition, dtypes.bool), op], {})

    return Intrinsic(build, name, f"Whether the condition holds in {'every' if op == 'and' else 'any'} active lane.")


subgroup_add, subgroup_min, subgroup_max = map(_reduction, ("add", "min", "max"))
subgroup_all, subgroup_any = _vote("subgroup_all", "and"), _vote("subgroup_any", "or")


@Intrinsic
def subgroup_ballot(context: Context, condition: Any) -> Vector:
    """Four uint32, in which bit n % 32 of word n // 32 tells that lane n is active and its condition holds."""
    words = context.builder(parallel_ops.SUBGROUP_BALLOT, cast(context, condition, dtypes.bool))
    return Vector(tuple(context.builder(ops.EXTRACT, words, lane=word) for word in range(MAX_LANES // 32)))


def _lane(context: Context) -> Value:
    return context.builder(parallel_ops.ID, kind="subgroup_lane", axis=0)


@Intrinsic
def subgroup_elect(context: Context) -> Value:
    """True in the lowest active lane only."""
    first = context.builder(parallel_ops.SUBGROUP_REDUCE, _lane(context), combine="minimum")
    return apply(context, ops.EQUAL, _lane(context), first)


@Intrinsic
def subgroup_shuffle(context: Context, value: Any, lane: Any) -> Any:
    """The value of that lane; this lane's own if there is no such active lane."""
    lane = as_index(context, lane, "the lane")
    word, position = cast(context, 0, dtypes.uint32), apply(context, ops.SHIFT_RIGHT, lane, 5)
    for number, active in enumerate(subgroup_ballot.call(context, [True], {}).parts):
        word = select(context, apply(context, ops.EQUAL, position, number), active, word)
    bit = apply(context, ops.SHIFT_RIGHT, word, apply(context, ops.AND, lane, 31))
    source = select(context, apply(context, ops.AND, bit, 1), lane, _lane(context))
    return _exchanged(context, value, lambda leaf: context.builder(parallel_ops.SUBGROUP_SHUFFLE, leaf, source))


@Intrinsic
def subgroup_broadcast(context: Context, value: Any, lane: Any) -> Any:
    """The value of a lane that is known at compile time, and must be active."""
    if compile_time_integer(context, lane, "the lane") not in range(MAX_LANES):
        raise context.error(f"the lane must be from 0 to {MAX_LANES - 1}, not {lane}")
    return _exchanged(context, value, partial(context.builder, parallel_ops.SUBGROUP_BROADCAST, lane=lane))


@Intrinsic
def quad_swap(context: Context, value: Any, mask: Any) -> Any:
    """The value of the lane whose number is this lane's, exclusive-or a mask of 0 to 3. That lane must be active."""
    if compile_time_integer(context, mask, "the mask") == 0:
        return _exchanged(context, value, lambda leaf: leaf)
    return _exchanged(context, value, partial(context.builder, parallel_ops.QUAD_SWAP, mask=mask))


def _exchanged(context: Context, value: Any, build: Callable[[Value], Value]) -> Any:
    return map_leaves(context, lambda leaf: build(typed(context, leaf)), value)
