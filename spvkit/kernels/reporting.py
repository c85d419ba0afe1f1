"""Writes the records that `report_layout` describes. `width` and `height` are the workgroup's."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32
from spvkit.kernels import report_layout as layout
from spvkit.kernels.notation import Memory, Scalar

_CANARY_ITERATIONS = 3


@sl.func
def _invocation(width: Scalar, height: Scalar) -> Scalar:
    x, y, z = (uint32(sl.global_id(axis)) for axis in range(3))
    return (z * uint32(sl.num_groups(1)) * height + y) * uint32(sl.num_groups(0)) * width + x


@sl.func
def _claims(report: Memory, launch: Scalar) -> Scalar:
    owner = sl.atomic_compare_exchange(report, layout.OWNER, 0, launch)
    return (owner == 0) | (owner == launch)


@sl.func
def report_fault(failed: Scalar, report: Memory, launch: Scalar, number: Scalar, site: Scalar, *words: Scalar) -> None:
    rank = max(~number, 1)
    if failed and _claims(report, launch) and sl.atomic_max(report, layout.LOWEST, rank) < rank:
        slot = int32(sl.atomic_add(report, layout.FAULT_COUNT, 1) % layout.FAULT_SLOTS)
        for position, word in enumerate((site, *(sl.global_id(axis) for axis in range(3)), *words)):
            sl.atomic_exchange(report, layout.HEADER_WORDS + slot * layout.FAULT_WORDS + position, word)


@sl.func
def print_line(report: Memory, width: Scalar, height: Scalar, site: Scalar, *words: Scalar) -> None:
    start = sl.atomic_add(report, layout.PRINTED_WORDS, 2 + len(words))
    if start < layout.PRINT_WORDS:
        for position, word in enumerate((site, _invocation(width, height), *words)):
            report[layout.PRINTS + int32(start) + position] = word
    else:
        # Keeps the count from wrapping around.
        sl.atomic_min(report, layout.PRINTED_WORDS, layout.PRINT_WORDS)
        sl.atomic_add(report, layout.LOST_LINES, 1)


@sl.func
def note_cut_loops(report: Memory, launch: Scalar, site: Scalar) -> None:
    # The driver cannot know the count, and so cannot unroll the loop. All the ops here are legal as they stand.
    wanted, iterations = (launch & 1) + _CANARY_ITERATIONS, uint32(0)
    for _ in range(int32(wanted)):
        iterations += 1
    if iterations != wanted and _claims(report, launch):
        sl.atomic_max(report, layout.CUT_SITE, site + 1)
