"""The table from ATen's ops to array functions, which eager calls and compiled graphs share. `ops` fills it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch._decomp import decomposition_table

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import is_traced, value_of
from spvkit.base.dtypes import DType
from spvkit.base.errors import Error

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Key = torch._C.DispatchKey
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
Promotion = Literal["result", "common"]


class MissingOpError(Error, NotImplementedError):
    def __init__(self, op: Any, reason: str = "") -> None:
        super().__init__(f"spvkit has no {op}{reason}; nothing falls back to the CPU")


class NeedsElements(Exception):
    """An op cannot be traced, since Python must see a tensor's elements."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    promotion: Promotion | None
    takes_numbers: bool
    waits: bool


RULES: dict[Any, Rule] = {}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
"""Ours, written in PyTorch. They come before a rule, to which they can leave a call by returning NotImplemented."""
STEPWISE: set[Any] = set()
"""The ops whose decompositions an eager call runs op by op."""
LIBRARY = torch.library.Library("spvkit", "DEF")


def rule(
    names: str, promotion: Promotion | None = None, takes_numbers: bool = False, waits: bool = False
) -> Callable[[_Function], _Function]:
    """Enters a function of arrays for these ops. A name with no overload stands for all that have no `out=`.

    The function names the arguments that it wants as the schema does, and has defaults for those that an overload
    lacks. `x` and `y` are the first two, whatever their names; `out` has the shape and type of the first result; and
    `rng` is a generator. Each result is then cast to PyTorch's type for it, and reshaped or broadcast to its shape.
    For an op in place, the result is the new value.

    With a `promotion`, the operands come in the result's type, or in the type that `x` and `y` have in common.
    If it `takes_numbers`, Scalars are run-time arguments of an eager call. If it `waits`, it runs outside any trace.
    """

    def enter(function: _Function) -> _Function:
        parameters = tuple(inspect.signature(function).parameters)
        RULES.update(dict.fromkeys(overloads(names), Rule(function, parameters, promotion, takes_numbers, waits)))
        return function

    return enter


def decomposition(names: str, stepwise: bool = False) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        DECOMPOSITIONS.update(dict.fromkeys(overloads(names), function))
        STEPWISE.update(overloads(names) if stepwise else ())
        return function

    return enter


def overloads(names: str) -> Iterator[Any]:
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        name, _, overload = name.partition(".")
        packet = getattr(getattr(torch.ops, namespace or "aten"), name)
        if overload:
            yield getattr(packet, overload)
        else:
            yield from (op for op in _dispatched(packet) if not (outs_of(op) or is_implicit(op)))


def _dispatched(packet: Any) -> list[Any]:
    """Without those that only TorchScript has."""
    return [op for name in packet.overloads() if torch._C._dispatch_has_kernel((op := getattr(packet, name)).name())]


