"""Ops that tell invocations apart, or make them work together."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.types import Type

GRID_IDS = ("global_id", "local_id", "group_id", "num_groups")
SUBGROUP_IDS = ("subgroup_size", "subgroup_lane")
SUBGROUP_COMBINERS = ("add",)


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


def _reduce_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(attributes["combine"] in SUBGROUP_COMBINERS, f"cannot combine by {attributes['combine']}")
    require(types[0] is not dtypes.bool, "does not take bool")
    return _exchange_rule(types, attributes, regions)


ID = OpDef("id", (), _id_rule, {"kind": str, "axis": int})
BARRIER = OpDef("barrier", (), lambda types, attributes, regions: (), effect=Effect.WRITE)
"""Waits for the whole workgroup, and orders its accesses to shared arrays and buffers."""
SUBGROUP_BROADCAST = OpDef("subgroup_broadcast", ("value",), _exchange_rule, {"lane": int}, effect=Effect.READ)
QUAD_SWAP = OpDef("quad_swap", ("value",), _swap_rule, {"mask": int}, effect=Effect.READ)
"""The value of the lane whose number is this lane's, exclusive-or the mask."""
SUBGROUP_REDUCE = OpDef("subgroup_reduce", ("value",), _reduce_rule, {"combine": str}, effect=Effect.READ)
