"""What the tiled matmul schedules share: transposing the product, and writing at its edges."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar


@sl.func
def flipped(load_a: Function, load_b: Function, finish: Function, store: Function) -> Any:
    """The hooks of the transposed product."""
    return (
        lambda batch, row, depth: load_b(batch, depth, row),
        lambda batch, depth, column: load_a(batch, column, depth),
        lambda batch, row, column, total: finish(batch, column, row, total),
        lambda batch, row, column, value: store(batch, column, row, value),
    )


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
