"""Python numbers that a launch passes for unannotated parameters. They keep all their digits until they meet a value.

The host repeats the arithmetic among them at each launch, and passes each result in the types that it meets. Integer
arithmetic that fits int32 stays on the device, and the host only checks that it still fits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import OF_PYTHON, DType
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Region, Value
from spvkit.ir.meanings import on_python_numbers
from spvkit.ir.opdef import OpDef
from spvkit.ir.types import MemoryType

_BY_WIDTH = (ops.BIT_COUNT, ops.BIT_REVERSE, ops.NEXTAFTER)
"""Their results depend on the operands' type."""
_TOTAL = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, *ops.COMPARISONS)
_MOST_PRODUCTS = 12
"""With more parameters than this, a product is left to the device, which only rounds it. Push constants are few."""


@dataclass(eq=False)
class Number:
    example: Any
    """Its value in the launch that the kernel is built for."""
    name: str
    definition: OpDef | None = None
    """None for an argument."""
    kind: type = int
    operands: tuple[Any, ...] = ()
    """Numbers and constants, which are converted to `kind`."""
    least: float = -inf
    greatest: float = inf
    """The kernel holds for launches in which it is within these."""

    @cached_property
    def function(self) -> Callable[..., Any]:
        """Of the operands' values."""
        assert self.definition
        function, types = on_python_numbers(self.definition), {type(getattr(x, "example", x)) for x in self.operands}
        is_direct = types == {self.kind} and (self.kind is not int or self.definition in _TOTAL)
        return function if is_direct else partial(_on_any_numbers, function, self.kind)

    def fits(self, dtype: DType) -> bool:
        """For an integer. The kernel then holds only for launches that give the same answer."""
        if self.example < dtype.least:
            self.greatest = min(self.greatest, dtype.least - 1)
        elif self.example > dtype.greatest:
            self.least = max(self.least, dtype.greatest + 1)
        else:
            self.least, self.greatest = max(self.least, dtype.least), min(self.greatest, dtype.greatest)
            return True
        return False

    def allows(self, value: Any) -> bool:
        return type(value) is not int or self.least <= value <= self.greatest

    def own_type(self) -> DType:
        if type(self.example) is not int:
            return OF_PYTHON[type(self.example)]
        return next((dtype for dtype in (dtypes.int32, dtypes.int64) if self.fits(dtype)), dtypes.uint64)


class Passed(NamedTuple):
    """A scalar parameter of the kernel that takes a number."""

    position: int
    number: Number | None
    """None if the kernel does not use it."""
    dtype: DType


class Arithmetic(NamedTuple):
    """What the host does for a launch."""

    arguments: list[tuple[int, Number]]
    """Each with its position among the kernel's scalar parameters."""
    steps: list[Number]
    passed: list[Passed]

    def values(
        self, scalars: Sequence[Any] | Mapping[int, Any], compute: Callable[[Number, list[Any]], Any]
    ) -> dict[Number, Any]:
        found = {number: scalars[position] for position, number in self.arguments}
        for step in self.steps:
            found[step] = compute(step, [found[x] if type(x) is Number else x for x in step.operands])
        return found


def computed(step: Number, operands: Sequence[Any]) -> Any:
    return step.function(*operands)


def _on_any_numbers(function: Callable[..., Any], kind: type, *operands: Any) -> Any:
    try:
        return function(*map(kind, operands))
    except (ArithmeticError, ValueError):
        if kind is not int:
            raise
        return 0  # As on a device, int(inf) and 2 ** -1 are no errors: the kernel may never use them.


class HostNumbers:
    def __init__(self, body: Region) -> None:
        self.of: dict[Value, Number] = {}
        self.default_float = dtypes.float32
        """For floats that meet no other."""
        self.is_guarded = True
        """Whether every launch checks the ranges of the integers. A saved program cannot."""
        self.widening: set[Number] = set()
        """Integers that made a narrower one 64 bits wide. Only a cast may narrow what comes of that."""
        self._body = body
        self._numbers: dict[Any, Number] = {}
        self._parameters: dict[tuple[Number, DType], Value] = {}

    def argument(self, name: str, example: Any) -> Value:
        number = self._numbers[name] = Number(example, name)
        return self._standing_for(number, self.as_type(number, number.own_type(), name))

    def _standing_for(self, number: Number, value: Value) -> Value:
        if type(number.example) is not bool:
            self.of[value] = number
        return value

    def as_type(self, number: Number, dtype: DType, name: str = "") -> Value:
        if (number, dtype) not in self._parameters:
            name = name or f"{number.name}.{len(self._parameters)}"
            self._body.arguments.append(self._parameters.setdefault((number, dtype), Value(dtype, name=name)))
        return self._parameters[number, dtype]

    def combines(self, definition: OpDef, operands: Sequence[Any]) -> bool:
        """Whether the host computes this op."""
        are_numbers = all(x in self.of if isinstance(x, Value) else type(x) in OF_PYTHON for x in operands)
        is_pythons = definition not in _BY_WIDTH and not definition.name.startswith("native.")
        return are_numbers and is_pythons and any(isinstance(x, Value) for x in operands)

    def combined(self, definition: OpDef, kind: type, operands: Sequence[Any], on_device: Callable[[], Value]) -> Value:
        sources = tuple(self.of.get(x, x) for x in operands)
        key = definition, *(x if type(x) is Number else repr(x) for x in sources)
        if (number := self._numbers.get(key)) is None:
            first = next(x for x in sources if type(x) is Number)
            number = self._numbers[key] = Number(None, first.name, definition, kind, sources)
            number.example = computed(number, [getattr(x, "example", x) for x in sources])
        dtype = number.own_type()
        if kind is int:
            is_exact = all(x.type is dtypes.int32 if isinstance(x, Value) else -(2**31) <= x < 2**31 for x in operands)
            is_left = self.is_guarded and is_exact and dtype.bits <= 32
        else:
            is_left = definition in (ops.MULTIPLY, ops.DIVIDE) and len(self._parameters) > _MOST_PRODUCTS
        return self._standing_for(number, on_device() if is_left else self.as_type(number, dtype))

    def finished(self) -> Arithmetic | None:
        """Drops the parameters for results that the kernel does not use."""
        if not self._numbers:
            return None
        used = set(self._uses())
        own = {value: number for (number, _), value in self._parameters.items()}
        self._body.arguments = [v for v in self._body.arguments if v in used or v not in own or "." not in v.name]
        scalars = [value for value in self._body.arguments if not isinstance(value.type, MemoryType)]
        passed = [Passed(at, own[v] if v in used else None, v.dtype) for at, v in enumerate(scalars) if v in own]
        needed = {each.number for each in passed} | {n for n in self._numbers.values() if type(n.example) is int}
        for number in reversed(self._numbers.values()):
            needed.update(number.operands if number in needed else ())
        arguments = [(at, own[value]) for at, value in enumerate(scalars) if value in own and "." not in value.name]
        return Arithmetic(arguments, [n for n in self._numbers.values() if n.definition and n in needed], passed)

    def _uses(self) -> Iterator[Value]:
        for op in self._body.walk():
            yield from op.operands
            for region in op.regions:
                yield from region.yields
