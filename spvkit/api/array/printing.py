"""Arrays as text, by NumPy's print options. Only the elements that are shown are downloaded."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from spvkit.base.errors import CompileError
from spvkit.tensor.trace import Cell

if TYPE_CHECKING:
    from spvkit.api.array.array import Array

_DENSE_ENOUGH = 16
"""A download takes a view's gaps too. Up to this many elements for each one shown, that beats many small ones."""


def _shown(x: Array, edge: int) -> np.ndarray[Any, Any]:
    """An axis longer than two edges keeps its edges, and between them one element that NumPy prints as dots."""
    first, end = x.layout.span
    if end - first <= _DENSE_ENOUGH * x.size and max(x.shape, default=0) <= 2 * edge:
        return x.download()
    rows = range(len(x)) if len(x) <= 2 * edge else (*range(edge), 0, *range(-max(edge, 1), 0))
    return np.stack([_shown(x[row, ...], edge) for row in rows])


def _is_cut(x: Array) -> bool:
    return bool(x.size > np.get_printoptions()["threshold"])


def _elements(x: Array, **style: Any) -> str:
    if _is_cut(x):
        return np.array2string(_shown(x, np.get_printoptions()["edgeitems"]), threshold=0, **style)
    return np.array2string(_shown(x, max(x.shape, default=0)), **style)


def described(x: Array) -> str:
    if isinstance(x.storage, Cell):
        return f"Array(<traced>, shape={x.shape}, dtype={x.dtype})"
    shape = f", shape={x.shape}" if _is_cut(x) or (x.ndim > 1 and not x.size) else ""
    return f"Array({_elements(x, separator=', ', prefix='Array(')}{shape}, dtype={x.dtype})"


def printed(x: Array) -> str:
    if isinstance(x.storage, Cell):
        with suppress(CompileError):
            # A transformation without jit can give the elements.
            return str(np.asarray(x._constant()))
        return described(x)
    return _elements(x) if x.ndim else str(x.download()[()])
