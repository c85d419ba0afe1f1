"""The data structures of the IR.

A value is defined once, and is visible after its definition in its own region and the regions nested there.
Regions have no jumps: each runs to its end and yields values to the op that holds it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from spvkit.base.dtypes import DType, Number, int32
from spvkit.base.location import UNKNOWN, Location
from spvkit.ir.lengths import Length, Scope
from spvkit.ir.types import Type

if TYPE_CHECKING:
    from spvkit.ir.opdef import OpDef

Attributes: TypeAlias = Mapping[str, Any]
"""Each is a bool, an int, a str, a DType or a tuple of ints, as the op's definition says."""


class Value:
    """The result of an op, or an argument of a region."""

    __slots__ = ("__weakref__", "name", "op", "type")

    def __init__(self, type: Type, op: Op | None = None, name: str = "") -> None:
        self.type = type
        self.op = op
        self.name = name

    @property
    def dtype(self) -> DType:
        return self.type.element

    def __repr__(self) -> str:
        return f"<{self.name or (self.op.definition.name if self.op else 'argument')}: {self.type}>"


class Constant(Value):
    """A scalar literal. It is interned and belongs to no region."""

    __slots__ = ("bits", "number")

    def __init__(self, dtype: DType, bits: bytes) -> None:
        super().__init__(dtype)
        self.bits = bits
        self.number: Any = dtype.decode(bits)

    @staticmethod
    def of(dtype: DType, bits: bytes) -> Constant:
        return _constants.get((dtype, bits)) or _constants.setdefault((dtype, bits), Constant(dtype, bits))

    @staticmethod
    def zero(dtype: DType) -> Constant:
        return Constant.of(dtype, bytes(4 * dtype.words))

    def __repr__(self) -> str:
        return f"{self.number!r}:{self.type}"


_constants: WeakValueDictionary[tuple[DType, bytes], Constant] = WeakValueDictionary()


class LengthValue(Value):
    """A length that varies, as an int32. Like a constant, it belongs to no region."""

    __slots__ = ("number",)

    def __init__(self, length: Length) -> None:
        super().__init__(int32, name=length.text)
        self.number: Any = length


def integer(number: Any) -> Value:
    """An int32 for an int or a length."""
    if type(number) is not Length or not int32.least <= number <= int32.greatest:
        return constant(number, int32)
    value: Value = number.scope.once(_length_value, number)
    return value


def _length_value(_: Scope, length: Length) -> Value:
    return LengthValue(length)


def constant(number: Number, dtype: DType) -> Constant:
    return Constant.of(dtype, dtype.encode(number))


class Region:
    __slots__ = ("arguments", "ops", "yields")

    def __init__(self, arguments: Sequence[Value] = ()) -> None:
        self.arguments = list(arguments)
        self.ops: list[Op] = []
        self.yields: list[Value] = []

    def empty_copy(self) -> Region:
        """A region with no ops, and new arguments like this one's."""
        return Region([Value(argument.type, name=argument.name) for argument in self.arguments])

    def walk(self) -> Iterator[Op]:
        """Every op, each before the ops nested in it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Op:
    __slots__ = ("attributes", "definition", "location", "operands", "regions", "results")

    def __init__(
        self,
        definition: OpDef,
        operands: Sequence[Value],
        attributes: Attributes,
        regions: Sequence[Region],
        result_types: Sequence[Type],
        location: Location,
    ) -> None:
        self.definition = definition
        self.operands = tuple(operands)
        self.attributes = attributes
        self.regions = tuple(regions)
        self.results = tuple([Value(type, self) for type in result_types])
        self.location = location


@dataclass(eq=False, repr=False, slots=True)
class Function:
    """A kernel, a tensor function or a library function. Its parameters are its body's arguments.

    A kernel has the attribute `workgroup_size`, and `groups` if it is only ever launched on that grid. The scalar
    parameters at the positions `spec_parameters` are specialization constants, whose bits default to `spec_defaults`.
    `by_address` asks for loads through device addresses where those pay, and `subgroup_size` says that all are full.
    `has_tiles` says that it was written with tiles, whose accesses are worth more effort to widen.
    Each line of `arrays` and of `sites` is a string that the module carries for whoever launches it. `structs` and
    `places` are described in `layouts`.
    """

    name: str
    body: Region
    attributes: Attributes = field(default_factory=dict)
    location: Location = UNKNOWN

    def with_body(self, body: Region) -> Function:
        return Function(self.name, body, self.attributes, self.location)

    def __str__(self) -> str:
        from spvkit.ir.printer import print_function

        return print_function(self)
