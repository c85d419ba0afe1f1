"""Ways to steer a derivative: `stop_gradient`, `checkpoint` and `custom_vjp`. Where none is taken, they add nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from inspect import signature
from types import MethodType
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array, as_result
from spvkit.api.array.traced_numbers import is_scalar
from spvkit.api.array.trees import CONTAINERS, Structure, flatten, leaf_names, leaves_like, unflatten
from spvkit.base.errors import ArgumentError, ShapeError
from spvkit.ir.core import Region, Value
from spvkit.tensor.primitives import tensor_of
from spvkit.tensor.shapes import as_integers
from spvkit.tensor.trace import Trace, active_trace
from spvkit.tensor.transform_ops import CHECKPOINT, CUSTOM_ARGUMENTS, CUSTOM_VJP, STOP_GRADIENT
from spvkit.transforms.interpreter import is_inexact
from spvkit.transforms.wrapping import as_tensor, is_tensor


def _differentiated_trace() -> Trace | None:
    return trace if (trace := active_trace()) and trace.derivatives else None


def _may_have_tangent(leaf: Any) -> bool:
    return isinstance(leaf, Array) and not is_scalar(leaf) and leaf.dtype.part.is_float


def stop_gradient(x: Any, /) -> Any:
    """A copy of the arrays, which derivatives take to be constant."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Array | np.ndarray) or is_scalar(leaf):
            return leaf
        if not _differentiated_trace():
            return sk.copy(leaf)
        return as_result(tracing.wrap(tracing.apply(STOP_GRADIENT, tracing.tensor(leaf))))

    leaves: list[Any] = []
    return unflatten(flatten(x, leaves, CONTAINERS), map(stopped, leaves))


class _Wrapper:
    """A function with another's name and signature, which may also be a method."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ArgumentError(f"{type(self).__name__} takes a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


class checkpoint(_Wrapper):
    """The same function, but a backward pass computes its insides again, in place of keeping them."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not (trace := _differentiated_trace()):
            return self._function(*arguments, **keywords)
        with trace.recording() as recording:
            result = self._function(*arguments, **keywords)
        recording.resume(trace.create(CHECKPOINT, [], {}, [recording.body]))
        return result


class custom_vjp(_Wrapper):
    """A function whose derivative you give, with `defvjp`. That is how a kernel gets one.

    The arguments at `nondiff_argnums` may be any objects. They come first in a call of the backward function.
    """

    _used_attributes = ("_passes",)

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(function)
        self._fixed = sorted(as_integers(nondiff_argnums, "nondiff_argnums"))
        self._passes: tuple[Callable[..., Any], ...] = ()

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward` takes the function's arguments, and returns its result and whatever `backward` needs.

        `backward(saved, cotangent)` returns a tuple with a cotangent, or None, for each argument.
        """
        self._passes = forward, backward

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not (trace := _differentiated_trace()):
            return self._function(*arguments, **keywords)
        name = getattr(self._function, "__name__", "the function")
        if not self._passes:
            raise ArgumentError(f"{name} has no derivative yet; call its defvjp(forward, backward)")
        given, leaves = self._positional(name, arguments, keywords), list[Any]()
        fixed = [given[at] for at in self._fixed]
        structure = flatten(tuple(x for at, x in enumerate(given) if at not in self._fixed), leaves, CONTAINERS)
        active = [at for at, leaf in enumerate(leaves) if _may_have_tangent(leaf)]
        if not active:
            return self._function(*arguments, **keywords)
        inputs = [tracing.tensor(leaves[at]) for at in active]
        for at, value in zip(active, trace.create(CUSTOM_ARGUMENTS, inputs, {}), strict=True):
            leaves[at] = as_result(tracing.wrap(value))
        others = iter(unflatten(structure, iter(leaves)))
        # The derivative that uses these passes does not look into them, so the function may call itself there.
        with trace.differentiated(-1):
            pair = self._passes[0](*(x if at in self._fixed else next(others) for at, x in enumerate(given)))
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise ArgumentError(f"the forward pass of {name} must return a pair: the result, and what to save")
            results: list[Any] = []
            returned = flatten(pair[0], results, CONTAINERS)
            tensors = {at: tracing.tensor(leaf) for at, leaf in enumerate(results) if is_tensor(leaf)}
            outputs = {at: value for at, value in tensors.items() if is_inexact(value)}
            with trace.inside(Region([Value(value.type) for value in outputs.values()])) as backward:
                own = dict(zip(outputs, map(tracing.wrap, backward.arguments), strict=True))
                cotangent = unflatten(
                    returned, (as_result(own[at]) if at in own else None for at in range(len(results)))
                )
                found = _cotangents(name, structure, self._passes[1](*fixed, pair[1], cotangent))
                backward.yields = list(map(partial(_fitted, name), map(found.__getitem__, active), inputs))
        for at, value in zip(
            outputs, trace.create(CUSTOM_VJP, [*outputs.values(), *inputs], {}, [backward]), strict=True
        ):
            results[at] = as_result(tracing.wrap(value))
        return unflatten(returned, iter(results))

    def _positional(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = signature(self._function).bind(*arguments, **keywords)
        except TypeError as mismatch:
            raise ArgumentError(f"{name}: {mismatch}") from None
        given, named = bound.args, set(bound.kwargs)
        bound.apply_defaults()
        if named.intersection(bound.kwargs) or not all(0 <= at < len(bound.args) for at in self._fixed):
            raise ArgumentError(
                f"custom_vjp needs arguments of {name} that have positions, and nondiff_argnums among them"
            )
        # The passes need not know of options that were left out, such as a ufunc's `out`.
        with suppress(TypeError):
            signature(self._passes[0]).bind(*bound.args)
            return bound.args
        return given


def _cotangents(name: str, structure: Structure, returned: Any) -> list[Any]:
    """One for each leaf of the arguments."""
    assert structure
    if not isinstance(returned, tuple | list) or len(returned) != len(structure.children):
        raise ArgumentError(
            f"the backward pass of {name} must return a tuple with a cotangent for each of its "
            f"{len(structure.children)} arguments"
        )
    what = f"an argument of {name} and its cotangent"
    pairs = zip(structure.children, returned, strict=True)
    return [
        x
        for own, tree in pairs
        for x in ([None] * len(leaf_names(own, "")) if tree is None else leaves_like(own, tree, what))
    ]


def _fitted(name: str, cotangent: Any, argument: Value) -> Value:
    shape = tensor_of(argument).shape
    if cotangent is not None and (own := tensor_of(as_tensor(cotangent, "a cotangent")).shape) != shape:
        raise ShapeError(f"the backward pass of {name} gives a cotangent of shape {own} for an argument of {shape}")
    return tracing.tensor(0 if cotangent is None else cotangent, argument.dtype, shape)
