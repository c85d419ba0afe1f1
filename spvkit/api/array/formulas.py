"""The arithmetic that a jitted function does on Python numbers. The host repeats it at each call, with all digits."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from spvkit.base.dtypes import BY_NAME
from spvkit.base.guards import is_same
from spvkit.ir import scalar_ops
from spvkit.ir.meanings import on_python_numbers
from spvkit.runtime.picking import picker

MAX_BITS = 1 << 16
"""Of an integer that a program computes, since a loaded one could otherwise fill the memory."""

ITEM = "array.item"
"""Reads an argument that is an array of one element."""

_OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne neg pos invert index"
_BUILTINS = "abs bool complex float int max min round"
_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees erf erfc exp exp2 expm1 fabs floor "
    "fmod gamma hypot isfinite isinf isnan lgamma log log10 log1p log2 pow radians sin sinh sqrt tan tanh trunc"
)


class Unexpected(Exception):
    """A number takes another branch than it did while the function was traced."""


def _expect(found: Any, wanted: Any) -> None:
    if found is not wanted and not is_same(found, wanted):
        raise Unexpected


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"builtins.{name}": getattr(builtins, name) for name in _BUILTINS.split()},
    **{f"math.{name}": getattr(math, name) for name in _MATH.split()},
    **{f"numpy.{u.__name__}": u for u in vars(np).values() if isinstance(u, np.ufunc) and u.nout == 1},
    **{f"numpy.{name}": dtype.type for name, dtype in BY_NAME.items() if dtype.in_numpy},
    **{f"spvkit.{definition.name}": on_python_numbers(definition) for definition in scalar_ops.KINDS},
    **{f"attribute.{name}": operator.attrgetter(name) for name in ("real", "imag")},
}
"""By the names that a saved program has for them."""
_NOT_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "expect": _expect,
    "type": type,
    "length": lambda array, axis: array.shape[axis],
    ITEM: operator.methodcaller("item"),
}
SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "le": "<=", "ge": ">=", "eq": "==", "ne": "!="}
_INLINE = {f"operator.{name}": f"{{}} {sign} {{}}" for name, sign in SIGNS.items()} | {"length": "{}.shape[{}]"}


class Computation(NamedTuple):
    function: str
    operands: tuple[int, ...]
    """Positions among a call's values: its leaves, then the literals, then what each computation gave."""
    type: str
    """The name of the type that it gave while it was traced."""


class Formulas:
    def __init__(self, leaves: int, literals: Sequence[Any], steps: Sequence[Computation]) -> None:
        self.leaves = leaves
        self.literals = literals
        self.steps = steps
        self._calls = [(function_named(step.function), picker(step.operands)) for step in steps]

    def __call__(self, leaves: Sequence[Any], call: Callable[..., Any] | None = None) -> list[Any]:
        """All of a call's values."""
        if call is None:
            return self._generated(leaves)
        values = [*leaves, *self.literals]
        for function, pick in self._calls:
            values.append(call(function, *pick(values)))
        return values

    @cached_property
    def _generated(self) -> Callable[[Sequence[Any]], list[Any]]:
        first = self.leaves + len(self.literals)
        names = [f"leaves[{at}]" if at < self.leaves else f"v{at}" for at in range(first + len(self.steps))]
        namespace = dict(zip(names[self.leaves :], self.literals, strict=False))
        lines = ["def function(leaves):"]
        for at, step in enumerate(self.steps, first):
            namespace[f"f{at}"], operands = function_named(step.function), [names[each] for each in step.operands]
            call = f"f{at}({', '.join(operands)})"
            if step.function == "expect":
                call = f"None if {' is '.join(operands)} else {call}"
            lines.append(f"v{at} = {_INLINE[step.function].format(*operands) if step.function in _INLINE else call}")
        exec("\n ".join([*lines, f"return [*leaves, {', '.join(names[self.leaves :])}]"]), namespace)
        return cast(Callable[[Sequence[Any]], list[Any]], namespace.pop("function"))

    def unless_unexpected(self, leaves: Sequence[Any], *_: Any) -> list[Any] | None:
        """As a guard. If the arithmetic raises, a new trace does so at the user's line."""
        try:
            return self(leaves)
        except Exception:
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return Formulas, (self.leaves, self.literals, self.steps)


def function_named(name: str) -> Callable[..., Any]:
    return FUNCTIONS.get(name) or _NOT_OF_NUMBERS[name]


def call_within_limit(function: Callable[..., Any], *numbers: Any) -> Any:
    if len(numbers) == 2 and isinstance(numbers[0], int) and isinstance(numbers[1], int):
        a, b = numbers
        growth = {operator.pow: b * (abs(a) // 2).bit_length(), operator.lshift: b, round: -b}.get(function, 0)
        if max(a.bit_length(), b.bit_length(), growth) > MAX_BITS:
            raise OverflowError(f"an integer would have more than {MAX_BITS:,} bits")
    return function(*numbers)
