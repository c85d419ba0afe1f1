"""Ops on tiles. They are gone before a kernel leaves the language.

A tile's value has the type of one element, so branches and loops carry it as they do a number. Every tile has two axes
here, and a shape of (n,) is (1, n). An operand that no tile op made is one number for all elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from spvkit.base import dtypes
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import Effect, OpDef
from spvkit.ir.report_ops import ASSERT
from spvkit.ir.types import Type

Shape: TypeAlias = tuple[int, int]


def _map_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    return [value.type for value in attributes["body"].yields]


_SHAPE = {"shape": tuple}
"""Of the result."""

ARANGE = OpDef("tile.arange", (), lambda *_: (dtypes.int32,), _SHAPE)
MAP = OpDef("tile.map", ("mask", "default", "*inputs"), _map_rule, _SHAPE | {"body": Region})
"""The body, on each element of the broadcast inputs where the mask holds. One that writes has no result."""
TRANSPOSE = OpDef("tile.transpose", ("tile",), lambda types, *_: types, _SHAPE)
REDUCE = OpDef("tile.reduce", ("tile",), lambda types, *_: types, _SHAPE | {"axis": int, "combine": OpDef})
"""The axis keeps a length of 1. All ops but `add` must be idempotent."""
ITEM = OpDef("tile.item", ("tile",), lambda types, *_: types)
"""The only element, as a number."""
DOT = OpDef("tile.dot", ("a", "b", "accumulator"), lambda types, *_: types[2:], _SHAPE | {"depth": int})

TILE_OPS = (ARANGE, MAP, TRANSPOSE, REDUCE, ITEM, DOT)


def reads(body: Region) -> bool:
    return any(op.definition.effect is Effect.READ for op in body.walk())


def writes(body: Region) -> bool:
    return any(op.definition.effect is Effect.WRITE and op.definition is not ASSERT for op in body.walk())
