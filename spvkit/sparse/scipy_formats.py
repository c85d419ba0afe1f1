"""To and from SciPy, which is imported on first use."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.base.errors import ArgumentError, Error, ShapeError
from spvkit.sparse import packing
from spvkit.sparse.conversion import converted
from spvkit.sparse.stored import Stored
from spvkit.tensor.formats import DENSE, Format, as_format

_COMPRESSED = ("csr", "csc", "bsr")


def _scipy() -> Any:
    try:
        import scipy.sparse
    except ImportError:
        raise Error("this needs SciPy; install it with `pip install scipy`") from None
    return scipy.sparse


def refuse_scipy(operand: Any) -> None:
    """It would be uploaded again by every operation. Nobody holds one unless SciPy has been imported."""
    if (scipy := sys.modules.get("scipy.sparse")) and scipy.issparse(operand):
        raise ArgumentError(f"this operand is SciPy's {type(operand).__name__}; upload it with sk.sparse.from_scipy")


def from_scipy(matrix: Any, format: Any, blocks: Any, device: Any) -> Stored:
    """Uploads the arrays as they are. Sorting, summing duplicates and converting happen on the device."""
    if not _scipy().issparse(matrix):
        raise ArgumentError(f"from_scipy takes a SciPy sparse array or matrix, not {type(matrix).__name__}")
    is_matrix = matrix.ndim == 2
    if format is None:
        format = "coo" if not is_matrix else matrix.format if matrix.format in (*_COMPRESSED, "coo") else "csr"
    if blocks is None and isinstance(format, str) and format == matrix.format == "bsr":
        blocks = matrix.blocksize
    wanted = as_format(format, matrix.shape, blocks)
    if is_matrix and matrix.format in _COMPRESSED:
        own, levels = matrix.format, [matrix.indptr, matrix.indices]
    else:
        matrix = matrix.tocoo()
        own, levels = "coo", [np.array([0, matrix.nnz], np.int32), *matrix.coords]
    return converted(packing.pack(matrix.data, levels, matrix.shape, own, device), wanted)


def _nearest(format: Format) -> str:
    """Of SciPy's formats. Only a tensor that has a position for each row or column is given one."""
    if format.rank != 2 or format.levels[0] != DENSE:
        return "coo"
    return "bsr" if "bsr" in (format, format.permuted((1, 0))) else "csc" if format.order[0] else "csr"


def to_scipy(tensor: Stored, as_matrix: bool) -> Any:
    scipy, shape, name = _scipy(), tensor.description.shape, _nearest(tensor.description.format)
    if as_matrix and len(shape) != 2:
        raise ShapeError(f"a SciPy matrix has two axes, but the tensor has the shape {shape}")
    if (format := tensor.description.format) != name:
        tensor = converted(tensor, as_format(name, shape, format.blocks if name == "bsr" else None))
    values, arrays, count, counts = packing.unpack(tensor, None, None)
    dtype = values.dtype
    # SciPy lacks the narrow floats and integers of less than a byte; a wider type holds them exactly.
    is_known = dtype.in_numpy and dtype is not sk.float16
    data = np.asarray(values[:count] if is_known else sk.astype(values[:count], dtype.accumulator))
    positions, *coordinates = (np.asarray(array[:length]) for array, length in zip(arrays, counts, strict=True))
    if name == "bsr":
        data = data.reshape(-1, *tensor.description.format.blocks)
    parts = (data, tuple(coordinates)) if name == "coo" else (data, *coordinates, positions)
    return getattr(scipy, f"{name}_{'matrix' if as_matrix else 'array'}")(parts, shape=shape)
