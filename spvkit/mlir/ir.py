"""MLIR as the translator sees it: plain data, with typed attributes and nothing of xDSL."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple, TypeVar

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, Error
from spvkit.base.location import Location
from spvkit.ir.opdef import IllFormed
from spvkit.mlir.attributes import Space

_Item = TypeVar("_Item")


class Refusal(Exception):
    """Valid or not, this cannot be compiled. Whoever knows the op adds its name and location."""

    def __init__(self, message: str, error: type[Error] = CompileError) -> None:
        super().__init__(message)
        self.error = error


@contextmanager
def blaming(name: str, location: Location) -> Iterator[None]:
    """Gives whatever goes wrong inside the name and the place of an op, unless it has those of an inner one."""
    try:
        yield
    except Refusal as refusal:
        raise refusal.error(f"{name} {refusal}", location) from None
    except Error as problem:
        if not problem.location or problem.location.file != location.file:
            problem.message, problem.location = f"{name}: {problem.message}", location
        raise
    except ZeroDivisionError:
        raise CompileError(f"{name} divides an index by zero", location) from None
    except RecursionError:
        raise CompileError(f"{name} is nested too deeply", location) from None
    except (IllFormed, AttributeError, IndexError, KeyError, StopIteration, TypeError, ValueError) as problem:
        # No verifier has seen the op, so its parts may not fit together.
        raise CompileError(f"{name} is malformed; mlir-opt can say how", location) from problem


class Type(NamedTuple):
    kind: Literal["scalar", "tensor", "vector", "memref", "other"]
    element: DType
    """A signless integer is the signed type, and i1 is bool."""
    shape: tuple[int | None, ...] | None = ()
    """None for a size that is dynamic, and in place of the whole for an unranked type."""
    space: Space = Space.DEFAULT
    has_layout: bool = False
    """Whether it is a memref that pins its elements to other places than a dense array has them."""
    is_strided: bool = False
    """Whether it is a memref that leaves its offset and all its strides open."""
    problem: str = ""
    """Why a type of the kind "other" is not supported."""

    @property
    def dtype(self) -> DType:
        """What holds an element on the device."""
        return held_as(self.element)

    @property
    def is_index(self) -> bool:
        return self.kind == "scalar" and self.element is dtypes.index

    @property
    def static_shape(self) -> tuple[int, ...]:
        if self.shape is None or None in self.shape:
            raise Refusal(f"needs a static shape, not {self}")
        return tuple(size for size in self.shape if size is not None)

    def __str__(self) -> str:
        if self.kind == "scalar":
            return str(self.element)
        sizes = ["*"] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.kind}<{'x'.join([*sizes, str(self.element)])}>"


def held_as(element: DType) -> DType:
    """An index has 64 bits, as on MLIR's CPU runner."""
    return dtypes.int64 if element is dtypes.index else element


def scalar_type(element: DType) -> Type:
    return Type("scalar", element)


@dataclass(eq=False)
class Value:
    type: Type
    name: str = ""
    op: Op | None = field(default=None, repr=False)


@dataclass(eq=False)
class Block:
    """Once its branches are structured, a region is one of these, or None if it is empty."""

    arguments: list[Value]
    ops: list[Op] = field(default_factory=list)

    @property
    def end(self) -> Op | None:
        """The terminator, which custom syntax may leave out."""
        return self.ops[-1] if self.ops and self.ops[-1].name in TERMINATORS else None

    @property
    def body(self) -> list[Op]:
        return self.ops[:-1] if self.end else self.ops

    @property
    def yields(self) -> list[Value]:
        return self.end.operands if self.end else []

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in filter(None, op.regions):
                yield from region.walk()

    def add(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[Type],
        location: Location,
        regions: Sequence[Block | None] = (),
        **attributes: Any,
    ) -> list[Value]:
        op = Op(name, list(operands), attributes, location, list(regions))
        op.results = [Value(type, op=op) for type in types]
        self.ops.append(op)
        return op.results


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    attributes: dict[str, Any]
    location: Location
    regions: list[Block | None] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    segments: tuple[int, ...] = ()
    """How many operands each of its groups has."""

    @property
    def type(self) -> Type:
        return self.results[0].type

    @property
    def region(self) -> Block:
        if not self.regions or self.regions[0] is None:
            raise Refusal("needs a region")
        return self.regions[0]

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.attributes:
            raise Refusal(f"needs the attribute {attribute}")
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)


def split(items: Sequence[_Item], sizes: Sequence[int]) -> list[list[_Item]]:
    if sum(sizes) != len(items):
        raise Refusal(f"has {len(items)} items in groups of {list(sizes)}")
    return [list(items[start:stop]) for start, stop in pairwise(accumulate(sizes, initial=0))]


TERMINATORS = {
    *(f"{dialect}.yield" for dialect in ("scf", "affine", "linalg", "tensor", "vector")),
    *("func.return", "scf.condition", "scf.reduce", "scf.reduce.return", "scf.forall.in_parallel"),
    *("memref.alloca_scope.return", "memref.atomic_yield", "cf.br", "cf.cond_br", "cf.switch", "ub.unreachable"),
}
