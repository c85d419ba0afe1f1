"""`sk.QuantizedArray`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any, NoReturn

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.methods import OPERANDS
from spvkit.api.array.trees import Node
from spvkit.api.numpy.definition import fused
from spvkit.base.dtypes import DType, float32, int32
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.ir.types import Shape
from spvkit.quantization.decoding import VECTOR_TYPES, all_rows, decoded, times_rows
from spvkit.quantization.encoding import encoded
from spvkit.quantization.repacking import Words
from spvkit.runtime.device import Device
from spvkit.tensor.block_formats import FORMATS, GGUF_FORMATS, PANEL, Packing
from spvkit.tensor.shapes import checked_size

_MOST_THREADS = 4
"""More would only wait for the interpreter's lock."""


class QuantizedArray(Node):
    """Weights that stay packed on the device, in blocks along their last axis. They cannot be changed."""

    __slots__ = ("_packing", "_parts")
    __array_ufunc__ = None
    dtype: DType = float32
    """Of the weights, once they are unpacked."""

    def __init__(self, packing: Packing, parts: Sequence[Array]) -> None:
        if not isinstance(packing, Packing):
            raise ArgumentError("a QuantizedArray is made by sk.load_weights or QuantizedArray.quantize")
        self._packing, self._parts = packing, tuple(parts)

    def _to_tree(self) -> tuple[Packing, dict[str, Any]]:
        return self._packing, {f"words{at}": part for at, part in enumerate(self._parts)}

    @classmethod
    def _from_tree(cls, static: Packing, parts: dict[str, Any]) -> QuantizedArray:
        return cls(static, list(parts.values()))

    @staticmethod
    def quantize(x: Any, format: str) -> QuantizedArray:
        """Packs real floats on the device. `format` is the name of a GGUF type, such as "q4_0"."""
        if not isinstance(format, str) or format.lower() not in GGUF_FORMATS:
            raise BadValueError(f"unknown format {format!r}; choose from {', '.join(GGUF_FORMATS)}")
        packed: QuantizedArray = _quantize(x, format.lower())
        return packed

    def dequantize(self) -> Array:
        """The weights as float32."""
        return _dequantize(self)

    @property
    def format(self) -> str:
        return self._packing.format

    @property
    def shape(self) -> Shape:
        shape = self._packing.shape
        return (*shape[:-2], shape[-1], shape[-2]) if self._packing.is_transposed else shape

    @property
    def ndim(self) -> int:
        return len(self._packing.shape)

    @property
    def size(self) -> int:
        return prod(self._packing.shape)

    @property
    def nbytes(self) -> int:
        """Those that it takes on the device."""
        return sum(part.nbytes for part in self._parts)

    @property
    def device(self) -> Device | None:
        return self._parts[0].device

    @property
    def mT(self) -> QuantizedArray:
        if self.ndim < 2:
            raise ShapeError(f"mT needs at least two axes, but the shape is {self.shape}")
        own = self._packing
        return QuantizedArray(own._replace(is_transposed=not own.is_transposed), self._parts)

    @property
    def T(self) -> QuantizedArray:
        if self.ndim > 2:
            raise ShapeError(f"only the last two axes of a {self._packing} can change places; use .mT")
        return self.mT if self.ndim == 2 else self

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, other: Any) -> Array:
        return _matmul(self, other) if isinstance(other, (*OPERANDS, QuantizedArray)) else NotImplemented

    def __rmatmul__(self, other: Any) -> Array:
        return _matmul(other, self) if isinstance(other, OPERANDS) else NotImplemented

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise DTypeError("a QuantizedArray is for @, sk.nn.linear and sk.nn.embedding; call .dequantize() for the rest")

    def __repr__(self) -> str:
        return f"<{self._packing}>"

    def _each_part(self) -> Iterator[tuple[range, Array]]:
        for rows, part in zip(self._packing.part_rows(), map(tracing.traced, self._parts), strict=True):
            if (part.dtype, part.shape) != (int32, self._packing.words_shape(len(rows))):
                raise DTypeError(f"a {self._packing} has no axis to map or scan over; give it whole")
            yield rows, part


