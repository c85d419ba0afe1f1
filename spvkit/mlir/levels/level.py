"""What a translation of an op may ask of the level at which it runs, and the walk that calls the translations.

A scalar is a Constant, a traced array, or a value of a kernel; an index is also an int or a Linear. A function that is
passed to a level takes a level itself, since it may be run at another one, and more than once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import CompileError, Error
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, constant
from spvkit.ir.meanings import meaning
from spvkit.ir.opdef import REGISTRY, IllFormed, OpDef
from spvkit.mlir.attributes import Space
from spvkit.mlir.dialects.registry import TRANSLATIONS
from spvkit.mlir.ir import Block, Op, Refusal, Type, Value, split
from spvkit.mlir.levels.indices import Index, Linear, Symbol, span, terms
from spvkit.mlir.levels.views import Formula, Shaped, Sizes, Store, View, require_same

Values: TypeAlias = Sequence[Any]
Element: TypeAlias = Callable[["Level", Sequence[Index]], Any]
Turn: TypeAlias = Callable[["Level", Index, Values], Values]
Update: TypeAlias = Callable[["Level", Any], Any]
Arm: TypeAlias = Callable[["Level"], Values]
Step: TypeAlias = Callable[["Level", Values], Values]
"""From the carried values to whether to go on, followed by their next values."""

TRUE, FALSE = constant(True, dtypes.bool), constant(False, dtypes.bool)
MAX_OPS = 1_000_000
_MAX_INDEX_DEPTH = 8
_MALFORMED = (IllFormed, AttributeError, IndexError, KeyError, TypeError, ValueError)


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


class Level(ABC):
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
        self.session.ops += 1
        try:
            if self.session.ops > MAX_OPS:
                raise Refusal(f"is past the limit of {MAX_OPS:,} ops, counted after calls are inlined")
            self.define(op.results, self.results(op, self.values(op.operands)))
        except Refusal as refusal:
            raise refusal.error(f"{op.name} {refusal}", op.location) from None
        except ZeroDivisionError:
            raise CompileError(f"{op.name} divides an index by zero", op.location) from None
        except Error as problem:
            if not problem.location or problem.location.file != op.location.file:
                problem.message, problem.location = f"{op.name}: {problem.message}", op.location
            raise
        except _MALFORMED as problem:
            # Nothing has verified an op in generic form.
            raise CompileError(f"{op.name} is malformed; mlir-opt can say how", op.location) from problem
        finally:
            self.op = outer

    def results(self, op: Op, operands: Values) -> Values:
        translation = TRANSLATIONS[op.name]
        results = translation.run(self, op, *(split(operands, op.segments) if translation.is_grouped else operands))
        return results if isinstance(results, list) else [results] * bool(op.results)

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

    def scalar(self, value: Any, made: dict[Symbol, Any] | None = None) -> Any:
        """Computes an index. Any other scalar is given back."""
        if isinstance(value, int):
            return constant(_fitting(value), dtypes.int32)
        if not isinstance(value, Linear):
            return value
        made = {} if made is None else made
        total = self.scalar(value.constant) if value.constant else None
        for symbol, factor in value.terms.items():
            if symbol not in made:
                operands = [self.scalar(operand, made) for operand in symbol.operands]
                made[symbol] = self(symbol.value, *operands) if operands else symbol.value
            term = made[symbol] if factor == 1 else self("multiply", made[symbol], _fitting(factor))
            total = term if total is None else self("add", total, term)
        return total

    def index(self, value: Any) -> Index:
        if isinstance(value, int):
            return _fitting(value)
        if isinstance(value, Linear):
            is_deep = any(symbol.depth > _MAX_INDEX_DEPTH for symbol in terms(value))
            return Symbol(self.scalar(value), *span(value)).index if is_deep else value
        if value.dtype is not dtypes.int32:
            raise Refusal(f"has a value of {value.dtype} where it needs an index")
        if isinstance(value, Constant):
            return int(value.number)
        return self.session.symbols.setdefault(id(value), Symbol(value)).index

    def less(self, a: Index, b: Index) -> Any:
        low, high = span(a - b)
        return TRUE if high < 0 else FALSE if low >= 0 else self("less", self.scalar(a), self.scalar(b))

    def equal(self, a: Index, b: Index) -> Any:
        low, high = span(a - b)
        return TRUE if a == b else FALSE if low > 0 or high < 0 else self("equal", self.scalar(a), self.scalar(b))

    def all(self, conditions: Sequence[Any]) -> Any:
        result = TRUE
        for condition in conditions:
            result = self("bitwise_and", result, condition)
        return result

    def splat(self, shape: Sizes, value: Any) -> Formula:
        scalar = self.scalar(value)
        return Formula(tuple(shape), scalar.dtype, lambda level, indices: scalar, self, is_uniform=True)

    def undefined(self, shape: Sizes, dtype: DType) -> Formula:
        zero = Constant.of(dtype, bytes(4 * dtype.words))
        return Formula(tuple(shape), dtype, lambda level, indices: zero, self, is_uniform=True, is_undefined=True)

    def load(self, source: Shaped, indices: Sequence[Index], mask: Any = TRUE) -> Any:
        """Where the mask is false, the indices may be anything, and so may the result."""
        return source.element(self, indices) if isinstance(source, Formula) else self.read(source, indices, mask)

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
        """Loops, one inside the other. The body takes a level, the turn of each, and the carried values."""

        def inner(level: Level, turns: tuple[Index, ...], values: Values) -> Values:
            if len(turns) == len(counts):
                return body(level, turns, values)
            count = counts[len(turns)]
            return level.loop(count, values, lambda at, turn, values: inner(at, (*turns, turn), values), is_parallel)

        return inner(self, (), carried)

    def each(self, shape: Sizes, body: Element) -> None:
        """Runs a body, whose writes come last, for every index of a shape."""

        def turn(level: Level, indices: Sequence[Index], nothing: Values) -> Values:
            body(level, indices)
            return nothing

        self.nest(shape, [], turn)

    def require_order(self) -> None:
        """Called before an effect that must happen once for each run of the body around it."""
        return

    @abstractmethod
    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any: ...

    @abstractmethod
    def allocate(self, shape: Sizes, dtype: DType, space: Space | None = None) -> View:
        """A memref in that space; without one, a tensor or a vector."""

    @abstractmethod
    def read(self, source: View, indices: Sequence[Index], mask: Any) -> Any: ...

    @abstractmethod
    def write(self, target: View, indices: Sequence[Index], value: Any, mask: Any = TRUE) -> None: ...

    @abstractmethod
    def atomic(self, target: View, indices: Sequence[Index], kind: str | Update, value: Any) -> Any:
        """Combines the value in by a kind of the kernel IR, or applies a function. Gives the old value."""

    @abstractmethod
    def check(self, condition: Any, message: str) -> None: ...

    @abstractmethod
    def loop(self, count: Index, carried: Values, body: Turn, is_parallel: bool = False) -> Values: ...

    @abstractmethod
    def branch(self, condition: Any, then: Arm, otherwise: Arm) -> Values: ...

    @abstractmethod
    def repeat(self, condition: Any, carried: Values, step: Step) -> Values: ...


def _fitting(number: int) -> int:
    if not dtypes.int32.least <= number <= dtypes.int32.greatest:
        raise Refusal(f"needs the index {number}, but an index has 32 bits")
    return number


def _known(definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any:
    """Folds what sizes and conditions are made of. Floats are left to the compiler."""
    if definition is ops.SELECT and isinstance(operands[0], Constant):
        return operands[1 if operands[0].number else 2]
    if definition in (ops.AND, ops.OR) and result.is_bool:
        for known, other in operands, operands[::-1]:
            if isinstance(known, Constant):
                return other if known.number == (definition is ops.AND) else known
    types = [result, *(operand.dtype for operand in operands)]
    if not all(isinstance(v, Constant) for v in operands) or not all(type.kind in ops.BITS for type in types):
        return None
    with np.errstate(all="ignore"):
        arrays = [np.array([operand.number], operand.dtype.dtype) for operand in operands]
        return constant(meaning(definition, operands[0].dtype, result)(*arrays, **attributes).item(), result)
