"""Ops that tell invocations apart, or make them work together.

A subgroup op works on the active lanes: those of the subgroup that run this very op together.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import REGISTRY, Effect, OpDef, require
from spvkit.ir.types import Type, vector_type

GRID_IDS = ("global_id", "local_id", "group_id", "num_groups")
SUBGROUP_IDS = ("subgroup_size", "subgroup_lane", "subgroup_id", "num_subgroups")
SUBGROUP_COMBINERS = {
    **{name: REGISTRY[name] for name in ("add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: REGISTRY[f"native.{name}"] for name in ("minimum", "maximum")},
}
"""The scalar op that each means. Minimum and maximum pass over NaN, and are undefined if there is nothing else."""


def _id_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    kind = attributes["kind"]
    require(kind in GRID_IDS + SUBGROUP_IDS, f"has no kind {kind}")
    require(0 <= attributes["axis"] < (3 if kind in GRID_IDS else 1), f"has no axis {attributes['axis']}")
    return (dtypes.int32,)


def _exchange_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], DType), "needs a scalar")
    return (types[0],)


def _swap_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(1 <= attributes["mask"] <= 3, "needs a mask of 1 to 3")
    return _exchange_rule(types, attributes, regions)


def _shuffle_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[1] is dtypes.int32, "needs an int32 lane")
    return _exchange_rule(types, attributes, regions)


def _reduce_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    combine = attributes["combine"]
    require(combine in SUBGROUP_COMBINERS, f"cannot combine by {combine}")
    require(types[0].element.category in scalar_ops.KINDS[SUBGROUP_COMBINERS[combine]], f"does not take {types[0]}")
    return _exchange_rule(types, attributes, regions)


def _ballot_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[0] is dtypes.bool, "needs a bool")
    return (vector_type(dtypes.uint32, 4),)


def _together_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return [value.type for value in regions[0].yields]


ID = OpDef("id", (), _id_rule, {"kind": str, "axis": int})
BARRIER = OpDef("barrier", (), lambda types, attributes, regions: (), effect=Effect.WRITE)
"""Waits for the whole workgroup, and orders its accesses to shared arrays and buffers."""
TOGETHER = OpDef("together", (), _together_rule, regions=("body",), effect=Effect.NESTED)
"""The whole workgroup runs the body, which takes whether this invocation reached the op. See `lang.divergence`."""

SUBGROUP_BROADCAST = OpDef("subgroup_broadcast", ("value",), _exchange_rule, {"lane": int}, effect=Effect.READ)
SUBGROUP_SHUFFLE = OpDef("subgroup_shuffle", ("value", "lane"), _shuffle_rule, effect=Effect.READ)
QUAD_SWAP = OpDef("quad_swap", ("value",), _swap_rule, {"mask": int}, effect=Effect.READ)
"""The value of the lane whose number is this lane's, exclusive-or the mask. All three need that lane to be active."""
SUBGROUP_REDUCE = OpDef("subgroup_reduce", ("value",), _reduce_rule, {"combine": str}, effect=Effect.READ)
SUBGROUP_SCAN = OpDef(
    "subgroup_scan", ("value",), _reduce_rule, {"combine": str, "exclusive": bool}, effect=Effect.READ
)
"""Combines the active lanes up to this one. An exclusive scan leaves this one out, and starts from the identity."""
SUBGROUP_BALLOT = OpDef("subgroup_ballot", ("condition",), _ballot_rule, effect=Effect.READ)
"""Bit n % 32 of word n // 32 is set if lane n is active and its condition holds."""
