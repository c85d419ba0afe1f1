"""Subgroup clusters: lanes of a software driver that exchange values more cheaply than they load them."""

from __future__ import annotations

from typing import Literal, NamedTuple

from spvkit import lang as sl
from spvkit.kernels.notation import Scalar


class Cluster(NamedTuple):
    exchange: Literal["none", "quad", "broadcast"] = "none"
    size: int = 1


@sl.func
def from_lane(value: Scalar, lane: int, cluster: Cluster) -> Scalar:
    """With quad swaps, `lane` is XORed with the caller's own, so each meets the others in an order of its own."""
    if cluster.exchange == "quad":
        return sl.quad_swap(value, lane)
    return sl.subgroup_broadcast(value, lane) if cluster.exchange == "broadcast" else value