def has_kernel(op: Any, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def is_implicit(op: Any) -> bool:
    """Whether PyTorch expands it before autograd, which a kernel of ours would prevent."""
    return has_kernel(op, _Key.CompositeImplicitAutograd) and not has_kernel(op, _Key.CPU)


@cache
def outs_of(op: Any) -> tuple[str, ...]:
    return tuple(argument.name for argument in op._schema.arguments if argument.is_out)


@cache
def is_in_place(op: Any) -> bool:
    name = op._opname
    return bool(op._schema.is_mutable and (name.startswith("__i") if name.endswith("__") else name.endswith("_")))


def variants_of(op: Any) -> list[Any]:
    """The ops in place and with `out=` whose functional form this is."""
    in_place = getattr(torch.ops.aten, f"{op._opname}_", None)
    kin = _dispatched(op.overloadpacket) + (_dispatched(in_place) if in_place else [])
    return [other for other in kin if other._schema.is_mutable and functional_form(other) is op]


@cache
def functional_form(op: Any) -> Any:
    """For an op in place or with `out=`, the one that returns its results, if there is one."""

    def inputs(each: Any) -> list[str]:
        kept = (a for a in each._schema.arguments if not (a.is_out or (a.kwarg_only and a.name in _FACTORY_OPTIONS)))
        return [str(argument.type) for argument in kept]

    if op.namespace != "aten" or not (is_in_place(op) or outs_of(op)):
        return None
    name = op._opname if outs_of(op) else op._opname.replace("__i", "__") if "__" in op._opname else op._opname[:-1]
    others = _dispatched(packet) if (packet := getattr(torch.ops.aten, name, None)) else []
    return next(
        (other for other in others if other is not op and not outs_of(other) and inputs(other) == inputs(op)), None
    )


def keeps_storage(op: Any) -> bool:
    """Whether it stands for a write to a view, and so copies the whole storage around its operand."""
    return op._opname in ("as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter")


def portable_kernel(op: Any) -> Any:
    """The key of the op's C++ kernel for every device. One that only calls each device's `out=` kernel is of no use."""
    if has_kernel(op, _Key.CompositeImplicitAutograd):
        return _Key.CompositeImplicitAutograd
    if has_kernel(op, _Key.CompositeExplicitAutogradNonFunctional) and not has_kernel(op, _Key.CPU):
        return _Key.CompositeExplicitAutogradNonFunctional
    if not has_kernel(op, _Key.CompositeExplicitAutograd):
        return None
    outs = (other for other in _dispatched(op.overloadpacket) if outs_of(other) and has_kernel(other, _Key.CPU))
    return None if any(functional_form(other) is op for other in outs) else _Key.CompositeExplicitAutograd


@cache
def pytorchs_expansion(op: Any, is_symbolic: bool = False) -> Callable[..., Any] | None:
    """The op in terms of others, from PyTorch's C++ if it is there for every device, or else from its Python.

    Only the Python is sure to take symbolic sizes.
    """
    if is_symbolic and op in decomposition_table and not is_implicit(op):
        return decomposition_table.get(op)
    if key := portable_kernel(op):
        return lambda *arguments, **keywords: op._op_dk(key, *arguments, **keywords)
    return decomposition_table.get(op)


def named_arguments(op: Any, arguments: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """All that the schema has, in its order."""
    return {
        own.name: arguments[at] if at < len(arguments) else keywords.get(own.name, own.default_value)
        for at, own in enumerate(op._schema.arguments)
    }


def apply_rule(found: Rule, named: dict[str, Any], **extras: Any) -> Any:
    known = {**named, **dict(zip("xy", named.values(), strict=False)), "start_from": named.get("from"), **extras}
    return found.function(**{name: known[name] for name in found.parameters if name in known})


def write_outs(op: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """An op with `out=`, as its functional form and copies."""
    functional, keywords = functional_form(op), dict(keywords)
    outs = [keywords.pop(name) for name in outs_of(op)]
    for own in functional._schema.arguments:
        if own.kwarg_only and own.name in ("dtype", "device") and keywords.get(own.name) is None:
            keywords[own.name] = getattr(outs[0], own.name)
    results = functional(*arguments, **keywords)
    for out, result in zip(outs, results if len(outs) > 1 else [results], strict=True):
        for target, value in zip(out, result, strict=True) if isinstance(out, list) else [(out, result)]:
            require_castable(value, target)
            if target.device != value.device:
                raise RuntimeError(
                    f"Expected out tensor to have device {value.device}, but got {target.device} instead"
                )
            (target if target.shape == value.shape else target.resize_(value.shape)).copy_(value)
    return None if not op._schema.returns else tuple(outs) if len(outs) > 1 else outs[0]


def require_castable(value: torch.Tensor, target: torch.Tensor) -> None:
    if not torch.can_cast(value.dtype, target.dtype):
        raise RuntimeError(f"result type {value.dtype} can't be cast to the desired output type {target.dtype}")


def wide(dtype: DType) -> DType:
    """The type in which PyTorch computes."""
    return sk.float32 if dtype.is_float and dtype.bits < 32 else dtype


def typed(value: Any, dtype: DType) -> Array:
    """An array or a number, cast as PyTorch would."""
    if isinstance(value, Array) and not is_traced(value):
        is_projected = value.dtype.is_complex and not (dtype.is_complex or dtype.is_bool)
        return sk.astype(value.real if is_projected else value, dtype, copy=False)
    if dtype.is_bool:
        value = bool(value != 0)
    elif dtype.is_integer:
        value = math.trunc(value) if isinstance(value_of(value), float) else value
        value = value % 2**dtype.bits if dtype.least == 0 else value
    return tracing.wrap(tracing.tensor(value, dtype))


def widened(x: Array) -> Array:
    return typed(x, wide(x.dtype))
