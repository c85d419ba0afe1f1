"""How the tiled matmul schedules read and write at the edges of the matrices."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar


@sl.func
def clamped_pack(pack: Scalar, length: Scalar, is_whole: bool) -> list[Scalar]:
    """The indices of a pack of WIDE neighbours, moved back into range. `is_whole`: the length is whole packs."""
    if is_whole:
        return [min(pack, length // WIDE - 1) * WIDE + part for part in range(WIDE)]
    return [min(pack * WIDE + part, length - 1) for part in range(WIDE)]


@sl.func
def store_totals(place: Any, totals: Any, n: Scalar, is_whole: bool, finish: Function, store: Function) -> None:
    """Finishes and stores one pack of a row, leaving out columns past the edge."""
    batch, row, pack = place
    columns = [pack * WIDE + part for part in range(WIDE)]
    if not is_whole:
        for column, total in zip(columns, totals, strict=True):
            if column < n:
                store(batch, row, column, finish(batch, row, column, total))
    elif pack < n // WIDE:
        values = [finish(batch, row, column, total) for column, total in zip(columns, totals, strict=True)]
        for column, value in zip(columns, values, strict=True):
            store(batch, row, column, value)
