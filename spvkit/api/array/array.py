"""`sk.Array`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.methods import OPERANDS, ArrayMethods, Flags
from spvkit.api.array.printing import described, printed
from spvkit.api.creation import asarray
from spvkit.base.errors import (
    ArgumentError,
    BadValueError,
    CompileError,
    DTypeError,
    MissingNameError,
    OutOfRangeError,
    ShapeError,
)
from spvkit.base.location import is_asked_by_spvkit
from spvkit.ir.lengths import is_one
from spvkit.runtime.addresses import address_of
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.layout import Layout
from spvkit.tensor.trace import active_trace, require_readable

_MOST_GAP_BYTES = 256 << 20


class Array(ArrayMethods, View):
    """An array on a device. Inside a jitted function it stands for one, and has no elements yet."""

    __slots__ = ()
    __array_priority__ = 100
    """Makes libraries that predate NumPy's protocols leave `host + device` to this class."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise MissingNameError(f"an array's shape is fixed; write x = x.reshape({shape})")

    @property
    def flags(self) -> Flags:
        writeable = not (isinstance(self, ReadOnlyArray) or self.layout.repeats_elements)
        return Flags(self.layout.is_contiguous, self.layout.permuted(range(self.ndim)[::-1]).is_contiguous, writeable)

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.dtype.itemsize

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes. An axis of length 1 steps over the next axis, as in a new NumPy array."""
        strides, whole = list[int](), self.itemsize
        for length, stride in zip(self.shape[::-1], self.layout.strides[::-1], strict=True):
            strides.insert(0, whole if is_one(length) else stride * self.itemsize)
            whole = strides[0] * length
        return tuple(strides) if self.size else (0,) * self.ndim

    @property
    def device(self) -> Device | None:
        """None in a trace, which belongs to no device."""
        return self.storage.device if isinstance(self.storage, Storage) else None

    @property
    def address(self) -> int:
        """The buffer address of its first element, for `sl.Pointer`. It is good while the array's memory is alive."""
        if active_trace():
            raise CompileError("a jitted function cannot take an address, since it could not see what is read there")
        require_readable(self.storage)
        return address_of(self)

    @property
    def T(self) -> Array:
        return self.viewed(self.layout.permuted(range(self.ndim)[::-1]))

    @property
    def mT(self) -> Array:
        return sk.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return sk.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        return sk.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def view(self, dtype: Any = None) -> Array:
        """The same memory, read as another type."""
        return sk._view_as(self, self.dtype if dtype is None else dtype)

    def viewed(self, layout: Layout) -> Array:
        return Array(self.storage, self.dtype, layout)

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        """The array on that device, copied through the host if it is on another."""
        if stream is not None:
            raise BadValueError("a device has one queue, so there is no stream to choose")
        if trace := active_trace():
            if device is not None:
                trace.require_device(as_device(device))
            return self
        device = as_device(device)
        return self if device is self.device else Array.upload(device, self.__array__(), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        evaluate = self._evaluator()
        if copy is False:
            raise BadValueError("a device array cannot become a NumPy array without a copy")
        host: np.ndarray[Any, Any] = evaluate(self) if evaluate else self._without_gaps().download()
        return host if dtype is None else host.astype(dtype, copy=False)

    def _without_gaps(self) -> Array:
        """A download takes a view's gaps too, which may be more than the host can hold."""
        first, end = self.layout.span
        is_sparse = (end - first - self.layout.size) * self.dtype.itemsize > _MOST_GAP_BYTES
        return sk.copy(self) if is_sparse and not active_trace() else self

    def _evaluator(self) -> Callable[[Array], Any] | None:
        """What gives the elements inside a trace. It raises where Python cannot see them."""
        if (trace := active_trace()) and trace.evaluate:
            return trace.evaluate
        require_readable(self.storage)
        return None

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return sk._array_namespace(api_version)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        return sk._array_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return sk._array_function(function, types, arguments, keywords)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        return sk._to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return sk._DLPACK_HOST

    def tobytes(self) -> bytes:
        return self.__array__().tobytes()

    def item(self, *index: int) -> Any:
        if index:
            return (self.reshape(-1) if len(index) == 1 else self)[*index, ...].item()
        self._evaluator()
        if self.size != 1:
            raise ShapeError(
                f"only an array of one element is a number or a truth value, and this has the shape {self.shape}"
            )
        return self.__array__().item()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __bool__(self) -> bool:
        return bool(self._constant().item())

    def __int__(self) -> int:
        number = self._constant()._real_item()
        if not math.isfinite(number):
            raise OutOfRangeError(f"{number} cannot become an integer")
        return int(number)

    def __float__(self) -> float:
        return float(self._real_item())

    def _constant(self) -> Array:
        """For a conversion to something that has no derivative to lose."""
        return sk.stop_gradient(self) if (trace := active_trace()) and trace.derivatives else self

    def _real_item(self) -> Any:
        if self.dtype.is_complex:
            raise DTypeError(f"an array of {self.dtype} is not a real number; take its .real")
        return self.item()

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        self._evaluator()
        if self.ndim or not self.dtype.is_integer:
            raise DTypeError(f"an array of {self.dtype} with the shape {self.shape} is not an integer")
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, OPERANDS) and bool(sk.any(self == value))

    def __getitem__(self, key: Any) -> Array:
        return sk._getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        sk._setitem(self, key, value)

    def __repr__(self) -> str:
        return described(self)

    def __str__(self) -> str:
        return printed(self)

    def __format__(self, spec: str) -> str:
        return format(self._constant().item(), spec) if spec else str(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._constant()._real_item(), digits)

    def __copy__(self, memo: Any = None) -> Array:
        return sk.copy(self)

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self.__array__(), self.dtype)


