"""Writes the records that `report_layout` describes. `width` and `height` are the workgroup's."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import int32, uint32
from spvkit.kernels import report_layout as layout
from spvkit.kernels.notation import Memory, Scalar

_CANARY_TURNS = 3


@sl.func
def _invocation(width: Scalar, height: Scalar) -> Scalar:
    x, y, z = (uint32(sl.global_id(axis)) for axis in range(3))
    return (z * uint32(sl.num_groups(1)) * height + y) * uint32(sl.num_groups(0)) * width + x


@sl.func
def _write(report: Memory, start: Scalar, words: tuple[Scalar, ...]) -> None:
    for position, word in enumerate(words):
        report[int32(start) + position] = word


@sl.func
def fault_unless(holds: Scalar, report: Memory, width: Scalar, height: Scalar, site: Scalar, *words: Scalar) -> None:
    if not holds:
        rank = max(~_invocation(width, height), 1)
        if sl.atomic_max(report, layout.LOWEST, rank) < rank:
            slot = sl.atomic_add(report, layout.FAULT_COUNT, 1) % layout.FAULT_SLOTS
            ids = [sl.global_id(axis) for axis in range(3)]
            _write(report, layout.HEADER_WORDS + slot * layout.FAULT_WORDS, (site, *ids, *words))


@sl.func
def print_line(report: Memory, width: Scalar, height: Scalar, site: Scalar, *words: Scalar) -> None:
    start = sl.atomic_add(report, layout.PRINTED_WORDS, 2 + len(words))
    if start < layout.PRINT_WORDS:
        _write(report, layout.PRINTS + start, (site, _invocation(width, height), *words))
    else:
        # Keeps the count from wrapping around.
        sl.atomic_min(report, layout.PRINTED_WORDS, layout.PRINT_WORDS)
        sl.atomic_add(report, layout.LOST_LINES, 1)


@sl.func
def note_cut_loops(report: Memory, site: Scalar) -> None:
    # The count comes from memory, so that the driver cannot unroll the loop. All the ops here are legal as they stand.
    wanted, turns = report[layout.ZERO] + _CANARY_TURNS, uint32(0)
    for _ in range(int32(wanted)):
        turns += 1
    if turns != wanted:
        sl.atomic_max(report, layout.CUT_SITE, site + 1)
