"""Teams: the lanes of a software driver's subgroup, which pass values round more cheaply than they load them."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.target import Target
from spvkit.kernels.notation import Scalar

_UNIFORM_LOADS = (26,)
"""The oldest Mesa on which they were measured to be fast."""


def has_uniform_loads(target: Target) -> bool:
    """Whether a load from one address in all lanes is a scalar load."""
    return target.driver == "lavapipe" and target.driver_version >= _UNIFORM_LOADS


def team_for(target: Target) -> tuple[str, int]:
    """How values go round, and among how many lanes. A quad swap is one instruction on SwiftShader."""
    if target.driver == "swiftshader" and "quad" in target.subgroup_operations:
        return "quad", 4
    if target.driver == "lavapipe" and target.subgroup_size:
        return "broadcast", target.subgroup_size
    return "uniform", 1


@sl.func
def from_teammate(value: Scalar, teammate: int, sharing: str) -> Scalar:
    """By quad swaps, each lane meets its teammates in an order of its own."""
    if sharing == "quad":
        return sl.quad_swap(value, teammate)
    return sl.subgroup_broadcast(value, teammate) if sharing == "broadcast" else value
