"""Numbers the subgroups of a workgroup by counting them."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int32
from spvkit.kernels.notation import Scalar


@sl.func
def count_subgroups() -> tuple[Scalar, Scalar]:
    """This subgroup's number, and how many there are."""
    subgroups = sl.shared(1, int32)
    if sl.local_id(0) | sl.local_id(1) | sl.local_id(2) == 0:
        subgroups[0] = 0
    sl.barrier()
    number = sl.subgroup_max(sl.atomic_add(subgroups, 0, 1) if sl.subgroup_elect() else 0)
    sl.barrier()
    return number, subgroups[0]
