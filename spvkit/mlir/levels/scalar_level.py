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
from spvkit.mlir.levels.indices import Index, Linear, Symbol, span, terms

Values: TypeAlias = Sequence[Any]
TRUE, FALSE = constant(True, dtypes.bool), constant(False, dtypes.bool)
_MAX_INDEX_DEPTH = 8


class ScalarLevel(ABC):
    """A scalar is a Constant, a traced array, or a value of a kernel. An index is also an int or a Linear."""

    def __init__(self, symbols: dict[int, Symbol]) -> None:
        self._symbols = symbols

    @abstractmethod
    def emit(self, definition: OpDef, operands: Values, attributes: dict[str, DType], result: DType) -> Any: ...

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
        return self._symbols.setdefault(id(value), Symbol(value)).index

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
