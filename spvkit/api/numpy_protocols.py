"""NumPy's functions on device arrays: each runs as its twin in spvkit, or on the host with a warning."""

from __future__ import annotations

import dis
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from spvkit.api.array import Array
from spvkit.api.index_keys import parts_of
from spvkit.api.numpy_twins import call_function, call_ufunc, function_twin, ufunc_twin
from spvkit.api.scattering import write_at
from spvkit.api.trees import flatten, unflatten
from spvkit.base.errors import ArgumentError, CompileError, Error
from spvkit.base.location import user_frame
from spvkit.tensor.trace import active_trace

_TO_THE_HOST = (np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string, np.array_repr, np.array_str)
"""Their purpose is to bring elements to the host."""
_ABOUT_TYPES = (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj)
"""They read no element, and their callers expect NumPy's own answer."""
_COMBINES = (np.add, np.multiply, np.minimum, np.maximum)


class HostWarning(UserWarning):
    """NumPy computed on the host from a device array, because spvkit has no such function or form of it."""


def _with_arrays(convert: Callable[[Array], Any], tree: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    return unflatten(structure, (convert(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves))


def _is_from_operator() -> bool:
    frame = user_frame()
    return frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def _read_only(x: Array) -> np.ndarray[Any, Any]:
    """A write to the download would be lost, so NumPy is made to refuse it."""
    host = np.asarray(x)
    host.flags.writeable = False
    return host


def _either(own: Callable[[], Any] | None, numpys: Callable[..., Any], what: str, *given: Any) -> Any:
    """On the device where spvkit takes the call, and otherwise as NumPy would run it without these protocols."""
    refusal: Exception | None = None
    if own:
        try:
            return own()
        except (TypeError, ValueError) as problem:
            if active_trace():
                raise
            refusal = problem
    if active_trace():
        raise CompileError(f"{what} is not available on a device, so a jitted function cannot use it")
    arguments, keywords = _with_arrays(_read_only, given)
    try:
        result = numpys(*arguments, **keywords)
    except (TypeError, ValueError):
        if isinstance(refusal, Error):
            raise refusal from None
        raise
    reason = refusal.message if isinstance(refusal, Error) else refusal or "spvkit has no such function"
    frame = user_frame()
    assert frame, "NumPy called in"
    text = f"{what} ran on the host ({reason}); pass np.asarray(x) to say that this is meant"
    warnings.warn_explicit(
        text,
        HostWarning,
        frame.f_code.co_filename,
        frame.f_lineno,
        frame.f_globals.get("__name__"),
        frame.f_globals.setdefault("__warningregistry__", {}),
    )
    return result


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    what = f"the ufunc {ufunc.__name__}" + f".{method}" * (method != "__call__")
    if method == "at" and isinstance(inputs[0], Array):
        if ufunc not in _COMBINES:
            raise ArgumentError(f"{what} cannot write a device array; add, multiply, minimum and maximum can")
        return write_at(inputs[0], parts_of(inputs[1]), inputs[2], ufunc.__name__)
    outs = keywords.get("out", ())
    # `host += x` rebinds the name to a device array: under jit, NumPy could not go on with the written array.
    if outs and outs[0] is inputs[0] and isinstance(outs[0], np.ndarray) and _is_from_operator():
        del keywords["out"]
    twin = ufunc_twin(ufunc, method)
    own = twin and partial(call_ufunc, twin, ufunc, method, inputs, dict(keywords))
    return _either(own, getattr(ufunc, method), what, inputs, keywords)


def array_function(function: Any, types: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    # The implementation does not come back here, whatever kind of container still holds a device array.
    numpys = getattr(function, "_implementation", function)
    if function in _TO_THE_HOST or function in _ABOUT_TYPES:
        convert = np.asarray if function in _TO_THE_HOST else lambda x: np.empty(0, x.dtype.dtype)
        arguments, keywords = _with_arrays(convert, (arguments, keywords))
        return numpys(*arguments, **keywords)
    twin = function_twin(function)
    own = twin and partial(call_function, twin, function, arguments, keywords)
    return _either(own, numpys, f"{function.__module__}.{function.__name__}", arguments, keywords)
