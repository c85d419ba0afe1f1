"""Shares repeated loads, so that overlapping windows and the passes over a row read each element once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spvkit.compiler.folding import FoldingBuilder
from spvkit.ir.core import Attributes, Region, Value
from spvkit.ir.memory_ops import LOAD
from spvkit.ir.opdef import Effect, OpDef
from spvkit.ir.report_ops import ASSERT


class LoadSharingBuilder(FoldingBuilder):
    def __init__(self) -> None:
        super().__init__()
        # Two buffers may be one array, so any write empties this. So does a region's edge, since a loop may write.
        self._loaded: dict[tuple[Value, ...], Sequence[Value]] = {}

    @contextmanager
    def inside(self, region: Region, is_loop: bool = False) -> Iterator[Region]:
        self._loaded.clear()
        with super().inside(region, is_loop):
            yield region
        self._loaded.clear()

    def create(
        self, definition: OpDef, operands: Sequence[Value], attributes: Attributes, regions: Sequence[Region] = ()
    ) -> Sequence[Value]:
        if definition is not LOAD:
            if definition.effect is Effect.WRITE and definition is not ASSERT:
                self._loaded.clear()
            return super().create(definition, operands, attributes, regions)
        if (key := tuple(operands)) not in self._loaded:
            self._loaded[key] = super().create(definition, operands, attributes)
        return self._loaded[key]
