"""How the tiled matmul schedules write at the edges of the matrices."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar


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
