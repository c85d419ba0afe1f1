"""Conditions on the elements of arrays. In a trace the device tests them, and a fault raises at the next wait."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.base.dtypes import int32, int64
from spvkit.base.errors import BadValueError, Error, IndexingError
from spvkit.base.location import UNKNOWN
from spvkit.ir.lengths import is_zero
from spvkit.ir.report_ops import literal
from spvkit.tensor.indexed_ops import CHECK
from spvkit.tensor.shapes import index_type
from spvkit.tensor.trace import active_trace


def in_range(values: Any, low: int, high: int, error: str, text: str) -> Array:
    """The integers, tested where they are used. The text of a fault takes the bad value, and then `high`."""
    array, trace = tracing.traced(values), tracing.current()
    if is_zero(array.size):
        return array
    dtype = array.dtype if array.dtype.bits >= 32 else int32
    dtype = int64 if dtype.bits < 64 and index_type(high) is int64 else dtype
    checked = tracing.apply(
        CHECK, tracing.tensor(array, dtype), low=max(low, dtype.least), high=high, error=error, text=text
    )
    if checked.op and not (trace.is_watched or trace.location):
        # This trace serves calls from any line, so the launch has to say which.
        checked.op.location = UNKNOWN
    return tracing.wrap(checked)


def in_bounds(index: Any, length: int, axis: int, prefix: str = "", least: int | None = None) -> Array:
    """Without a `least`, an index may count from the end."""
    return in_range(index, -length if least is None else least, length, "index", literal(prefix) + bounds_text(axis))


def bounds_text(axis: int) -> str:
    return f"index {{}} is out of bounds for axis {axis}, whose length is {{}}"


def report(finding: Array, error: str, before: str, after: str = "") -> None:
    """Unless the number is -1, it is a fault, and stands between the two texts."""
    in_range(finding, -1, 0, error, f"{literal(before)}{{}}{literal(after)}")


def require(condition: Any, problem: str, error: type[Error] = BadValueError) -> None:
    """That it holds everywhere. Outside a trace this waits for a condition that is on the device."""
    if active_trace() and isinstance(condition, Array):
        in_range(
            sk.astype(sk.all(condition), int32), 1, 2, "index" if error is IndexingError else "value", literal(problem)
        )
    elif not np.all(condition):
        raise error(problem)
