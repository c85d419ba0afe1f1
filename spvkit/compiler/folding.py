"""A builder that folds constants and identities, shares equal ops and loads, and lifts invariant ops out of loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.conversion_ops import BITCAST, FROM_WORDS
from spvkit.ir.core import Attributes, Constant, Region, Value, constant
from spvkit.ir.memory_ops import LOAD
from spvkit.ir.opdef import Effect, OpDef
from spvkit.ir.parallel_ops import ID
from spvkit.ir.report_ops import ASSERT
from spvkit.ir.types import TensorType


@dataclass
class _Scope:
    region: Region
    is_loop: bool
    keys: list[Any] = field(default_factory=list)
    """Of the entries that this scope added to the table of known values."""


class FoldingBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._scopes: list[_Scope] = []
        self._depths: dict[Value, int] = {}
        # Maps an op's key to its result, and a condition to the constant that it must be here.
        self._known: dict[Any, Value] = {}
        # Two buffers may be one array, so any write empties this. So does a region's edge, since a loop may write.
        self._loaded: dict[tuple[Value, ...], Sequence[Value]] = {}

    @contextmanager
    def inside(self, region: Region, is_loop: bool = False) -> Iterator[Region]:
        self._depths.update(dict.fromkeys(region.arguments, len(self._scopes)))
        self._scopes.append(_Scope(region, is_loop))
        self._loaded.clear()
        with super().inside(region):
            yield region
        self._loaded.clear()
        for key in self._scopes.pop().keys:
            del self._known[key]

    def depth(self, value: Value) -> int:
        """How many regions enclose the one that defines it."""
        return self._depths.get(value, 0)

    def is_visible(self, value: Value) -> bool:
        """For a value of a region that was just finished: whether it was defined outside that region."""
        return self.depth(value) < len(self._scopes)

    def refined(self, value: Value) -> Value:
        return self._known.get(value, value)

    def assume(self, condition: Value, truth: bool) -> None:
        """Notes what a condition is for the rest of the current region."""
        facts = [(condition, truth)]
        while facts:
            condition, truth = facts.pop()
            if isinstance(condition, Constant) or condition in self._known:
                continue
            self._remember(condition, constant(truth, dtypes.bool), len(self._scopes) - 1)
            if op := condition.op:
                if op.definition is ops.INVERT:
                    facts.append((op.operands[0], not truth))
                elif op.definition is (ops.AND if truth else ops.OR):
                    facts += [(operand, truth) for operand in op.operands]

    def create(
        self, definition: OpDef, operands: Sequence[Value], attributes: Attributes, regions: Sequence[Region] = ()
    ) -> Sequence[Value]:
        if definition is LOAD and (loaded := self._loaded.get(tuple(operands))):
            return loaded
        if definition.effect not in (Effect.NONE, Effect.PARTIAL, Effect.CHECK):
            results = super().create(definition, operands, attributes, regions)
            self._depths.update(dict.fromkeys(results, len(self._scopes) - 1))
            if definition is LOAD:
                self._loaded[tuple(operands)] = results
            elif definition.effect is Effect.WRITE and definition is not ASSERT:
                self._loaded.clear()
            return results
        folded = self._evaluate(definition, operands, attributes) or self.simplified(definition, operands, attributes)
        return [self.refined(folded or self.shared(definition, operands, attributes))]

    def simplified(self, definition: OpDef, operands: Sequence[Value], attributes: Attributes) -> Value | None:
        return definition.fold and definition.fold(self, operands, attributes)

    def shared(self, definition: OpDef, operands: Sequence[Value], attributes: Attributes) -> Value:
        """The pure op as given: an equal one if there is one, else a new one outside as many loops as can be."""
        key = (definition, *operands, *sorted(attributes.items()))
        if key not in self._known:
            op = self.make(definition, operands, attributes)
            # A tensor that left its loop would have to be stored, however large it is.
            stays = isinstance(op.results[0].type, TensorType)
            depth = len(self._scopes) - 1 if stays else self._placement(definition, operands)
            self._scopes[depth].region.ops.append(op)
            self._depths[op.results[0]] = depth
            self._remember(key, op.results[0], depth)
        return self._known[key]

    def _remember(self, key: Any, value: Value, depth: int) -> None:
        self._known[key] = value
        self._scopes[depth].keys.append(key)

    def _placement(self, definition: OpDef, operands: Sequence[Value]) -> int:
        if definition is ID:
            return 0
        innermost = len(self._scopes) - 1
        if innermost and is_total(definition, operands):
            for depth in range(max(map(self.depth, operands), default=0), innermost):
                if self._scopes[depth + 1].is_loop:
                    return depth
        return innermost

    def _evaluate(self, definition: OpDef, operands: Sequence[Value], attributes: Attributes) -> Value | None:
        if not operands or not isinstance(operands[0], Constant) or definition.numpy is None:
            return None
        constants = [value for value in operands if isinstance(value, Constant)]
        if len(constants) < len(operands):
            return None
        dtype = self.make(definition, operands, attributes).results[0].type
        if not isinstance(dtype, DType) or not all(map(_folds_exactly, (dtype, *(c.dtype for c in constants)))):
            return None
        with np.errstate(all="ignore"):
            result = definition.numpy(*(np.array(c.number, c.dtype.dtype) for c in constants), **attributes)
        # A NaN's bits would not survive the way through a Python float.
        return None if definition in (BITCAST, FROM_WORDS) and result != result else constant(result.item(), dtype)


def is_total(definition: OpDef, operands: Sequence[Value]) -> bool:
    """Whether the op may run where the program would not have run it."""
    if definition.effect is Effect.PARTIAL:
        return isinstance(operands[-1], Constant) and operands[-1].number != 0
    return definition.effect is Effect.NONE


def _folds_exactly(dtype: DType) -> bool:
    """The other types fold once they are words."""
    return dtype.in_numpy and not dtype.is_complex