class ArrayScalar(Array):
    """A result of rank 0. As with NumPy's scalars, `total += 1` makes a new one and leaves other names for it alone."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        """That of its number, so that it can be a key of a dict. It waits."""
        return hash(self.item())

    def viewed(self, layout: Layout) -> Array:
        """No write to it reaches the scalar: it is another scalar, or else a copy."""
        if not layout.shape:
            return Element(self.storage, self.dtype, layout)
        return sk.asarray(self).viewed(layout.shifted(-self.layout.offset))

    def __setitem__(self, key: Any, value: Any) -> None:
        Array.__setitem__(as_class(Array, self), key, value)


class ReadOnlyArray(Array):
    """One that NumPy would not let be written, or a copy in place of a view, to which a write would be lost."""

    __slots__ = ()
    as_argument = property(lambda self: None, lambda self, _: None)
    """A repeated launch must check again that it is not written."""

    def viewed(self, layout: Layout) -> Array:
        return ReadOnlyArray(self.storage, self.dtype, layout)


class Element(ArrayScalar, ReadOnlyArray):
    """What an integer for every axis selects."""

    __slots__ = ()

    __setitem__ = Array.__setitem__

    def viewed(self, layout: Layout) -> Array:
        """Whoever writes it means to write the source, so it is not a writable copy."""
        return (ReadOnlyArray if layout.shape else Element)(self.storage, self.dtype, layout)


class NumPyArgument(Array):
    """What stands in a trace for an argument that is a NumPy array. To the user's code it has that class."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return NumPyArgument if is_asked_by_spvkit() else np.ndarray

    def hide_class(self) -> Callable[[], None]:
        """`isinstance` goes by the real class too, so until the result is called, that is no Array."""
        _set_class(self, _NoArray)
        return partial(_set_class, self, NumPyArgument)


class _NoArray(View):
    __slots__ = ()
    __class__ = property(lambda _: np.ndarray)


_set_class = vars(object)["__class__"].__set__


def as_class(kind: type[Array], array: Array) -> Array:
    return kind(array.storage, array.dtype, array.layout, array._binding)


def as_result(value: Array) -> Array:
    """An array of rank 0 becomes a scalar."""
    return as_class(ArrayScalar, value) if type(value) is Array and not value.ndim else value
