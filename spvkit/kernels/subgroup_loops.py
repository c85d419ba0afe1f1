"""Subgroup reductions and scans for the types that the instructions do not take."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.ir.opdef import REGISTRY
from spvkit.kernels.notation import Scalar
from spvkit.lang.python_builtins import scalar_function


@sl.func
def combine_lanes(value: Scalar, combine: str, exclusive: bool | None) -> Scalar:
    """Every lane visits every other in turn. `exclusive` is None for a reduction."""
    total, own = value.dtype(value.dtype.identity(combine)), sl.subgroup_lane()
    for lane in range(sl.subgroup_size()):
        # An inactive lane's shuffle gives one's own number back.
        other, source = sl.subgroup_shuffle((value, own), lane)
        if source == lane and (exclusive is None or lane < own + (not exclusive)):
            total = scalar_function(REGISTRY[combine])(total, other)
    return total
