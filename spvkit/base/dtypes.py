"""The table of element types, and the rules of promotion."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from spvkit.base.errors import DTypeError, OutOfRangeError

if TYPE_CHECKING:
    import numpy as np

Kind: TypeAlias = Literal["bool", "int", "uint", "float"]
Number: TypeAlias = builtins.bool | int | float


class DType:
    """An element type: a dtype for arrays, an annotation and a cast in kernels, and the IR's scalar type."""

    def __init__(self, name: str, kind: Kind, bits: int, code: str, least: Number, greatest: Number) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.itemsize = bits // 8
        self.code = code
        """The `struct` format character of a value in a register, where a bool is a whole word."""
        self.least = least
        self.greatest = greatest
        self.is_bool = kind == "bool"
        self.is_integer = kind in ("int", "uint")
        self.is_float = kind == "float"
        self.python_type: type[Number] = builtins.bool if self.is_bool else float if self.is_float else int
        self.zero = self.python_type(0)
        self.one = self.python_type(1)
        self._numpy: np.dtype[Any] | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's twin. The name is NumPy's protocol: it makes `np.dtype(sk.float32)` work."""
        if self._numpy is None:
            import numpy as np

            self._numpy = np.dtype(self.name)
        return self._numpy

    @property
    def element(self) -> DType:
        return self

    def __call__(self, value: Any) -> Any:
        return self.dtype.type(value)

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, DType):
            return self is other
        return _find(other) is self

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"spvkit.{self.name}"

    def fit(self, number: Number, what: str = "the number") -> Number:
        """A Python number as this type's kind of number; an integer that the type cannot hold is refused."""
        try:
            value = self.python_type(number)
        except (OverflowError, ValueError):
            raise OutOfRangeError(f"{what} is {number}, which does not fit {self}") from None
        if self.is_integer and not self.least <= value <= self.greatest:
            raise OutOfRangeError(f"{what} is {number}, outside {self}'s range of {self.least} to {self.greatest}")
        if self.is_float and abs(value) >= _FLOAT32_OVERFLOW:
            return math.copysign(math.inf, value)
        return value


# Half a step past the greatest finite float32: from here on a number rounds to infinity.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

bool = DType("bool", "bool", 8, "I", False, True)
int32 = DType("int32", "int", 32, "i", -(2**31), 2**31 - 1)
uint32 = DType("uint32", "uint", 32, "I", 0, 2**32 - 1)
float32 = DType("float32", "float", 32, "f", -math.inf, math.inf)

BY_NAME = {dtype.name: dtype for dtype in (bool, int32, uint32, float32)}
OF_PYTHON: dict[type, DType] = {builtins.bool: bool, int: int32, float: float32}
_RANK = {"bool": 0, "int": 1, "uint": 1, "float": 2}


def _numpy_name(spelling: Any) -> str | None:
    import numpy as np

    try:
        return None if spelling is None else str(np.dtype(spelling).name)
    except (TypeError, ValueError, SyntaxError):
        return None


def _find(spelling: Any) -> DType | None:
    if isinstance(spelling, type) and spelling in OF_PYTHON:
        return OF_PYTHON[spelling]
    return BY_NAME.get(_numpy_name(spelling) or "")


def as_dtype(spelling: Any) -> DType:
    """The element type that a spvkit dtype, a NumPy dtype, a name or a Python type stands for."""
    if isinstance(spelling, DType):
        return spelling
    if found := _find(spelling):
        return found
    name = _numpy_name(spelling)
    problem = f"element type {name} is not supported" if name else f"{spelling!r} is not an element type"
    raise DTypeError(f"{problem}; spvkit has {', '.join(BY_NAME)}")


def promote(a: DType, b: DType) -> DType:
    """The type of an operation on two typed values. It is never wider than both."""
    if a is not b and _RANK[a.kind] == _RANK[b.kind]:
        raise DTypeError(f"{a} and {b} have no common type of 32 bits; cast one of them")
    return a if _RANK[a.kind] >= _RANK[b.kind] else b


def promote_weak(typed: DType, weak: DType) -> DType:
    """The type of an operation on a typed value and a Python number, whose default type is `weak`."""
    return typed if _RANK[typed.kind] >= _RANK[weak.kind] else weak


def common_type(typed: list[DType], weak: list[DType]) -> DType:
    """Promotion over any number of operands, whatever their order."""
    ranked = sorted(typed, key=lambda dtype: -_RANK[dtype.kind])
    result = ranked[0] if ranked else bool
    for dtype in weak:
        result = promote_weak(result, dtype)
    for dtype in ranked:
        result = promote(result, dtype)
    return result
