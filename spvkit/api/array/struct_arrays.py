"""Arrays with a NumPy structured dtype. On the device they have the bytes that NumPy has."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod, reduce
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import require_writable
from spvkit.api.array.array import Array, ReadOnlyArray
from spvkit.api.array.trees import Node
from spvkit.base.dtypes import DType, as_dtype, uint8, uint32
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, IndexingError, ShapeError
from spvkit.lang.element_types import WORD, Record, element_type
from spvkit.runtime.device import Device
from spvkit.runtime.storage import View
from spvkit.tensor.layout import contiguous, strided

_Host = np.ndarray[Any, Any]


def struct_type(spelling: Any, align: bool = False) -> np.dtype[Any] | None:
    """The structured dtype that this stands for, if any."""
    if not (isinstance(spelling, np.dtype | list | dict) or (isinstance(spelling, str) and "," in spelling)):
        return None
    try:
        dtype: np.dtype[Any] = np.dtype(spelling, align)  # type: ignore[arg-type]
    except (TypeError, ValueError) as problem:
        raise DTypeError(f"{spelling!r} is not an element type: {problem}") from None
    return dtype.newbyteorder("=") if dtype.names else None


def record_of(dtype: np.dtype[Any], what: str) -> Record:
    try:
        record = element_type(dtype)
    except DTypeError as problem:
        raise DTypeError(f"{what}: {problem.message}") from None
    assert isinstance(record, Record)
    return record


def _require_addressable(nbytes: int) -> None:
    if nbytes >= 2**31:
        raise BadValueError(f"an array of structs must be under 2 GiB, and this one has {nbytes:,} bytes")


def words_of(host: _Host) -> _Host:
    """A contiguous copy in this machine's byte order, padded to whole words."""
    _require_addressable(host.nbytes)
    words = np.zeros(-(-host.nbytes // WORD), np.uint32)
    structs_in(words, host.shape, host.dtype)[...] = host
    return words


def structs_in(words: _Host, shape: tuple[int, ...], dtype: np.dtype[Any]) -> _Host:
    return np.ndarray(shape, dtype.newbyteorder("="), words.data)


def as_words(data: View) -> View:
    """What a kernel is given for dense data on the device, whose allocation is padded to whole words."""
    count, start = -(-data.layout.size * data.dtype.itemsize // WORD), data.layout.offset * data.dtype.itemsize // WORD
    return View(data.storage, uint32, contiguous((count,)).shifted(start))


def _unit(dtype: np.dtype[Any]) -> DType:
    return uint8 if dtype.itemsize % WORD else uint32


def _method(name: str) -> Callable[..., Any]:
    def method(self: StructArray, /, *arguments: Any, **keywords: Any) -> StructArray:
        return self.moved(lambda elements: getattr(elements, name)(*arguments, **keywords))

    return method


class StructArray(Node):
    """An array of structs. A field, as in `particles["life"]`, is an `sk.Array` that views it."""

    def __init__(self, data: Array, dtype: np.dtype[Any]) -> None:
        self.data = data
        """It has one more axis, which holds each struct's words, or its bytes."""
        self.dtype = dtype

    @classmethod
    def of(cls, obj: Any, dtype: np.dtype[Any], device: Any = None, copy: bool | None = None) -> StructArray:
        """`sk.asarray`."""
        if isinstance(obj, StructArray) and obj.dtype == dtype:
            data = sk.asarray(obj.data, device=device, copy=copy)
            return obj if data is obj.data else cls(data, dtype)
        if isinstance(obj, StructArray | Array):
            result = cls.zeros(obj.shape, dtype, device or obj.device)
            result[...] = obj
            return result
        if holds_structs(obj):
            parts = [cls.of(part, dtype, device) for part in obj]
            return cls(sk.stack(_alike(parts)[1]), dtype)
        record_of(dtype, "this array")
        try:
            host = np.asarray(obj, dtype)
        except (TypeError, ValueError) as problem:
            raise BadValueError(f"this cannot be an array of {dtype}: {problem}") from None
        unit = _unit(dtype)
        units = np.ndarray((*host.shape, dtype.itemsize // unit.itemsize), unit.dtype, words_of(host).data)
        return cls(sk.asarray(units, device=device, copy=copy), dtype)

    @classmethod
    def argument(cls, value: Any) -> Any:
        """NumPy's structs, as a node whose one leaf views their memory. Anything else is left as it is.

        So is a single struct, which may be the value of a uniform block.
        """
        if type(value) not in (np.ndarray, np.recarray) or not value.dtype.names or value.size == 1:
            return value
        record_of(value.dtype, "this array")
        if not value.dtype.isnative:
            return value
        return cls(value[..., None].view(_unit(value.dtype).dtype, np.ndarray), value.dtype)

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: np.dtype[Any], device: Any = None) -> StructArray:
        record_of(dtype, "this array")
        _require_addressable(contiguous(shape).size * dtype.itemsize)
        return cls(sk.zeros((*shape, dtype.itemsize // _unit(dtype).itemsize), _unit(dtype), device=device), dtype)

    @classmethod
    def on(cls, x: Array, dtype: np.dtype[Any]) -> StructArray:
        """`x.view(dtype)`."""
        record_of(dtype, "this view")
        if not x.ndim or x.shape[-1] * x.itemsize % dtype.itemsize:
            raise ShapeError(f"a view as {dtype} needs a last axis that holds a whole number of them")
        tracing.require_constant(x, "a struct")
        unit, count = _unit(dtype), x.shape[-1] * x.itemsize // dtype.itemsize
        return cls(x.view(unit).reshape(*x.shape[:-1], count, dtype.itemsize // unit.itemsize), dtype)

    @classmethod
    def joined(cls, parts: Sequence[Any], axis: int) -> StructArray:
        dtype, data = _alike(parts)
        return cls(sk.concat(data, axis), dtype)

    @classmethod
    def chosen(cls, condition: Any, a: Any, b: Any) -> StructArray:
        dtype, (first, second) = _alike([sk.asarray(a), sk.asarray(b)])
        return cls(sk.where(sk.expand_dims(condition, -1), first, second), dtype)

    def _to_tree(self) -> tuple[np.dtype[Any], dict[str, Any]]:
        return self.dtype, {"data": self.data}

    @classmethod
    def _from_tree(cls, static: Any, parts: dict[str, Any]) -> StructArray:
        return cls(parts["data"], static)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[:-1]

    @property
    def ndim(self) -> int:
        return self.data.ndim - 1

    @property
    def size(self) -> int:
        return self.data.size // self.data.shape[-1]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def device(self) -> Device | None:
        return self.data.device

    @property
    def address(self) -> int:
        return self.data.address

    @property
    def flags(self) -> Any:
        return self.data.flags._replace(f_contiguous=self.T.data.layout.is_contiguous)

    @property
    def T(self) -> StructArray:
        return self.moved(lambda elements: elements.T)

    reshape, ravel, flatten, transpose = map(_method, ("reshape", "ravel", "flatten", "transpose"))
    squeeze, swapaxes, take, repeat = map(_method, ("squeeze", "swapaxes", "take", "repeat"))

    def moved(self, function: Callable[[Array], Array]) -> StructArray:
        """What a function that only moves elements gives. It is a view where the function gives one."""
        width, first = self.data.shape[-1], self.data[..., 0]
        if (result := function(first)).storage is first.storage:
            shape, strides, offset = result.layout
            return StructArray(self.data.viewed(strided((*shape, width), (*strides, 1), offset)), self.dtype)
        positions = function(sk.arange(self.size, dtype=sk.int32, device=self.device).reshape(self.shape))
        return StructArray(sk.take(self.data.reshape(self.size, width), positions, 0), self.dtype)

    def copy(self) -> StructArray:
        return StructArray(sk.copy(self.data), self.dtype)

    __copy__ = copy

    def astype(self, dtype: Any) -> StructArray:
        """To another struct, field by field in their order."""
        if (fields := struct_type(dtype)) is None:
            raise DTypeError(f"structs cannot be cast to {dtype}; cast one field")
        return StructArray.of(self, fields, copy=True)

    def to_device(self, device: Any, /) -> StructArray:
        return StructArray.of(self, self.dtype, device)

    def view(self, dtype: Any) -> Array:
        return self.data.reshape(*self.shape[:-1], -1).view(dtype)

    def argsort(self, axis: int | None = -1, kind: str | None = None, order: Any = None) -> Array:
        """By the fields in `order`, and then by the others."""
        lines, named = self.ravel() if axis is None else self, [order] if isinstance(order, str) else list(order or ())
        keys = lines._leaves([*named, *(name for name in self._names if name not in named)])
        return sk.lexsort(keys[::-1], axis or 0)

    def sort(self, axis: int = -1, kind: str | None = None, order: Any = None) -> None:
        self[...] = sk.take_along_axis(self, self.argsort(axis, kind, order), axis)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    def _leaves(self, names: Sequence[str]) -> list[Array]:
        """An array of its own shape for each number in these fields."""
        parts = [part[..., *at] for part in map(self._field, names) for at in np.ndindex(part.shape[self.ndim :])]
        return [leaf for x in parts for leaf in (x._leaves(x._names) if isinstance(x, StructArray) else [x])]

    def _place(self, name: str) -> tuple[np.dtype[Any], int]:
        if name not in self._names:
            raise BadValueError(f"there is no field {name!r}, only {', '.join(self._names)}")
        assert self.dtype.fields
        return self.dtype.fields[name][:2]

    def _field(self, name: str) -> Any:
        part, offset = self._place(name)
        data = self.data.view(uint8) if offset % WORD or part.base.itemsize % WORD else self.data
        data, shape = (
            data[..., offset // data.itemsize : (offset + part.itemsize) // data.itemsize],
            self.shape + part.shape,
        )
        if part.base.names:
            return StructArray(data.reshape(*shape, part.base.itemsize // data.itemsize), part.base)
        field = data.view(as_dtype(part.base)).reshape(shape)
        if isinstance(field, ReadOnlyArray) and not isinstance(data, ReadOnlyArray):
            field = _Unaligned(field.storage, field.dtype, field.layout)
            field.source = data
        return field

    def _key(self, key: Any) -> tuple[Any, ...]:
        """The same for the data, whose last axis stays whole."""
        parts = key if isinstance(key, tuple) else (key,)
        ranks = (
            np.ndim(part) if getattr(part, "dtype", None) == "bool" else 1
            for part in parts
            if part is not None and part is not ...
        )
        if sum(ranks) > self.ndim:
            raise IndexingError(f"too many indices for an array of shape {self.shape}")
        return (*parts, slice(None))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return field if (field := self._field(key)).ndim or isinstance(field, StructArray) else field[()]
        if isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            for name in key:
                self._place(name)
            return StructArray(self.data, self.dtype[key])
        return StructArray(self.data[self._key(key)], self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self._field(key)[...] = value
            return
        if isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            self[key][...] = value
            return
        if not isinstance(value, StructArray | Array | tuple):
            value = StructArray.of(value, self.dtype, self.device)
        # A gap between the fields may hold those of another view.
        is_whole = sum(self.dtype[name].itemsize for name in self._names) == self.itemsize
        if not (isinstance(value, StructArray) and value.dtype == self.dtype and is_whole):
            items = list(map(value._field, value._names)) if isinstance(value, StructArray) else value
            items = [value] * len(self._names) if isinstance(value, Array) else items
            if len(items) != len(self._names):
                raise BadValueError(f"{len(items)} values cannot be assigned to {len(self._names)} fields")
            value = self[key].copy()
            for name, item in zip(self._names, items, strict=True):
                value[name] = item
        self.data[self._key(key)] = value.data.view(self.data.dtype)

    def __eq__(self, other: Any) -> Array:  # type: ignore[override]
        theirs = StructArray.of(other, self.dtype, self.device)._leaves(self._names)
        return reduce(operator.and_, map(sk.equal, self._leaves(self._names), theirs))

    def __ne__(self, other: Any) -> Array:  # type: ignore[override]
        return sk.logical_not(self == other)

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        """A single struct gives its fields."""
        return map(self.__getitem__, range(len(self)) if self.ndim else self._names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _Host:
        return np.asarray(structs_in(self.data.__array__(copy=copy).reshape(-1), self.shape, self.dtype), dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return sk._array_function(function, types, arguments, keywords)

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __str__(self) -> str:
        return str(self.__array__()) if self.device else repr(self)

    def __repr__(self) -> str:
        return f"<spvkit.StructArray of shape {self.shape} and dtype {self.dtype}>"


def holds_structs(items: Any) -> bool:
    """Whether it is a list of the device's structs."""
    return type(items) in (list, tuple) and len(items) > 0 and type(items[0]) is StructArray


def _alike(parts: Sequence[Any]) -> tuple[np.dtype[Any], list[Array]]:
    """Their one dtype, and their data in one unit."""
    if len({part.dtype for part in parts}) > 1:
        raise DTypeError(f"structs go only with others of their type, not {' with '.join(str(x.dtype) for x in parts)}")
    unit = uint32 if all(part.data.dtype is uint32 for part in parts) else uint8
    return parts[0].dtype, [part.data.view(unit) for part in parts]


class _Unaligned(ReadOnlyArray):
    """A copy of a field that no view can address. Assigning to it, or an operator such as +=, writes the struct."""

    __slots__ = ("source",)
    source: Array

    def __setitem__(self, key: Any, value: Any) -> None:
        self._update("__setitem__", key, value)

    def _update(self, method: str, *arguments: Any) -> _Unaligned:
        if not hasattr(self, "source"):
            require_writable(self, "an unaligned field that was passed to a function")
        now = sk.copy(self.source)
        field = now.view(self.dtype).reshape(self.shape)
        getattr(field, method)(*arguments)
        self.source[...] = now
        Array(self.storage, self.dtype, self.layout)[...] = field
        return self


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(_Unaligned, f"__i{_name}__", partialmethod(_Unaligned._update, f"__i{_name}__"))
