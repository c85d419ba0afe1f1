"""NumPy's functions on device arrays: each runs as its counterpart in spvkit, or is refused."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.array.trees import flatten, unflatten
from spvkit.base.errors import ArgumentError, Error
from spvkit.base.location import user_frame
from spvkit.tensor.trace import active_trace

_ABOUT_TYPES = (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj)
"""They read no element, and their callers expect NumPy's own answer."""
_ON_THE_HOST = "to have NumPy compute it on the host, pass np.asarray(x)"
_NAMESPACES = {
    "numpy": None,
    "numpy.linalg": "linalg",
    "numpy.fft": "fft",
    "numpy.lib.stride_tricks": "lib.stride_tricks",
}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_ALWAYS_SO = {
    "order": ("C", "K"),
    "subok": (False, True),
    "where": (True,),
    "casting": ("same_kind",),
    "kind": ("stable", "mergesort", "quicksort", "heapsort"),
}
"""Options of NumPy's that change nothing here, with these values."""
_AXES_IN_PLACE = [(-2, -1)] * 3, [(-1,), (-2, -1), (-1,)]
"""What `host @= x` passes to matmul. They are its own."""
_RENAMED = {"newshape": "shape", "overwrite_input": None}


def with_arrays(convert: Callable[[Any], Any], tree: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten(tree, leaves, ())
    return unflatten(structure, (convert(leaf) if isinstance(leaf, Array | StructArray) else leaf for leaf in leaves))


def _is_from_operator() -> bool:
    frame = user_frame()
    return frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def _on_device(own: Callable[[], Any] | None, what: str) -> Any:
    if own is None:
        raise ArgumentError(f"spvkit has no {what}; {_ON_THE_HOST}")
    try:
        return own()
    except TypeError as problem:
        reason = problem.message if isinstance(problem, Error) else problem
        raise ArgumentError(f"spvkit's {what} does not take these arguments: {reason}; {_ON_THE_HOST}") from problem


def _array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    what = f"ufunc {ufunc.__name__}" + f".{method}" * (method != "__call__")
    outs = keywords.get("out", ())
    if active_trace() and outs and outs[0] is inputs[0] and isinstance(outs[0], np.ndarray) and _is_from_operator():
        # NumPy could not go on with the written array, so `host += x` rebinds the name to a view on the device.
        inputs = tracing.writable(inputs[0]), *inputs[1:]
        keywords["out"] = inputs[:1]
    counterpart = ufunc_counterpart(ufunc, method)
    own = counterpart and partial(call_ufunc, counterpart, ufunc, method, inputs, dict(keywords))
    return _on_device(own, what)


def _array_function(function: Any, types: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | StructArray | np.ndarray) for kind in types):
        return NotImplemented
    if function in _ABOUT_TYPES:
        arguments, keywords = with_arrays(lambda x: np.empty(0, np.dtype(x.dtype)), (arguments, keywords))
        # The implementation does not come back here, whatever kind of container still holds a device array.
        return getattr(function, "_implementation", function)(*arguments, **keywords)
    counterpart = function_counterpart(function)
    own = counterpart and partial(call_function, counterpart, function, arguments, keywords)
    return _on_device(own, f"{function.__module__}.{function.__name__}")


def ufunc_counterpart(ufunc: np.ufunc, method: str) -> Callable[..., Any] | None:
    if getattr(np, ufunc.__name__, None) is not ufunc:
        return None
    own = getattr(sk, ufunc.__name__, None)
    return own if method == "__call__" else getattr(own, method, None)


def call_ufunc(
    counterpart: Callable[..., Any], ufunc: np.ufunc, method: str, inputs: Any, keywords: dict[str, Any]
) -> Any:
    if len(keywords.get("out", ())) == 1:
        (keywords["out"],) = keywords["out"]
    if method == "__call__" and ufunc in _COMPARISONS and type(inputs[0]) is np.ndarray and not inputs[0].ndim:
        # NumPy has wrapped a scalar, which must not widen the other side.
        inputs = inputs[0][()], *inputs[1:]
    if ufunc is np.matmul and keywords.get("axes") in _AXES_IN_PLACE:
        del keywords["axes"]
    return _call(counterpart, inputs, keywords) if ufunc.signature else counterpart(*inputs, **keywords)


def call_function(counterpart: Callable[..., Any], function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    theirs, own = _parameters(function), list(_parameters(counterpart).values())
    keywords = {key: value for key, value in keywords.items() if key not in theirs or value is not theirs[key].default}
    # NumPy lets its arrays be named, where spvkit takes them by position or under the Array API's names.
    for name, parameter in list(zip(theirs, own, strict=False))[len(arguments) :]:
        if name not in keywords or not (parameter.kind is parameter.POSITIONAL_ONLY or parameter.name not in theirs):
            break
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            arguments = (*arguments, keywords.pop(name))
    return _call(counterpart, arguments, keywords)


@cache
def with_numpy_keywords(own: Any, module: str) -> Any:
    """A public function of the module. It takes the keywords that NumPy's function takes beside a device array."""
    name = own.__name__ if inspect.isfunction(own) and not hasattr(own, "nin") else ""
    theirs = getattr(import_module(module.replace("spvkit", "numpy")), name, None)
    if not callable(theirs):
        return own

    @cache
    def only_numpys() -> frozenset[str]:
        parameters = _parameters(own)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return frozenset()
        named = {key for key, parameter in parameters.items() if parameter.kind is not parameter.POSITIONAL_ONLY}
        return frozenset(_parameters(theirs).keys() - named)

    @wraps(own)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if keywords and not only_numpys().isdisjoint(keywords):
            return call_function(own, theirs, arguments, keywords)
        return own(*arguments, **keywords)

    function.__module__, function.__qualname__ = module, name
    return function


def function_counterpart(function: Any) -> Callable[..., Any] | None:
    if function.__module__ not in _NAMESPACES:
        return None
    inner = _NAMESPACES[function.__module__]
    return getattr(sk if inner is None else attrgetter(inner)(sk), function.__name__, None)


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:
        # Before 2.4, NumPy's functions in C have no signature.
        return {}


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """With keywords as NumPy spells them. One that would change the meaning and is not known here is refused."""
    known, given = _parameters(function), {}
    for key, value in keywords.items():
        name = key if key in known else _RENAMED.get(key, key)
        is_idle = value is None or (isinstance(value, str | bool) and value in _ALWAYS_SO.get(key, ()))
        if name in known or any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
            given[name or key] = value
        elif name and not is_idle:
            raise ArgumentError(f"{function.__name__} has no {key}=")
    return function(*arguments, **given)
