"""NumPy's functions on device arrays: each runs as spvkit's function of the same name, or is refused."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import Array
from spvkit.api.index_keys import parts_of
from spvkit.api.scattering import write_at
from spvkit.api.trees import flatten, unflatten
from spvkit.base.errors import ArgumentError
from spvkit.base.location import user_frame

_NAMESPACES = {"numpy": None, "numpy.linalg": "linalg", "numpy.fft": "fft"}
_TO_THE_HOST = (np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string, np.array_repr, np.array_str)
"""Their purpose is to bring elements to the host."""
_ABOUT_TYPES = (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj)
"""They read no element, and their callers expect NumPy's own answer."""
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_COMBINES = (np.add, np.multiply, np.minimum, np.maximum)
_UFUNC_METHODS = {
    "reduce": {
        "add": "sum",
        "multiply": "prod",
        "maximum": "max",
        "minimum": "min",
        "fmax": "nanmax",
        "fmin": "nanmin",
        "logical_and": "all",
        "logical_or": "any",
    },
    "accumulate": {"add": "cumsum", "multiply": "cumprod"},
}
_ALWAYS_SO = {"order": ("C", "K"), "subok": (False, True), "kind": ("stable", "mergesort", "quicksort", "heapsort")}
"""Options of NumPy's that change nothing here, with these values."""
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape", "optimize": None, "overwrite_input": None}


def _refuse(what: str) -> ArgumentError:
    return ArgumentError(f"{what} is not available on a device; to compute it on the host, pass np.asarray(x)")


def _with_arrays(convert: Callable[[Array], Any], tree: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    return unflatten(structure, (convert(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves))


def _is_from_operator() -> bool:
    frame = user_frame()
    return frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if method == "at" and ufunc in _COMBINES and isinstance(inputs[0], Array):
        return write_at(inputs[0], parts_of(inputs[1]), inputs[2], ufunc.__name__)
    name = ufunc.__name__ if method in ("__call__", "outer") else _UFUNC_METHODS.get(method, {}).get(ufunc.__name__)
    what = f"the ufunc {ufunc.__name__}" + f".{method}" * (method != "__call__")
    if getattr(np, ufunc.__name__, None) is not ufunc or name not in sk.__dir__():
        raise _refuse(what)
    outs = keywords.pop("out", ())
    # `host += x` rebinds the name to a device array: under jit, NumPy could not go on with the written array.
    if outs and not (outs[0] is inputs[0] and isinstance(outs[0], np.ndarray) and _is_from_operator()):
        keywords["out"] = outs[0] if len(outs) == 1 else outs
    if ufunc in _COMPARISONS and type(inputs[0]) is np.ndarray and not inputs[0].ndim:
        # NumPy has wrapped a scalar, which must not widen the other side.
        inputs = inputs[0][()], *inputs[1:]
    if method in _UFUNC_METHODS:
        keywords.setdefault("axis", 0)
    elif (dtype := keywords.pop("dtype", None)) is not None and ufunc not in _COMPARISONS:
        inputs = tuple(sk.astype(operand, dtype, copy=False) for operand in inputs)
    if method == "outer":
        inputs = sk.reshape(inputs[0], sk.shape(inputs[0]) + (1,) * sk.ndim(inputs[1])), inputs[1]
    return call(getattr(sk, name), what, inputs, keywords)


def array_function(function: Any, types: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if function in _TO_THE_HOST or function in _ABOUT_TYPES:
        convert = np.asarray if function in _TO_THE_HOST else lambda x: np.empty(0, x.dtype.dtype)
        arguments, keywords = _with_arrays(convert, (arguments, keywords))
        return function(*arguments, **keywords)
    what, own = f"{function.__module__}.{function.__name__}", _own_function(function)
    if own is None:
        raise _refuse(what)
    defaults = _parameters(function)
    keywords = {
        key: value for key, value in keywords.items() if key not in defaults or value is not defaults[key].default
    }
    # NumPy lets its arrays be named, where spvkit takes them by position.
    for name, parameter in list(zip(defaults, _parameters(own).values(), strict=False))[len(arguments) :]:
        if parameter.kind is parameter.POSITIONAL_ONLY and name in keywords:
            arguments = (*arguments, keywords.pop(name))
    return call(own, what, arguments, keywords)


def _copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    dst[...] = src if where is True else sk.where(where, src, dst)


def _own_function(function: Any) -> Callable[..., Any] | None:
    if function is np.copyto:
        return _copy_to
    if function.__module__ not in _NAMESPACES:
        return None
    inner = _NAMESPACES[function.__module__]
    return getattr(sk if inner is None else getattr(sk, inner), function.__name__, None)


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        # Before 2.4, NumPy's functions in C have no signature.
        return {}


def call(function: Callable[..., Any], what: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """With keywords as NumPy spells them. One that would change the meaning and is not known here is refused."""
    known, given = _parameters(function), {}
    for key, value in keywords.items():
        name = key if key in known else _RENAMED.get(key, key)
        is_idle = value is None or (isinstance(value, str | bool) and value in _ALWAYS_SO.get(key, ()))
        if name in known:
            given[name] = value
        elif name and not is_idle and not (key == "where" and value is True):
            raise _refuse(f"{what} with {key}=")
    slots = [p for p in known.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(arguments) > len(slots) and all(p.kind is not p.VAR_POSITIONAL for p in known.values()):
        raise ArgumentError(f"on a device, {what} takes {len(slots)} arguments by position; name the others")
    return function(*arguments, **given)
