"""`sk.Array`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, OutOfRangeError, ShapeError
from spvkit.runtime.device import Device, as_device
from spvkit.runtime.storage import Storage, View
from spvkit.tensor.layout import Layout
from spvkit.tensor.shapes import indexed
from spvkit.tensor.trace import Cell, active_trace, require_readable

_OPERANDS = (View, int, float, complex, np.ndarray, np.generic, list, tuple)


def _method(name: str) -> Callable[..., Any]:
    """The function of this name, as a method. It is looked up late, since the functions are built on this class."""

    def method(self: Array, /, *arguments: Any, **keywords: Any) -> Any:
        # NumPy's function of the same name calls the method, and spells out these defaults.
        given = {key: value for key, value in keywords.items() if value is not None or key not in ("out", "dtype")}
        return getattr(sk, name)(self, *arguments, **given)

    method.__name__, method.__doc__ = name, f"See `spvkit.{name}`."
    return method


def _operators(name: str) -> tuple[Callable[[Array, Any], Array], ...]:
    """The operator, its reflected form and its in-place form."""

    def forward(self: Array, other: Any) -> Any:
        return getattr(sk, name)(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def reflected(self: Array, other: Any) -> Any:
        return getattr(sk, name)(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def in_place(self: Array, other: Any) -> Any:
        from spvkit.api.assignment import update

        is_mutable = not isinstance(self, TracedNumber)
        return update(self, other, name) if is_mutable and isinstance(other, _OPERANDS) else NotImplemented

    return forward, reflected, in_place


class Array(View):
    """An array on a device. Inside a jitted function it stands for one, and has no elements yet."""

    __slots__ = ()
    __array_priority__ = 100
    """Makes NumPy leave `host + device` to this class."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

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
    def device(self) -> Device | None:
        """None in a trace, which belongs to no device."""
        return self.storage.device if isinstance(self.storage, Storage) else None

    @property
    def T(self) -> Array:
        return self.viewed(self.layout.permuted(range(self.ndim)[::-1]))

    @property
    def mT(self) -> Array:
        return sk.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return sk.real(self)

    @property
    def imag(self) -> Array:
        return sk.imag(self)

    def viewed(self, layout: Layout) -> Array:
        return Array(self.storage, self.dtype, layout)

    def to_device(self, device: Any, /) -> Array:
        if trace := active_trace():
            if device is not None:
                trace.require_device(as_device(device))
            return self
        device = as_device(device)
        return self if device is self.device else Array.upload(device, self.__array__(), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        require_readable(self.storage)
        if copy is False:
            raise BadValueError("a device array cannot become a NumPy array without a copy")
        host = self.download()
        return host if dtype is None else host.astype(dtype, copy=False)

    def item(self) -> Any:
        require_readable(self.storage)
        if self.size != 1:
            raise ShapeError(
                f"only an array of one element is a number or a truth value, and this has the shape {self.shape}"
            )
        return self.__array__().item()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        number = self._real_item()
        if not math.isfinite(number):
            raise OutOfRangeError(f"{number} cannot become an integer")
        return int(number)

    def __float__(self) -> float:
        return float(self._real_item())

    def _real_item(self) -> Any:
        if self.dtype.is_complex:
            raise DTypeError(f"an array of {self.dtype} is not a real number; take its .real")
        return self.item()

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        require_readable(self.storage)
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
        return isinstance(value, _OPERANDS) and bool(sk.any(self == value))

    def __getitem__(self, key: Any) -> Array:
        return self.viewed(indexed(self.layout, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        from spvkit.api.assignment import assign

        assign(self[key], value)

    def __repr__(self) -> str:
        if isinstance(self.storage, Cell):
            return f"Array(<traced>, shape={self.shape}, dtype={self.dtype})"
        elements = np.array2string(self.download(), separator=", ", prefix="Array(")
        shape = f", shape={self.shape}" if self.ndim > 1 and not self.size else ""
        return f"Array({elements}{shape}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __copy__(self, memo: Any = None) -> Array:
        return sk.copy(self)

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return sk.asarray, (self.__array__(), self.dtype)

    def reshape(self, *shape: Any) -> Array:
        return sk.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return sk.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, *, copy: bool = True, saturate: bool = False) -> Array:
        return sk.astype(self, dtype, copy=copy, saturate=saturate)

    clip, conj, copy, ravel, squeeze, swapaxes = map(_method, ("clip", "conj", "copy", "ravel", "squeeze", "swapaxes"))
    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin, any, all = map(_method, ("max", "min", "argmax", "argmin", "any", "all"))
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("negative", "positive", "abs", "bitwise_invert"))

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__, __le__ = _operators("less")[0], _operators("less_equal")[0]
    __gt__, __ge__ = _operators("greater")[0], _operators("greater_equal")[0]
    __eq__, __ne__ = _operators("equal")[0], _operators("not_equal")[0]  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]


class TracedNumber(Array):
    """A Python number in a trace. Like one, it takes the type of the array that it meets."""

    __slots__ = ("argument", "as_float", "in_64_bits")
    argument: tuple[str, int] | None
    """The name and position of the argument that it is, if it was not computed."""
    as_float: Callable[[], Array] | None
    """For an integer made from a power, which in Python may be a fraction: computes it again as a float."""
    in_64_bits: Callable[[], Array] | None
    """Computes it again with Python's own precision, for when it meets a 64-bit array."""
