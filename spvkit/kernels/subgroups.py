"""What stands in for subgroup instructions: reductions and scans of the types that they do not take, and ids."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int32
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


@sl.func
def count_subgroups() -> tuple[Scalar, Scalar]:
    """This subgroup's number, and how many there are, by counting them."""
    subgroups = sl.shared(1, int32)
    if sl.local_id(0) | sl.local_id(1) | sl.local_id(2) == 0:
        subgroups[0] = 0
    sl.barrier()
    number = sl.subgroup_max(sl.atomic_add(subgroups, 0, 1) if sl.subgroup_elect() else 0)
    sl.barrier()
    return number, subgroups[0]
