"""Arrays of structs. Their memory is words, and a field may start at any byte, as in NumPy's packed dtypes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from typing import Any, Self

from spvkit.base.dtypes import DType
from spvkit.ir import conversion_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Value
from spvkit.ir.memory_ops import MEMBER
from spvkit.ir.types import MemoryType
from spvkit.lang.arrays import DeviceArray, row_major_strides
from spvkit.lang.composites import Struct, field_position, leaves, like
from spvkit.lang.element_types import WORD, Record, model, split
from spvkit.lang.objects import Bounds, Context, KernelObject
from spvkit.lang.scalars import apply, as_index, assignable


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordArray(DeviceArray):
    """A window on structs or on one of their fields. The offset and the strides count bytes."""

    type: DType | Record
    aligned: bool
    """Whether each of its elements starts a word."""
    extents: tuple[Any, ...]
    itemsize: int
    """These two are of the whole array of structs."""
    start: int = 0
    """The field's byte in its struct, with every index into a subarray at 0."""
    steps: tuple[int, ...] = ()
    """The strides of the subarrays on the way to it."""

    @property
    def base_type(self) -> Any:
        return self.type

    def indexed(self, context: Context, index: Any, counts_from_end: bool = True) -> Self:
        if not isinstance(index, str) or not isinstance(self.type, Record):
            return super().indexed(context, index, counts_from_end)
        field = self.type.fields[field_position(context, self.type.names, index)]
        element, shape = split(field.type)
        steps = field.strides or row_major_strides(context, shape, field.size // prod(shape))
        return replace(
            self,
            shape=self.shape + shape,
            strides=self.strides + steps,
            offset=apply(context, ops.ADD, self.offset, field.offset),
            element_rank=self.element_rank + len(shape),
            type=element,
            aligned=self.aligned and field.offset % WORD == 0 and (not shape or steps[-1] % WORD == 0),
            start=self.start + field.offset,
            steps=self.steps + steps,
        )

    def member(self, context: Context, name: str) -> DeviceArray | None:
        is_own = self.rank and name in ("shape", "ndim", "size", "dtype")
        if isinstance(self.type, Record) and not is_own:
            return self.indexed(context, name)
        return super().member(context, name)

    def load(self, context: Context) -> Any:
        if isinstance(self.type, Record):
            return Struct(tuple(self.item(context, name) for name in self.type.names), self.type.names, origin="copy")
        words = [
            self.word(context, at).load(context) if self._fills_words else self._on_bytes(context, at, "load_bytes")
            for at in range(0, self.type.itemsize, WORD)
        ]
        return context.builder(conversion_ops.FROM_WORDS, *words, to=self.type)

    def store(self, context: Context, value: Any) -> None:
        if isinstance(self.type, Record):
            value = value.read(context) if isinstance(value, DeviceArray) else value
            struct = like(context, value, model(self.type), f"an element of {self.description}")
            self._store_struct(context, leaves(struct))
            return
        typed = assignable(context, value, self.type, f"this field of {self.description}")
        for index in range(self.type.words):
            bits = context.builder(conversion_ops.WORD, typed, index=index)
            if self._fills_words:
                self.word(context, index * WORD).store(context, bits)
            else:
                self._on_bytes(context, index * WORD, "store_bytes", bits)

    def _store_struct(self, context: Context, values: list[Value]) -> None:
        """Narrow fields that fill a word between them, as a pixel's do, are one store and need no atomics."""
        words: dict[int, list[tuple[int, RecordArray, Value]]] = defaultdict(list)
        for (byte, field), value in zip(self._scalars(context), values, strict=True):
            if self.aligned and not field._fills_words and byte % WORD + value.dtype.itemsize <= WORD:
                words[byte - byte % WORD].append((byte % WORD, field, value))
            else:
                field.store(context, value)
        for start, parts in words.items():
            filled = sorted(byte + n for byte, _, value in parts for n in range(value.dtype.itemsize))
            if filled == list(range(WORD)):
                bits = (
                    apply(context, ops.SHIFT_LEFT, context.builder(conversion_ops.WORD, value, index=0), 8 * byte)
                    for byte, _, value in parts
                )
                self.word(context, start).store(context, reduce(partial(apply, context, ops.OR), bits))
            else:
                for _, field, value in parts:
                    field.store(context, value)

    def _scalars(self, context: Context, start: int = 0) -> Iterator[tuple[int, RecordArray]]:
        """The window on each one in this element, after its first byte."""
        if self.shape:
            for position in range(self.shape[0]):
                yield from self.indexed(context, position)._scalars(context, start + position * self.strides[0])
        elif isinstance(self.type, Record):
            for field in self.type.fields:
                yield from self.indexed(context, field.name)._scalars(context, start + field.offset)
        else:
            yield start, self

    def word(self, context: Context, byte: int = 0) -> DeviceArray:
        """The word that holds this byte of the field."""
        return DeviceArray(self.memory, (), (), self._address(context, byte), self.policy, self.bounds)

    def _address(self, context: Context, byte: int) -> Any:
        if (start := self._known_byte) is None:
            position = apply(context, ops.ADD, self.offset, byte) if byte else self.offset
            return apply(context, ops.NATIVE_SHIFT_RIGHT, position, 2)
        word, computed = (start + byte) // WORD, [pair for pair in self._inner if type(pair[0]) is not int]
        if outer := self.indices[: len(self.extents)]:
            element = outer[0]
            for index, extent in zip(outer[1:], self.extents[1:], strict=True):
                element = apply(context, ops.ADD, apply(context, ops.MULTIPLY, element, extent), index)
            computed.insert(0, (as_index(context, element), self.itemsize))
        if not computed:
            return word
        indices, steps = zip(*computed, strict=True)
        return context.builder(MEMBER, *indices, word=word, strides=tuple(step // WORD for step in steps))

    @property
    def _inner(self) -> list[tuple[Any, int]]:
        """Each index into a subarray, with its stride."""
        return list(zip(self.indices[len(self.extents) :], self.steps, strict=True))

    @property
    def _known_byte(self) -> int | None:
        """The part of the offset that is known at compile time, if the rest is whole words."""
        if self.itemsize % WORD or any(step % WORD for index, step in self._inner if type(index) is not int):
            return None
        return self.start + sum(index * step for index, step in self._inner if type(index) is int)

    @property
    def _fills_words(self) -> bool:
        is_shared_with_host = isinstance(self.memory.type, MemoryType) and self.memory.type.space == "buffer"
        return not is_shared_with_host or (self.aligned and self.type.itemsize >= WORD)

    def _on_bytes(self, context: Context, at: int, name: str, *arguments: Value) -> Any:
        # The helpers are kernel code, and this module is part of what compiles that.
        from spvkit.lang import atomics

        helper: KernelObject = getattr(atomics, name)
        size = min(self.type.itemsize, WORD)
        words = [self.word(context, at), self.word(context, at + size - 1)]
        offset = self.offset if (known := self._known_byte) is None else as_index(context, known)
        return helper.call(context, [*words, offset, size, *arguments], {})


def record_array(
    context: Context, words: Value, record: Record, shape: tuple[Any, ...], policy: Bounds, element_rank: int = 0
) -> RecordArray:
    """Structs that follow one another in row-major order."""
    strides, size = row_major_strides(context, shape, record.itemsize), record.itemsize
    own: dict[str, Any] = {"type": record, "aligned": size % WORD == 0, "extents": shape, "itemsize": size}
    return RecordArray(words, shape, strides, 0, policy, element_rank=element_rank, **own)
