"""The tensor primitives whose elements come from, or go to, places that depend on data or on their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spvkit.base import dtypes
from spvkit.ir.core import Attributes, Region
from spvkit.ir.lengths import nonempty
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.report_ops import ERRORS
from spvkit.ir.types import Type, tensor_type
from spvkit.tensor.primitives import COMBINERS, REDUCE, as_tensor
from spvkit.tensor.shapes import index_type

ATOMIC_COMBINERS = ("add", "minimum", "maximum")
ATOMIC_TYPES = (dtypes.int32, dtypes.uint32, dtypes.float32)


def _gather_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    source, *indices = map(as_tensor, types)
    require(indices and len(indices) == len(source.shape), "needs an index for each axis")
    kinds = {tensor_type(dtype, indices[0].shape) for dtype in (dtypes.int32, dtypes.int64)}
    require(kinds.issuperset(indices), "needs int32 or int64 indices of one shape")
    with nonempty(indices[0].shape):
        require(source.size or not indices[0].size, "has no element to take")
    return (tensor_type(source.element, indices[0].shape),)


def _scatter_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    base, values, addresses = map(as_tensor, types)
    require(values.element is base.element, "needs values of the base's type")
    kind = index_type(base.size)
    require(addresses is tensor_type(kind, values.shape), f"needs an {kind} address for each value")
    combine = attributes["combine"]
    require(not combine or (combine in ATOMIC_COMBINERS and base.element in ATOMIC_TYPES), f"cannot do {combine}")
    return (base,)


def _scan_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    chunks = list(REDUCE.rule(types[:1], attributes, regions))
    require(list(types[1:]) == chunks * bool(attributes["chunk"]), "needs a start for each chunk")
    return types[:1]


def _sort_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    keys = as_tensor(types[0])
    require(keys.shape and keys.element.category == "uint" and keys.element.bits >= 8, "needs an axis of unsigned keys")
    return (tensor_type(dtypes.int32, keys.shape),)


def _check_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    dtype, low, high = as_tensor(types[0]).element, attributes["low"], attributes["high"]
    require(dtype.is_integer and dtype.least <= low <= high <= dtype.greatest, "needs integers that hold its range")
    require(attributes["error"] in ERRORS, f"has no error {attributes['error']}")
    return types


def _check(values: Any, low: int, high: int, error: str, text: str) -> Any:
    if (bad := values[(values < low) | (values >= high)]).size:
        raise ERRORS[error](text.format(bad[0], high))
    return values


def _gather(source: Any, *indices: Any) -> Any:
    return source[tuple(np.clip(index, 0, length - 1) for index, length in zip(indices, source.shape, strict=True))]


def _scatter(base: Any, values: Any, addresses: Any, combine: str) -> Any:
    result, inside = np.array(base, order="C"), (addresses >= 0) & (addresses < base.size)
    ufunc: Any = combine and COMBINERS[combine].numpy
    (ufunc.at if ufunc else np.put)(result.reshape(-1), addresses[inside], values[inside])
    return result


def _scan(source: Any, *starts: Any, combine: str, chunk: int) -> Any:
    ufunc: Any = COMBINERS[combine].numpy
    if not chunk:
        return ufunc.accumulate(source, -1, source.dtype)
    parts = np.split(source, range(chunk, source.shape[-1], chunk), -1)
    return np.concat(
        [ufunc(starts[0][..., at, None], ufunc.accumulate(part, -1, source.dtype)) for at, part in enumerate(parts)], -1
    )


GATHER = OpDef("tensor.gather", ("source", "*indices"), _gather_rule, numpy=_gather)
"""The source at one index for each of its axes. Each is clamped into range, so a gather never leaves its buffer."""
SCATTER = OpDef("tensor.scatter", ("base", "values", "addresses"), _scatter_rule, {"combine": str}, numpy=_scatter)
"""A copy of the base with each value combined into the element of that number, or dropped if there is none.

With no `combine` the value is stored, and those that share an address must be equal.
"""
_CHECK = {"low": int, "high": int, "error": str, "text": str}
CHECK = OpDef("tensor.check", ("values",), _check_rule, _CHECK, effect=Effect.CHECK, numpy=_check)
"""The values as they are. One outside low <= value < high is a fault, whose text takes the value and then `high`."""

SCAN = OpDef("tensor.scan", ("source", "*starts"), _scan_rule, {"combine": str, "chunk": int}, numpy=_scan)
"""Running totals along the last axis. With a chunk other than 0, each run of that many has a start of its own."""
SORT = OpDef("tensor.sort", ("keys",), _sort_rule, numpy=lambda keys: np.argsort(keys, kind="stable").astype(np.int32))
"""The positions along the last axis that put the keys in order, equal ones as they stand."""
