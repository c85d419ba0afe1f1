"""How an array function is defined: once, as a body that runs in a trace."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from spvkit.api.array.arguments import array_dtype
from spvkit.api.array.array import Array, ArrayScalar, as_result
from spvkit.api.array.methods import Flat
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.jit.jit import Jit
from spvkit.api.state.tracer import call_untraced
from spvkit.base.dtypes import float64
from spvkit.compiler.options import Options
from spvkit.runtime.storage import View
from spvkit.tensor.trace import active_trace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
_SEQUENCES = frozenset((list, tuple, range, Flat))


def at_once(body: Callable[..., Any], static: Collection[str] = (), dynamic_sizes: bool = True) -> Jit:
    """For an array function that is called outside a trace."""
    return Jit(body, static, Options(dynamic_sizes=dynamic_sizes), watch=False)


def fused(*operands: str, is_copy: bool = False) -> Callable[[_Function], _Function]:
    """Makes an array function of a body that runs in a trace. The parameters that are not operands are static.

    Outside a trace the function is jitted by itself, with kernels that serve many shapes. It also takes `out=`.
    A result of rank 0 is a scalar, unless it is a copy of an array that is none.
    """

    def decorate(plain: _Function) -> _Function:
        @wraps(plain)
        def body(*arguments: Any, **keywords: Any) -> Any:
            result = plain(*arguments, **keywords)
            return result if is_copy and not isinstance(arguments[0], ArrayScalar) else as_result(result)

        writing = takes_out(body)
        names = [name for name in inspect.signature(writing).parameters if name != "out"]
        positions = list(map(names.index, operands))
        eager: dict[bool, Jit] = {}
        with_out = _count_with_out(plain)

        @wraps(writing)
        def function(*arguments: Any, **keywords: Any) -> Any:
            if len(arguments) == with_out:
                arguments, keywords["out"] = arguments[:-1], arguments[-1]
            if not _SEQUENCES.isdisjoint(map(type, (*arguments, *keywords.values()) if keywords else arguments)):
                given: dict[Any, Any] = {**dict(enumerate(arguments)), **keywords}
                keys = [key for key in (*positions, *operands) if key in given]
                given.update(zip(keys, as_operands(*map(given.get, keys)), strict=True))
                arguments, keywords = tuple(map(given.pop, range(len(arguments)))), given
            has_out = "out" in keywords
            if active_trace():
                return call_untraced(writing if has_out else body, arguments, keywords)
            if has_out not in eager:
                eager[has_out] = at_once(writing if has_out else body, [n for n in names if n not in operands])
            result = eager[has_out].run(arguments, keywords)
            return keywords["out"] if has_out and keywords["out"] is not None else result

        return cast(_Function, function)

    return decorate


def takes_out(body: _Function) -> _Function:
    """Adds NumPy's `out=`: the result is stored in that array, which is returned."""
    with_out = _count_with_out(inspect.unwrap(body))

    @wraps(body)
    def function(*arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if len(arguments) == with_out:
            arguments, out = arguments[:-1], arguments[-1]
        if out is None:
            return body(*arguments, **keywords)
        from spvkit.api.numpy.assignment import store

        store(out, body(*arguments, **keywords), body.__name__)
        return out

    # This is most of the time of importing the array functions, so it is done once for each.
    signature = inspect.signature(body)
    parameters = sorted({**signature.parameters, "out": _OUT}.values(), key=lambda parameter: parameter.kind)
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return cast(_Function, function)


def _count_with_out(plain: Callable[..., Any]) -> int | None:
    """As in NumPy, `out` may follow the last positional argument."""
    return None if plain.__code__.co_flags & inspect.CO_VARARGS else plain.__code__.co_argcount + 1


class Ufunc(Protocol):
    """A function of each element, with NumPy's options and methods."""

    __name__: str
    nin: int
    nout: int
    reduce: Callable[..., Array]
    accumulate: Callable[..., Array]
    reduceat: Callable[..., Array]
    outer: Callable[..., Array]
    at: Callable[..., None]

    def __call__(self, *operands: Any, **options: Any) -> Array: ...


def ufunc(plain: Callable[..., Any], nout: int = 1) -> Ufunc:
    """It stays a Python function, which is the quickest to call. The options and methods load on first use."""
    nin = inspect.unwrap(plain).__code__.co_argcount
    has_out = nout == 1 and hasattr(plain, "__signature__")

    @wraps(plain)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == nin and not keywords:
            return plain(*arguments)
        out = keywords.get("out") if has_out and len(arguments) == nin and len(keywords) == 1 else None
        if type(out) is Array and out.shape == getattr(arguments[0], "shape", None):
            # The usual use of `out=` needs no broadcasting, and this way takes a third less time.
            return plain(*arguments, out=out)
        return _ufuncs().call(function, arguments, keywords)

    def method(name: str) -> Callable[..., Any]:
        return lambda *arguments, **keywords: getattr(_ufuncs(), name)(function, *arguments, **keywords)

    methods = {name: method(name) for name in ("reduce", "accumulate", "reduceat", "outer", "at")}
    vars(function).update(methods, nin=nin, nout=nout, __signature__=_ufunc_signature(nin))
    return cast(Ufunc, function)


@cache
def _ufuncs() -> ModuleType:
    return import_module("spvkit.api.numpy.ufuncs")


@cache
def _ufunc_signature(nin: int) -> inspect.Signature:
    make, options = inspect.Parameter, {"where": True, "dtype": None, "casting": "same_kind"}
    operands = [make(name, make.POSITIONAL_ONLY) for name in (["x"] if nin == 1 else ["x1", "x2"])]
    named = [make(name, make.KEYWORD_ONLY, default=default) for name, default in options.items()]
    return inspect.Signature([*operands, _OUT.replace(kind=make.POSITIONAL_OR_KEYWORD), *named])


def moves_elements(body: _Function) -> _Function:
    """For a function that only moves the elements of its first argument, which may then be an array of structs."""

    @wraps(body)
    def function(x: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if type(x) is StructArray:
            return x.moved(lambda elements: body(elements, *arguments, **keywords))
        return body(x, *arguments, **keywords)

    return cast(_Function, function)


def as_operands(*operands: Any) -> list[Any]:
    """Lists become host arrays, which go to the device of the others. Beside float64 they keep 64 bits."""
    if _SEQUENCES.isdisjoint(map(type, operands)):
        return list(operands)
    from spvkit.api.numpy.creation import host_array

    operands = tuple(operand[:] if type(operand) is Flat else operand for operand in operands)
    arrays = [operand for operand in operands if isinstance(operand, View | np.ndarray)]
    is_wide = any(array_dtype(array, "the array").part is float64 for array in arrays)
    return [
        host_array(operand, keeps_64_bits=is_wide) if type(operand) in _SEQUENCES else operand for operand in operands
    ]
