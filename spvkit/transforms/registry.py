"""The rules of each op, which are functions of arrays. Each also takes the op's attributes by keyword."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.ir.core import Value
from spvkit.ir.opdef import OpDef, op_named
from spvkit.tensor.movement import BROADCAST
from spvkit.tensor.primitives import MAP, tensor_of
from spvkit.tensor.transform_ops import NO_DERIVATIVE, SCALE

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
Arrays: TypeAlias = Sequence[Array]
Tangents: TypeAlias = Sequence[Any]
"""None stands for zeros."""


class Rules:
    """One kind of rule, by the op's name. A map goes by that of its scalar op too. Each is also a decorator."""

    def __init__(self) -> None:
        self._rules: dict[str, Callable[..., Any]] = {}

    def __call__(self, *ops: OpDef | str) -> Callable[[_Rule], _Rule]:
        def register(rule: _Rule) -> _Rule:
            self._rules.update({op if isinstance(op, str) else op.name: rule for op in ops})
            return rule

        return register

    def find(self, definition: OpDef, attributes: Any) -> Callable[..., Any] | None:
        import_module("spvkit.transforms.rules")
        return (definition is MAP and self._rules.get(attributes["op"])) or self._rules.get(definition.name)


jvp_rule = Rules()
"""From the operands, their tangents and the results, to the results' tangents. It may be linear ops only that take a
tangent. Results that it leaves out have none."""
surrogate_rule = Rules()
"""In place of that: the op as another function of its operands, whose derivative is taken."""
transpose_rule = Rules()
"""For an op that is linear in the operands that come as `Linear`. It takes the first result's cotangent, and then
them all. With no other rule, the op must be linear in all its floating operands together."""
batch_rule = Rules()
"""Each operand and result has one more axis, in front. It gives NotImplemented where the decomposition is to serve."""


class Linear:
    """An operand that is not known in a backward pass. It collects its cotangent."""

    def __init__(self, value: Value, totals: dict[Value, Value]) -> None:
        self._value, self._totals = value, totals
        self.dtype, self.shape = value.dtype, tensor_of(value).shape

    def add(self, cotangent: Array) -> None:
        is_real = cotangent.dtype.is_complex and not self.dtype.is_complex
        term = sk.astype(cotangent.real if is_real else cotangent, self.dtype, copy=False)
        self.total = self.total + term if self._value in self._totals else term

    @property
    def total(self) -> Array:
        """So far. A rule that adds to only some elements sets it, which lets that happen in place."""
        return array_or_zeros(self._totals.get(self._value), self._value)

    @total.setter
    def total(self, array: Array) -> None:
        self._totals[self._value] = tracing.tensor(array, self.dtype, self.shape)

    def before_broadcast(self) -> Linear:
        value = self._value
        while value.op and value.op.definition is BROADCAST:
            (value,) = value.op.operands
        return Linear(value, self._totals)


def accumulate(operand: Array | Linear, cotangent: Array) -> None:
    """A known operand stands for a tangent of zeros, and takes none."""
    if isinstance(operand, Linear):
        operand.add(cotangent)


def apply(op: OpDef | str, /, *operands: Any, **attributes: Any) -> Any:
    """The op's result, or the list of them."""
    definition = op_named(op) if isinstance(op, str) else op
    results = tracing.current().create(definition, list(map(tracing.tensor, operands)), attributes)
    return tracing.wrap(results[0]) if len(results) == 1 else list(map(tracing.wrap, results))


def array_or_zeros(value: Value | None, like: Value) -> Array:
    return tracing.wrap(value or tracing.tensor(0, like.dtype, tensor_of(like).shape))


def scaled(tangent: Array, factor: Any) -> Array:
    """The product by which the chain rule goes. An unused element makes no NaN, whatever its derivative."""
    return tracing.wrap(
        tracing.apply(SCALE, *(tracing.tensor(x, tangent.dtype, tangent.shape) for x in (tangent, factor)))
    )


def summed(*terms: Any) -> Any:
    """Of those that are not None."""
    given = [term for term in terms if term is not None]
    return sum(given[1:], given[0]) if given else None


def no_derivative(like: Array, text: str, *tangents: Array) -> Array:
    result: Array = apply(NO_DERIVATIVE, like, *tangents, text=text)
    return result


def is_shared(batched: Array) -> bool:
    """Whether it is the same for every example, so that `batched[0, ...]` stands for it."""
    return bool(batched.size) and not batched.layout.strides[0]


def merged(batched: Array) -> Array:
    """With its first two axes as one."""
    return batched.reshape(batched.shape[0] * batched.shape[1], *batched.shape[2:])
