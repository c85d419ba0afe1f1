"""The methods and operators of `sk.Array` that only call an array function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

import spvkit as sk
from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import DTypeError, MissingNameError
from spvkit.runtime.storage import View

if TYPE_CHECKING:
    from spvkit.api.array.array import Array

OPERANDS = (View, int, float, complex, np.ndarray, np.generic, list, tuple)


def _method(name: str) -> Callable[..., Any]:
    """The function of this name, as a method. It is looked up late, since the functions are built on this class."""

    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # Code that was written for NumPy may spell out these defaults.
        given = {key: value for key, value in keywords.items() if value is not None or key not in ("out", "dtype")}
        return getattr(sk, name)(self, *arguments, **given)

    method.__name__, method.__doc__ = name, f"See `spvkit.{name}`."
    return method


def _operators(name: str) -> tuple[Callable[[Any, Any], Array], ...]:
    """The operator, its reflected form and its in-place form."""

    def forward(self: Any, other: Any) -> Any:
        return getattr(sk, name)(self, other) if isinstance(other, OPERANDS) else NotImplemented

    def reflected(self: Any, other: Any) -> Any:
        return getattr(sk, name)(other, self) if isinstance(other, OPERANDS) else NotImplemented

    def in_place(self: Any, other: Any) -> Any:
        from spvkit.api.array.array import ArrayScalar
        from spvkit.api.array.weak_arrays import WeakArray

        is_mutable = self.ndim or not isinstance(self, ArrayScalar | WeakArray)
        return sk._in_place(self, other, name) if is_mutable and isinstance(other, OPERANDS) else NotImplemented

    return forward, reflected, in_place


def _missing(name: str, advice: str = "") -> Any:
    """A `__getattr__` would slow every other attribute."""

    def refuse(self: Any) -> None:
        raise MissingNameError(f"a spvkit array has no {name!r}; {advice or f'use np.asarray(x).{name} on the host'}")

    return property(refuse)


class Flags(NamedTuple):
    """NumPy's `flags`, also under their names in capitals."""

    c_contiguous: bool
    f_contiguous: bool
    writeable: bool

    def __getitem__(self, name: Any) -> Any:
        return getattr(self, name.lower())


class Flat:
    """`x.flat`: the elements in row-major order. Reading copies, and assigning repeats the values as needed."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return iter(sk.ravel(self.base))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.base, dtype).ravel()

    def __getitem__(self, key: Any) -> Array:
        return sk.copy(self.base.reshape(-1)[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        sk.put(self.base, sk.arange(len(self), dtype=sk.int32, device=self.base.device)[key], values)


class ArrayMethods:
    __slots__ = ()

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        return sk.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def flatten(self, order: str = "C") -> Array:
        return sk.reshape(self if order == "C" else sk.ravel(self, order), -1, copy=True)

    def transpose(self, *axes: Any) -> Array:
        return sk.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True, saturate: bool = False
    ) -> Array:
        """See `spvkit.astype`."""
        own, wanted = sk.result_type(self), as_dtype(dtype)
        if casting != "unsafe" and not np.can_cast(own.dtype, wanted.dtype, cast(Any, casting)):
            raise DTypeError(f"{own} cannot be cast to {wanted} by the rule {casting!r}")
        result = sk.astype(self, dtype, copy=copy, saturate=saturate)
        return result if order == "K" else sk.asarray(result, order=order)

    @property
    def flat(self: Any) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Array:
        return sk.compress(condition, self, axis, out=out)  # type: ignore[call-arg]

    def partition(self: Any, kth: Any, axis: int = -1) -> None:
        """In place."""
        self[...] = sk.partition(self, kth, axis)

    def byteswap(self: Any, inplace: bool = False) -> Array:
        parts = sk.copy(self).reshape(-1).view(self.dtype.part)[:, None]
        swapped = sk.copy(parts.view(sk.uint8)[:, ::-1]).reshape(-1).view(self.dtype).reshape(self.shape)
        if inplace:
            self[...] = swapped
        return self if inplace else swapped

    def tofile(self, file: Any, /, sep: str = "", format: str = "%s") -> None:
        np.asarray(self).tofile(file, sep, format)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, **options: Any) -> None:
        """In place, as NumPy's method is."""
        self[...] = sk.sort(self, axis=axis, **options)

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return sk.floor_divide(other, self), sk.remainder(other, self)

    clip, conj, copy, ravel, squeeze, swapaxes = map(_method, ("clip", "conj", "copy", "ravel", "squeeze", "swapaxes"))
    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin, any, all = map(_method, ("max", "min", "argmax", "argmin", "any", "all"))
    cumsum, cumprod, argsort, nonzero = map(_method, ("cumsum", "cumprod", "argsort", "nonzero"))
    take, repeat, searchsorted, dot = map(_method, ("take", "repeat", "searchsorted", "dot"))
    diagonal, trace, round, conjugate = map(_method, ("diagonal", "trace", "round", "conj"))
    argpartition, choose, put = map(_method, ("argpartition", "choose", "put"))
    resize = _missing("resize", "its size is fixed, and sk.resize gives a new array")
    base = _missing("base", "sk.shares_memory tells whether two arrays overlap")
    dump, dumps = _missing("dump", "use pickle.dump"), _missing("dumps", "use pickle.dumps")
    ctypes, data, getfield, setfield, setflags = map(_missing, ("ctypes", "data", "getfield", "setfield", "setflags"))
    __divmod__ = _method("divmod")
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
