"""What a translation of an op may ask of the level at which it runs, and the walk that calls the translations.

A function that is passed to a level takes a level itself, since it may be run at another one, and more than once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from spvkit.api.array import tracing
from spvkit.api.numpy.checks import bounds_text
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, constant
from spvkit.ir.lengths import varies
from spvkit.ir.meanings import meaning
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.mlir.attributes import Space
from spvkit.mlir.dialects.registry import TRANSLATIONS
from spvkit.mlir.ir import Block, Op, Refusal, Type, Value, blaming, split
from spvkit.mlir.levels import indices as algebra
from spvkit.mlir.levels.indices import Index, Linear, Symbol, form, highest, is_wide, span, terms
from spvkit.mlir.levels.views import Formula, Shaped, Sizes, Store, View, require_same, room_for, writable

Values: TypeAlias = Sequence[Any]
TRUE, FALSE = constant(True, dtypes.bool), constant(False, dtypes.bool)
_MAX_INDEX_DEPTH = 8

Element: TypeAlias = Callable[["Level", Sequence[Index]], Any]
LoopBody: TypeAlias = Callable[["Level", Index, Values], Values]
Update: TypeAlias = Callable[["Level", Any], Any]
Arm: TypeAlias = Callable[["Level"], Values]
Step: TypeAlias = Callable[["Level", Values], Values]
"""From the carried values to whether to go on, followed by their next values."""

_MAX_STEPS = 1_000_000
"""Ops translated, with every unrolled iteration and every attempt at a kernel."""


def wrapped(number: int, dtype: DType) -> Constant:
    return constant(number & 1 if dtype.is_bool else (number - dtype.least) % 2**dtype.bits + dtype.least, dtype)


def _integer(number: int, dtype: DType) -> Any:
    """A length that varies is an array, which a kernel takes as a scalar."""
    if varies(number) and dtype.least <= number <= dtype.greatest:
        return tracing.wrap(tracing.tensor(number, dtype))
    return wrapped(number, dtype)


def index_type(*indices: Index) -> DType:
    return dtypes.int64 if any(map(is_wide, indices)) else dtypes.int32


@dataclass
class Session:
    """What the levels of one translation share."""

    captured: Callable[[Op, np.ndarray[Any, Any]], Any]
    """Gives the array that holds a constant or a global."""
    values: dict[Value, Any] = field(default_factory=dict)
    stores: dict[Op, Store] = field(default_factory=dict)
    symbols: dict[int, Symbol] = field(default_factory=dict)
    """By the id of the scalar, which the symbol keeps alive."""
    iteration: Sequence[Index] = ()
    """That of the linalg op whose body is running."""
    ops: int = 0
    copies: int = 1
    """How often an op counts. An unrolled loop pays in its first iteration, so too long a one is refused at once."""


class Level(ABC):
    """A scalar is a Constant, a traced array, or a value of a kernel. An index is also an int or a Linear.

    An index has 64 bits, and is computed in 32 where its range shows that they are enough.
    """

    def __init__(self, session: Session, op: Op) -> None:
        self.session = session
        self.op = op

    def run(self, block: Block | None, arguments: Values = ()) -> list[Any]:
        """Gives the operands of the terminator."""
        if block is None:
            return []
        self.define(block.arguments, arguments)
        self.run_ops(block)
        return self.values(block.yields)

    def run_ops(self, block: Block) -> None:
        for op in block.body:
            self.translate(op)

    def values(self, names: Sequence[Value]) -> list[Any]:
        return [self.session.values[name] for name in names]

    def define(self, names: Sequence[Value], values: Values) -> None:
        if len(names) != len(values):
            raise Refusal(f"has {len(values)} values where {len(names)} are needed")
        for name, value in zip(names, values, strict=True):
            self.session.values[name] = self._as(name.type, value)

    def _as(self, type: Type, value: Any) -> Any:
        if type.is_index:
            return self.index(value)
        if value is None:
            return None
        value = self.scalar(value) if type.kind == "scalar" else value
        if value.dtype is not type.dtype or isinstance(value, View | Formula) == (type.kind == "scalar"):
            raise Refusal(f"has a value of {value.dtype} where it declares {type}")
        if type.kind != "scalar" and type.shape is not None:
            require_same(value.shape, type.shape)
        return value

    def translate(self, op: Op) -> None:
        outer, self.op = self.op, op
        self.session.ops += self.session.copies
        try:
            with blaming(op.name, op.location):
                if self.session.ops > _MAX_STEPS:
                    raise Refusal(f"is past the limit of {_MAX_STEPS:,} ops for a function with its loops unrolled")
                self.define(op.results, self.results(op, self.values(op.operands)))
        finally:
            self.op = outer

    def results(self, op: Op, operands: Values) -> Values:
        translation = TRANSLATIONS[op.name]
        results = translation.run(self, op, *(split(operands, op.segments) if translation.is_grouped else operands))
        return results if isinstance(results, list) else [results] * bool(op.results)

    # Scalars and indices

    def __call__(self, name: str, *operands: Any, **attributes: DType) -> Any:
        """A scalar op. A Python number takes the type of the last operand that has one."""
        definition = REGISTRY[name]
        dtype = next(operand.dtype for operand in reversed(operands) if hasattr(operand, "dtype"))
        operands = tuple(operand if hasattr(operand, "dtype") else constant(operand, dtype) for operand in operands)
        (result,) = definition.result_types([operand.dtype for operand in operands], attributes, ())
        known = _known(definition, operands, attributes, result.element)
        return self.emit(definition, operands, attributes, result.element) if known is None else known

    def cast(self, value: Any, to: DType) -> Any:
        return value if value.dtype is to else self("cast", value, to=to)

    def scalar(self, value: Any) -> Any:
        """Computes an index. Any other scalar is given back."""
        if not isinstance(value, int | Linear):
            return value
        return self.cast(self.exact(value), dtypes.int64)

    def computed(self, index: Index, dtype: DType = dtypes.int32, made: dict[Any, Any] | None = None) -> Any:
        """The low bits of an index. 32 are enough for an address, which is in bounds only if it fits."""
        made = {} if made is None else made
        total = (
            _integer(form(index).offset, dtype)
            if varies(form(index).offset) or form(index).offset or not terms(index)
            else None
        )
        for symbol, factor in terms(index).items():
            if (symbol, dtype) not in made:
                made[symbol, dtype] = self.cast(self._symbol(symbol, dtype, made), dtype)
            term = (
                made[symbol, dtype] if factor == 1 else self("multiply", made[symbol, dtype], _integer(factor, dtype))
            )
            total = term if total is None else self("add", total, term)
        return total

    def exact(self, index: Index) -> Any:
        """In the narrowest type that holds it."""
        return self.computed(index, index_type(index))

    def saturated(self, index: Index) -> Any:
        """In 32 bits. Wrapping could turn a bad index into a good one."""
        return self("saturating_cast", self.exact(index), to=dtypes.int32) if is_wide(index) else self.exact(index)

    def _symbol(self, symbol: Symbol, dtype: DType, made: dict[Any, Any]) -> Any:
        if not symbol.operands:
            return symbol.value
        own = dtypes.int32 if not symbol.is_wide else dtype if symbol.value == "multiply" else dtypes.int64
        return self(symbol.value, *(self.computed(operand, own, made) for operand in symbol.operands))

    def index(self, value: Any) -> Index:
        if isinstance(value, int):
            return value if varies(value) and abs(value) < 2**63 else int(wrapped(value, dtypes.int64).number)
        if isinstance(value, Linear):
            if algebra.may_wrap(value):
                return Symbol(self.scalar(value)).index
            is_deep = any(symbol.depth > _MAX_INDEX_DEPTH for symbol in terms(value))
            return Symbol(self.exact(value), *span(value)).index if is_deep else value
        if value.dtype not in (dtypes.int32, dtypes.int64):
            raise Refusal(f"has a value of {value.dtype} where it needs an index")
        if isinstance(value, Constant):
            return int(value.number)
        return self.session.symbols.setdefault(id(value), Symbol(value)).index

    def less(self, a: Index, b: Index) -> Any:
        low, high = span(a - b)
        return TRUE if high < 0 else FALSE if low >= 0 else self._compared("less", a, b)

    def equal(self, a: Index, b: Index) -> Any:
        low, high = span(a - b)
        return TRUE if a == b else FALSE if low > 0 or high < 0 else self._compared("equal", a, b)

    def _compared(self, name: str, *indices: Index) -> Any:
        return self(name, *(self.computed(index, index_type(*indices)) for index in indices))

    def all(self, conditions: Sequence[Any]) -> Any:
        result = TRUE
        for condition in conditions:
            result = self("bitwise_and", result, condition)
        return result

    # Tensors, vectors and memrefs

    def splat(self, shape: Sizes, value: Any) -> Formula:
        scalar = self.scalar(value)
        return Formula(tuple(shape), scalar.dtype, lambda level, indices: scalar, self, is_uniform=True)

    def undefined(self, shape: Sizes, dtype: DType) -> Formula:
        zero = Constant.zero(dtype)
        return Formula(tuple(shape), dtype, lambda level, indices: zero, self, is_uniform=True, is_undefined=True)

    def load(self, source: Shaped, indices: Sequence[Index], mask: Any = TRUE) -> Any:
        """Where the mask is false, the indices may be anything, and so may the result."""
        if isinstance(source, Formula):
            return source.element(self, indices)
        if not source.store.choice:
            return self.read(source, indices, mask)
        loaded = [self.load(*way) for way in self._ways(source, indices, mask)]
        return self("select", source.store.choice.condition, *loaded)

    def write(self, target: View, indices: Sequence[Index], value: Any, mask: Any = TRUE) -> None:
        if not target.store.choice:
            self.put(writable(target), indices, value, mask)
            return
        for memref, place, is_chosen in self._ways(target, indices, mask):
            self.write(memref, place, value, is_chosen)

    def is_inside(self, indices: Sequence[Index], shape: Sequence[Index]) -> Any:
        pairs = zip(indices, shape, strict=True)
        return self.all([test for index, size in pairs for test in (self.less(-1, index), self.less(index, size))])

    def inside(self, indices: Sequence[Index], shape: Sizes, mask: Any = TRUE) -> list[Index]:
        """The indices, checked where the mask is true. A level may know more of those that it gives back."""
        if len(indices) != len(shape):
            raise Refusal(f"has {len(indices)} indices for {len(shape)} axes")
        return [
            index if span(index)[0] >= 0 > highest(index - size) else self.checked(index, size, axis, mask)
            for axis, (index, size) in enumerate(zip(indices, shape, strict=True))
        ]

    def checked(self, index: Index, size: Index, axis: int, mask: Any) -> Index:
        holds = self("bitwise_or", self.is_inside([index], [size]), self("bitwise_invert", mask))
        shown = [self.exact(each) for each in (index, size)]
        self.check(holds, f"{self.op.name}: {bounds_text(axis)}", *shown, error="index")
        return index

    def _ways(self, view: View, indices: Sequence[Index], mask: Any) -> list[tuple[View, Sequence[Index], Any]]:
        """For each memref of a choice: where the element is in it, and whether it is the one."""
        assert view.store.choice
        (condition, memrefs), place = view.store.choice, view.place(indices)
        if view.frame != (frame := room_for(memrefs[0].shape)):
            place = algebra.unflattened(algebra.flattened(place, view.frame), frame)
        conditions = condition, self("bitwise_invert", condition)
        return [(memref, place, self.all([mask, own])) for memref, own in zip(memrefs, conditions, strict=True)]

    def fill(self, target: View, element: Element) -> View:
        self.each(target.shape, lambda level, indices: level.write(target, indices, element(level, indices)))
        return target

    def assign(self, target: View, source: Shaped) -> View:
        require_same(source.shape, target.shape)
        return self.fill(target, lambda level, indices: level.load(source, indices))

    def generate(self, shape: Sizes, dtype: DType, element: Element) -> View:
        return self.fill(self.allocate(shape, dtype), element)

    def copy(self, source: Shaped, keeps: bool = True) -> View:
        target = self.allocate(source.shape, source.dtype)
        is_undefined = isinstance(source, Formula) and source.is_undefined
        return self.assign(target, source) if keeps and not is_undefined else target

    def stored(self, source: Shaped) -> View:
        return source if isinstance(source, View) else self.copy(source)

    def destination(self, tensor: Shaped, keeps: bool = True) -> View:
        """Memory in which to build a new tensor. If it `keeps`, that starts with the elements of this one."""
        return self.copy(tensor, keeps)

    def inserted(self, source: Shaped, tensor: Shaped, part: Callable[[View], View]) -> View:
        self.assign(part(result := self.destination(tensor)), source)
        return result

    def nest(self, counts: Sizes, carried: Values, body: Callable[..., Values], is_parallel: bool = False) -> Values:
        """Loops, one inside the other. The body takes a level, the counter of each, and the carried values."""

        def inner(level: Level, counters: tuple[Index, ...], values: Values) -> Values:
            if len(counters) == len(counts):
                return body(level, counters, values)
            count = counts[len(counters)]
            return level.loop(
                count, values, lambda at, counter, values: inner(at, (*counters, counter), values), is_parallel
            )

        return inner(self, (), carried)

    def each(self, shape: Sizes, body: Element) -> None:
        """Runs a body, whose writes come last, for every index of a shape."""

        def iterate(level: Level, indices: Sequence[Index], nothing: Values) -> Values:
            body(level, indices)
            return nothing

        self.nest(shape, [], iterate)

    def require_order(self) -> None:
        """Called before an effect that must happen once for each run of the body around it."""
        return

    # What each level does in its own way

    @abstractmethod
    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any: ...

    @abstractmethod
    def check(self, condition: Any, text: str, *shown: Any, error: str = "assert") -> None:
        """The text has a field for each value that is shown."""

    @abstractmethod
    def allocate(self, shape: Sizes, dtype: DType, space: Space | None = None) -> View:
        """A memref in that space; without one, a tensor or a vector."""

    @abstractmethod
    def read(self, source: View, indices: Sequence[Index], mask: Any) -> Any: ...

    @abstractmethod
    def put(self, target: View, indices: Sequence[Index], value: Any, mask: Any) -> None: ...

    @abstractmethod
    def atomic(self, target: View, indices: Sequence[Index], kind: str | Update, value: Any) -> Any:
        """Combines the value in by a kind of the kernel IR, or applies a function. Gives the old value."""

    @abstractmethod
    def loop(self, count: Index, carried: Values, body: LoopBody, is_parallel: bool = False) -> Values: ...

    @abstractmethod
    def branch(self, condition: Any, then: Arm, otherwise: Arm) -> Values: ...

    @abstractmethod
    def repeat(self, condition: Any, carried: Values, step: Step) -> Values: ...


def _known(definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any:
    """Folds what sizes and conditions are made of. Floats are left to the compiler."""
    if definition is ops.SELECT and isinstance(operands[0], Constant):
        return operands[1 if operands[0].number else 2]
    if definition in (ops.AND, ops.OR) and result.is_bool:
        for known, other in operands, operands[::-1]:
            if isinstance(known, Constant):
                return other if known.number == (definition is ops.AND) else known
    types = [result, *(operand.dtype for operand in operands)]
    if not all(isinstance(v, Constant) for v in operands) or not all(type.category in ops.BITS for type in types):
        return None
    with np.errstate(all="ignore"):
        arrays = [np.array([operand.number], operand.dtype.dtype) for operand in operands]
        return constant(meaning(definition, operands[0].dtype, result)(*arrays, **attributes).item(), result)