def upload(packing: Packing, repack: Callable[[range], Words], device: Device) -> QuantizedArray:
    """`repack` gives the words of some rows. It takes longer than a disk does, so several threads share the work."""
    parts = [Array.allocate(device, int32, checked_size(packing.words_shape(len(own)))) for own in packing.part_rows()]
    pieces = [
        (part.storage.allocation, prod(packing.words_shape(chunk.start - rows.start)) * int32.itemsize, chunk)
        for rows, part in zip(packing.part_rows(), parts, strict=True)
        for chunk in packing.chunks(rows)
    ]

    def send(piece: tuple[Any, int, range]) -> None:
        device.context.upload(*piece[:2], repack(piece[2]))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list((pool.map if pieces[1:] else map)(send, pieces))
    return QuantizedArray(packing, parts)


@fused("x")
def _quantize(x: Any, format: str) -> Any:
    x, block = tracing.traced(x), FORMATS[format].block
    if not x.dtype.is_float:
        raise DTypeError(f"quantize takes real floats, not {x.dtype}")
    if not x.ndim or x.shape[-1] % block:
        raise ShapeError(f"{format} needs a last axis that is a multiple of {block}, but the shape is {x.shape}")
    packing = Packing(format, x.shape)
    matrix = x.reshape(packing.rows, x.shape[-1])
    return QuantizedArray(packing, [encoded(matrix[own.start : own.stop], format) for own in packing.part_rows()])


@fused("w")
def _dequantize(w: QuantizedArray) -> Array:
    own = w._packing
    checked_size(own.shape)
    whole = _concat([all_rows(part, w.format)[: len(rows)] for rows, part in w._each_part()], 0).reshape(own.shape)
    return sk.copy(whole.mT if own.is_transposed else whole)


@fused("a", "b")
def _matmul(a: Any, b: Any) -> Array:
    """The result has the type of the operand that is not packed, if that is a float."""
    w, x = (b, a) if isinstance(b, QuantizedArray) else (a, b)
    x = x.dequantize() if isinstance(x, QuantizedArray) else tracing.traced(x)
    dtype = x.dtype if x.dtype.is_float else float32
    if w.ndim != 2 or not x.ndim:
        y = x @ w.dequantize() if w is b else w.dequantize() @ x
    elif x.shape[-1 if w is b or x.ndim == 1 else -2] != w.shape[w is a]:
        raise ShapeError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}: the inner lengths differ")
    elif w is b or x.ndim == 1:
        y = product(x, w if w is b else w.T)
    else:
        y = product(x.mT, w.T).mT
    return y if y.dtype.is_complex else sk.astype(y, dtype)


def product(x: Array, w: QuantizedArray) -> Array:
    """`x @ w` in a trace, for a matrix that fits x. It is summed in float32, or in x's type if that holds more."""
    format, vectors = w.format, x.reshape(prod(x.shape[:-1]), x.shape[-1])
    checked_size((vectors.shape[0], w.shape[1] + -w.shape[1] % PANEL))
    if is_narrow := not x.dtype.is_complex and not (x.dtype.is_float and x.dtype.bits > 32):
        keeps_type = x.dtype in VECTOR_TYPES and w._packing.is_transposed
        vectors = vectors.astype(x.dtype if keeps_type else float32, copy=False)
    if w._packing.is_transposed:
        pieces = [
            (times_rows(vectors, part, format=format) if is_narrow else vectors @ all_rows(part, format).T)[
                :, : len(own)
            ]
            for own, part in w._each_part()
        ]
        y = _concat(pieces, 1)
    else:
        terms = [vectors[:, own.start : own.stop] @ all_rows(part, format)[: len(own)] for own, part in w._each_part()]
        y = sum(terms[1:], terms[0])
    return y.reshape(*x.shape[:-1], w.shape[1])


def take_rows(w: QuantizedArray, indices: Array) -> Array:
    """`w[indices]` in a trace, for a matrix. Only those rows are unpacked."""
    if w._packing.is_transposed:
        return w.dequantize()[indices]
    # Indexing the rows' numbers checks the indices, and counts negative ones from the end.
    numbers, blocks = sk.arange(len(w), dtype=int32)[indices.reshape(-1)], None
    for rows, part in w._each_part():
        panel, row = divmod(sk.clip(numbers - rows.start, 0, len(rows) - 1), PANEL)
        own = sk.moveaxis(part, -1, 1)[panel, row]
        blocks = own if blocks is None else sk.where((numbers >= rows.start)[:, None, None], own, blocks)
    assert blocks is not None
    return decoded(blocks, w.format).reshape(*indices.shape, w.shape[1])


def _concat(pieces: list[Array], axis: int) -> Array:
    return sk.concat(pieces, axis=axis) if pieces[1:] else pieces[0]
