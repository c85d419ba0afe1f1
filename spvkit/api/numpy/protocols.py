"""NumPy's functions on device arrays: each runs as its twin in spvkit, or is refused."""

from __future__ import annotations

import dis
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.trees import flatten, unflatten
from spvkit.api.numpy.counterparts import call_function, call_ufunc, function_twin, ufunc_twin
from spvkit.api.numpy.index_keys import parts_of
from spvkit.api.numpy.scattering import write_at
from spvkit.base.errors import ArgumentError, Error
from spvkit.base.location import user_frame
from spvkit.tensor.trace import active_trace

_TO_THE_HOST = (np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string, np.array_repr, np.array_str)
"""Their purpose is to bring elements to the host."""
_ABOUT_TYPES = (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj)
"""They read no element, and their callers expect NumPy's own answer."""
_ON_THE_HOST = "to have NumPy compute it on the host, pass np.asarray(x)"
_COMBINES = (np.add, np.multiply, np.minimum, np.maximum)


def _with_arrays(convert: Callable[[Array], Any], tree: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    return unflatten(structure, (convert(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves))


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
    if method == "at" and isinstance(inputs[0], Array):
        if ufunc not in _COMBINES:
            raise ArgumentError(f"at takes add, multiply, minimum and maximum, not {ufunc.__name__}; {_ON_THE_HOST}")
        return write_at(inputs[0], parts_of(inputs[1]), inputs[2], ufunc.__name__)
    outs = keywords.get("out", ())
    if active_trace() and outs and outs[0] is inputs[0] and isinstance(outs[0], np.ndarray) and _is_from_operator():
        # NumPy could not go on with the written array, so `host += x` rebinds the name to a view on the device.
        inputs = tracing.writable(inputs[0]), *inputs[1:]
        keywords["out"] = inputs[:1]
    twin = ufunc_twin(ufunc, method)
    own = twin and partial(call_ufunc, twin, ufunc, method, inputs, dict(keywords))
    return _on_device(own, what)


def _array_function(function: Any, types: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if function in _TO_THE_HOST or function in _ABOUT_TYPES:
        convert = np.asarray if function in _TO_THE_HOST else lambda x: np.empty(0, x.dtype.dtype)
        arguments, keywords = _with_arrays(convert, (arguments, keywords))
        # The implementation does not come back here, whatever kind of container still holds a device array.
        return getattr(function, "_implementation", function)(*arguments, **keywords)
    twin = function_twin(function)
    own = twin and partial(call_function, twin, function, arguments, keywords)
    return _on_device(own, f"{function.__module__}.{function.__name__}")
