"""Ops that change a scalar's type, or take it apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.ir import folds
from spvkit.ir.core import Attributes, Region
from spvkit.ir.opdef import IllFormed, OpDef, require
from spvkit.ir.types import Type


def cast_array(a: Any, to: DType) -> Any:
    """NumPy's cast, for every pair of types."""
    source = as_dtype(a.dtype)
    # ml_dtypes lacks casts between some of its own types. Its cast of a float to an integer has its own overflow.
    if not source.in_numpy and source is not to and not (source.is_float and to.is_integer and to.in_numpy):
        a = a.astype(source.accumulator.dtype)
    if source.is_complex and not to.is_complex and not to.is_bool:
        a = a.real
    if to.format and to.format.padding:
        a = a.astype(np.float64)
        step = 2.0 ** (np.maximum(np.frexp(a)[1] - 1, 1 - to.format.bias) - to.format.mantissa_bits)
        a = np.round(a / step) * step
    return a.astype(to.dtype)


def _saturate(a: Any, to: DType) -> Any:
    source = as_dtype(a.dtype)
    wide = a.astype(source.accumulator.dtype)
    if to.format:
        greatest = to.format.greatest_finite
        return cast_array(np.clip(wide.astype(np.float64), max(to.least, -greatest), greatest), to)
    if source.is_float:
        wide = np.nan_to_num(wide.astype(np.float64))
    low, high = (np.array(end).astype(to.dtype) for end in (to.least, to.greatest))
    return np.where(wide <= to.least, low, np.where(wide >= to.greatest, high, cast_array(wide, to)))


def _word(a: Any, index: int) -> Any:
    a, bits = np.ascontiguousarray(np.asarray(a)[..., None]), as_dtype(a.dtype).bits
    return a.view(f"u{min(a.itemsize, 4)}")[..., index].astype(np.uint32) & (1 << min(bits, 32)) - 1


def _from_words(*words: Any, to: DType) -> Any:
    stacked = np.stack(np.broadcast_arrays(*words), -1) & (1 << min(to.bits, 32)) - 1
    return stacked.astype(f"u{min(to.itemsize, 4)}").view(to.dtype)[..., 0]


def _cast_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], DType), "needs a scalar")
    source, to = types[0].element, attributes["to"]
    is_packed = "packed" in (source.category, to.category)
    require(source is to or not is_packed, f"cannot make {source} a {to}: one is a pair")
    return (to,)


def _saturate_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(not types[0].element.is_complex and not attributes["to"].is_complex, "does not take complex types")
    require(not attributes["to"].is_bool, "does not give bool")
    return _cast_rule(types, attributes, regions)


def _bitcast_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    source, to = types[0], attributes["to"]
    if not isinstance(source, DType) or source.bits != to.bits or source.is_bool or to.is_bool:
        raise IllFormed(f"needs two number types of one size, not {source} and {to}")
    return (to,)


def _word_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(isinstance(types[0], DType) and 0 <= attributes["index"] < types[0].words, "needs a word of a scalar")
    return (dtypes.uint32,)


def _from_words_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    to = attributes["to"]
    require(list(types) == [dtypes.uint32] * to.words, f"needs {to.words} uint32 for a {to}")
    return (to,)


_TO = {"to": DType}

CAST = OpDef("cast", ("a",), _cast_rule, _TO, numpy=cast_array, fold=folds.convert)
SATURATE = OpDef("saturating_cast", ("a",), _saturate_rule, _TO, numpy=_saturate)
"""A value past the range gives the nearest finite one. NaN gives 0 in an integer."""
NATIVE_CAST = OpDef("native.cast", ("a",), _cast_rule, _TO, numpy=cast_array, fold=folds.convert)
"""Between types that the target has. It may flush subnormals, and is undefined past an integer's range."""
BITCAST = OpDef("bitcast", ("a",), _bitcast_rule, _TO, numpy=lambda a, to: a.view(to.dtype), fold=folds.bitcast)
WORD = OpDef("native.word", ("a",), _word_rule, {"index": int}, numpy=_word, fold=folds.word)
"""32 of a value's bits, counted from the low end, with zeros above a narrow value."""
FROM_WORDS = OpDef("native.from_words", ("*words",), _from_words_rule, _TO, numpy=_from_words, fold=folds.from_words)
"""Bits above a narrow value are dropped."""
