"""Scalars and indices at either level."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, constant
from spvkit.ir.meanings import meaning
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.mlir.ir import Refusal
from spvkit.mlir.levels.indices import Index, Linear, Symbol, is_wide, may_wrap, offset, span, terms

Values: TypeAlias = Sequence[Any]
TRUE, FALSE = constant(True, dtypes.bool), constant(False, dtypes.bool)
_MAX_INDEX_DEPTH = 8


def wrapped(number: int, dtype: DType) -> Constant:
    return constant(number & 1 if dtype.is_bool else (number - dtype.least) % 2**dtype.bits + dtype.least, dtype)


def index_type(*indices: Index) -> DType:
    return dtypes.int64 if any(map(is_wide, indices)) else dtypes.int32


class ScalarLevel(ABC):
    """A scalar is a Constant, a traced array, or a value of a kernel. An index is also an int or a Linear.

    An index has 64 bits, and is computed in 32 where its range shows that they are enough.
    """

    def __init__(self, symbols: dict[int, Symbol]) -> None:
        self._symbols = symbols

    @abstractmethod
    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any: ...

    @abstractmethod
    def check(self, condition: Any, text: str, *shown: Any, error: str = "assert") -> None:
        """The text has a field for each value that is shown."""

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
        return self.cast(self.computed(value, index_type(value)), dtypes.int64)

    def computed(self, index: Index, dtype: DType = dtypes.int32, made: dict[Any, Any] | None = None) -> Any:
        """The low bits of an index. 32 are enough for an address, which is in bounds only if it fits."""
        made = {} if made is None else made
        total = wrapped(offset(index), dtype) if offset(index) or not terms(index) else None
        for symbol, factor in terms(index).items():
            if (symbol, dtype) not in made:
                made[symbol, dtype] = self.cast(self._symbol(symbol, dtype, made), dtype)
            term = made[symbol, dtype] if factor == 1 else self("multiply", made[symbol, dtype], wrapped(factor, dtype))
            total = term if total is None else self("add", total, term)
        return total

    def _symbol(self, symbol: Symbol, dtype: DType, made: dict[Any, Any]) -> Any:
        if not symbol.operands:
            return symbol.value
        own = dtypes.int32 if not symbol.is_wide else dtype if symbol.value == "multiply" else dtypes.int64
        return self(symbol.value, *(self.computed(operand, own, made) for operand in symbol.operands))

    def index(self, value: Any) -> Index:
        if isinstance(value, int):
            return int(wrapped(value, dtypes.int64).number)
        if isinstance(value, Linear):
            if may_wrap(value):
                return Symbol(self.scalar(value)).index
            is_deep = any(symbol.depth > _MAX_INDEX_DEPTH for symbol in terms(value))
            return Symbol(self.computed(value, index_type(value)), *span(value)).index if is_deep else value
        if value.dtype not in (dtypes.int32, dtypes.int64):
            raise Refusal(f"has a value of {value.dtype} where it needs an index")
        if isinstance(value, Constant):
            return int(value.number)
        return self._symbols.setdefault(id(value), Symbol(value)).index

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
