"""The methods and operators of `sk.Array` that only call an array function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

import spvkit as sk
from spvkit.base.dtypes import as_dtype
from spvkit.base.errors import DTypeError, UnsupportedError
from spvkit.runtime.storage import View

if TYPE_CHECKING:
    from spvkit.api.array.array import Array

OPERANDS = (View, int, float, complex, np.ndarray, np.generic, list, tuple)


def _method(name: str) -> Callable[..., Any]:
    """The function of this name, as a method. It is looked up late, since the functions are built on this class."""

    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # Code that was written for NumPy may spell out these defaults.
        given = {key: value for key, value in keywords.items() if value is not None or key not in ("out", "dtype")}
        if given.get("order") == "C":
            del given["order"]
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


def _require_row_major(order: str) -> None:
    if order != "C":
        raise UnsupportedError(f'the only order is "C", not {order!r}; for "F", work on the transpose')


class ArrayMethods:
    __slots__ = ()

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        _require_row_major(order)
        return sk.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)

    def flatten(self, order: str = "C") -> Array:
        _require_row_major(order)
        return sk.reshape(self, -1, copy=True)

    def transpose(self, *axes: Any) -> Array:
        return sk.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True, saturate: bool = False
    ) -> Array:
        """See `spvkit.astype`."""
        _require_row_major(order.replace("K", "C"))
        own, wanted = sk.result_type(self), as_dtype(dtype)
        if casting != "unsafe" and not np.can_cast(own.dtype, wanted.dtype, cast(Any, casting)):
            raise DTypeError(f"{own} cannot be cast to {wanted} by the rule {casting!r}")
        return sk.astype(self, dtype, copy=copy, saturate=saturate)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, **options: Any) -> None:
        """In place, as NumPy's method is."""
        self[...] = sk.sort(self, axis=axis, **options)

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return sk.divmod(other, self)

    clip, conj, copy, ravel, squeeze, swapaxes = map(_method, ("clip", "conj", "copy", "ravel", "squeeze", "swapaxes"))
    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin, any, all = map(_method, ("max", "min", "argmax", "argmin", "any", "all"))
    cumsum, cumprod, argsort, nonzero = map(_method, ("cumsum", "cumprod", "argsort", "nonzero"))
    take, repeat, searchsorted, dot = map(_method, ("take", "repeat", "searchsorted", "dot"))
    diagonal, trace, round, conjugate = map(_method, ("diagonal", "trace", "round", "conj"))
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
