"""The table of element types."""

from __future__ import annotations

import builtins
import math
import struct
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from spvkit.base.errors import DTypeError, OutOfRangeError
from spvkit.base.float_formats import FloatFormat

if TYPE_CHECKING:
    import numpy as np

Category: TypeAlias = Literal["bool", "int", "uint", "float", "complex", "packed"]
Number: TypeAlias = Any
"""A Python bool, int, float or complex."""

BY_NAME: dict[str, DType] = {}
_PYTHON_TYPES = {"bool": builtins.bool, "float": float, "complex": complex}
_WORD_CODES = {"bool": "I", "int32": "i", "uint32": "I", "float32": "f"}
_ML_DTYPES_FLAGS = 64
_IN_NUMPY = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"


class DType:
    """An element type: a dtype for arrays, an annotation and a cast in kernels, and the IR's scalar type."""

    # The hash is a slot that holds a C callable, since types are keys on every hot path.
    __slots__ = ("__dict__", "__hash__", "__weakref__")

    def __init__(
        self,
        name: str,
        category: Category,
        bits: int,
        format: FloatFormat | None = None,
        part: DType | None = None,
        host: str | None = None,
    ) -> None:
        BY_NAME[name] = self
        self.name = name
        self.category = category
        self.kind = "V" if category == "packed" else category[0]
        """NumPy's letter for the category."""
        self.bits = bits
        self.itemsize = -(-bits // 8)
        self.words = -(-bits // 32)
        self.format = format
        self.part = part or self
        """The type of a complex number's real and imaginary parts; of any other type, itself."""
        self.host = host or name
        """The name of the NumPy or ml_dtypes type that holds it on the host."""
        self.is_bool = category == "bool"
        self.is_integer = category in ("int", "uint")
        self.is_float = category == "float"
        self.is_complex = category == "complex"
        self.is_basic = name in _WORD_CODES
        """Whether every device has it in registers."""
        self.in_numpy = name in _IN_NUMPY.split()
        self.code = _WORD_CODES.get(name, "I" if bits <= 32 else f"{4 * self.words}s")
        """The `struct` format of what `passed` gives."""
        self.passed_as = name if self.code in ("i", "f") else "uint32" + f"[{self.words}]" * (self.words > 1)
        """The type of its member in the block of push constants."""
        self.python_type: builtins.type[Number] = _PYTHON_TYPES.get(category, int)
        self.zero = self.python_type(0)
        self.one = self.python_type(1)
        self.least, self.greatest = self._range()
        self.__hash__ = (id(self) if host else self._numpy_hash()).__index__  # type: ignore[method-assign]

    def _numpy_hash(self) -> int:
        """That of the host's type, which equals this one. It is worked out from the same fields, with no import."""
        kind = self.kind if self.in_numpy or self.is_complex or self.name == "float8_e5m2" else "V"
        order = "|" if self.in_numpy and self.itemsize == 1 else "<"
        flags = 0 if self.in_numpy else _ML_DTYPES_FLAGS
        return hash((kind.encode(), order.encode(), flags, self.itemsize, self.part.itemsize))

    def _range(self) -> tuple[Number, Number]:
        if format := self.part.format:
            greatest = math.inf if format.specials == "ieee" else format.greatest_finite
            return -greatest if format.is_signed else format.least_positive, greatest
        if self.category == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return (False, True) if self.is_bool else (0, (1 << self.bits) - 1)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The host's type. The name is NumPy's protocol: it makes `np.dtype(sk.float32)` work."""
        import numpy as np

        if BY_NAME[self.host].in_numpy:
            return np.dtype(self.host)
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.host))
        return narrow

    @property
    def type(self) -> Any:
        """NumPy's scalar type, which libraries such as Dask ask a dtype for."""
        return self.dtype.type

    @property
    def element(self) -> DType:
        return self

    @property
    def accumulator(self) -> DType:
        """The type in which arithmetic on it is done, and its sums are kept."""
        if self.is_basic or self.part.bits == 64:
            return self
        return {"int": int32, "uint": uint32, "float": float32, "complex": complex64}.get(self.category, self)

    def identity(self, combine: str) -> Number:
        """The value from which a reduction by that scalar op starts."""
        if combine == "bitwise_and":
            return -1 if self.category == "int" else self.greatest
        return {"multiply": self.one, "minimum": self.greatest, "maximum": self.least}.get(combine, self.zero)

    def __call__(self, value: Any) -> Any:
        """NumPy's scalar or array of this type. An array on a device stays there."""
        return value.astype(self) if hasattr(type(value), "layout") else self.dtype.type(value)

    def __eq__(self, other: object) -> builtins.bool:
        return self is (other if isinstance(other, DType) else _find(other))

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
        except (OverflowError, ValueError, TypeError):
            raise OutOfRangeError(f"{what} is {number}, which does not fit {self}") from None
        if self.python_type is int and not self.least <= value <= self.greatest:
            raise OutOfRangeError(f"{what} is {number}, outside {self}'s range of {self.least} to {self.greatest}")
        if self is float32 and abs(value) >= _FLOAT32_OVERFLOW:
            return math.copysign(math.inf, value)
        return value

    def encode(self, number: Number, what: str = "the number") -> bytes:
        """The bits of the nearest value, in whole little-endian words with zeros above."""
        value = self.fit(number, what)
        if self.is_basic:
            return struct.pack("<" + self.code, value)
        if self.python_type is int:
            return int(value % (1 << self.bits)).to_bytes(4 * self.words, "little")
        import numpy as np

        if self.format and self.format.padding and math.isfinite(value):
            exponent = max(math.frexp(value)[1] - 1, 1 - self.format.bias) - self.format.mantissa_bits
            value = math.copysign(round(math.ldexp(value, -exponent)) * 2.0**exponent, value)
        with np.errstate(all="ignore"):
            return np.array(value).astype(self.dtype).tobytes().ljust(4, b"\0")

    def decode(self, bits: bytes) -> Number:
        if self.is_basic:
            return self.python_type(struct.unpack("<" + self.code, bits)[0])
        if self.python_type is int:
            return (int.from_bytes(bits, "little") - self.least) % (1 << self.bits) + self.least
        import numpy as np

        return self.python_type(np.frombuffer(bits, self.dtype)[0])

    def passed(self, number: Number, what: str = "the number") -> Any:
        """A number as it is packed into push constants, where all but the basic types travel as words."""
        if self.is_basic:
            return self.fit(number, what)
        bits = self.encode(number, what)
        return bits if self.words > 1 else int.from_bytes(bits, "little")


# Half a step past the greatest finite float32: from here on a number rounds to infinity.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


def _float(name: str, format: FloatFormat, host: str | None = None) -> DType:
    return DType(name, "float", format.bits, format, host=host)


# Where two types hold the same values, promotion takes the one that stands first.
bool = DType("bool", "bool", 8)
int2, int4, int8, int16, int32, int64 = (DType(f"int{bits}", "int", bits) for bits in (2, 4, 8, 16, 32, 64))
uint2, uint4, uint8, uint16, uint32, uint64 = (DType(f"uint{bits}", "uint", bits) for bits in (2, 4, 8, 16, 32, 64))
index = DType("index", "int", 32, host="int32")
float16 = _float("float16", FloatFormat(5, 10, 15))
bfloat16 = _float("bfloat16", FloatFormat(8, 7, 127))
float32 = _float("float32", FloatFormat(8, 23, 127))
float64 = _float("float64", FloatFormat(11, 52, 1023))
tfloat32 = _float("tfloat32", FloatFormat(8, 10, 127, padding=13), host="float32")
flex32 = _float("flex32", FloatFormat(8, 23, 127), host="float32")
float8_e4m3fn = _float("float8_e4m3fn", FloatFormat(4, 3, 7, "nan_at_top"))
float8_e5m2 = _float("float8_e5m2", FloatFormat(5, 2, 15))
float8_e4m3fnuz = _float("float8_e4m3fnuz", FloatFormat(4, 3, 8, "nan_at_negative_zero"))
float8_e5m2fnuz = _float("float8_e5m2fnuz", FloatFormat(5, 2, 16, "nan_at_negative_zero"))
float8_e8m0fnu = _float("float8_e8m0fnu", FloatFormat(8, 0, 127, "nan_at_top", is_signed=False))
float6_e2m3fn = _float("float6_e2m3fn", FloatFormat(2, 3, 1, "none"))
float6_e3m2fn = _float("float6_e3m2fn", FloatFormat(3, 2, 3, "none"))
float4_e2m1fn = _float("float4_e2m1fn", FloatFormat(2, 1, 1, "none"))
float4_e2m1fn_x2 = DType("float4_e2m1fn_x2", "packed", 8, host="uint8")
complex32, complex64, complex128 = (
    DType(f"complex{2 * part.bits}", "complex", 2 * part.bits, part=part) for part in (float16, float32, float64)
)

OF_PYTHON: dict[type, DType] = {builtins.bool: bool, int: int32, float: float32, complex: complex64}
"""What Python's numbers and their types stand for in kernels."""
DEFAULTS = OF_PYTHON | {int: int64}
"""The same in array code. `set_default_dtype` changes the float and the complex type."""


def _numpy_name(spelling: Any) -> str | None:
    import numpy as np

    try:
        return None if spelling is None else str(np.dtype(spelling).name)
    except (TypeError, ValueError, SyntaxError):
        return None


def _find(spelling: Any) -> DType | None:
    if isinstance(spelling, type) and spelling in DEFAULTS:
        return DEFAULTS[spelling]
    return (isinstance(spelling, str) and BY_NAME.get(spelling)) or BY_NAME.get(_numpy_name(spelling) or "")


def as_dtype(spelling: Any) -> DType:
    """The element type that a spvkit dtype, a NumPy dtype, a name or a Python type stands for."""
    if isinstance(spelling, DType):
        return spelling
    if found := _find(spelling):
        return found
    name = _numpy_name(spelling)
    raise DTypeError(f"element type {name} is not supported" if name else f"{spelling!r} is not an element type")


def kernel_dtype(spelling: Any) -> DType:
    """`as_dtype` for kernels, where `int` and `float` have 32 bits whatever the defaults of arrays are."""
    return (isinstance(spelling, type) and OF_PYTHON.get(spelling)) or as_dtype(spelling)


def scalar_dtype(scalar: Any) -> DType | None:
    """The type of a NumPy scalar, or None for one of 64 bits.

    NumPy makes those from any Python number, as in `np.sqrt(2)`, so they count as Python numbers and widen nothing.
    """
    dtype = as_dtype(scalar.dtype)
    return None if dtype.part.bits == 64 else dtype
