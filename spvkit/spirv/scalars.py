"""Scalar types, and the literals that hold their values."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple, TypeAlias

from spvkit.spirv.binary import Op
from spvkit.spirv.declarations import enum_name
from spvkit.spirv.operands import Words

Number: TypeAlias = bool | int | float

_ENCODINGS = {"BFloat16KHR": "bfloat16", "Float8E4M3EXT": "float8_e4m3fn", "Float8E5M2EXT": "float8_e5m2"}
_FRACTION_BITS = {"float16": 10, "float32": 23, "float64": 52, "bfloat16": 7, "float8_e4m3fn": 3, "float8_e5m2": 2}


class Scalar(NamedTuple):
    name: str
    """As spvkit's element types are named: "float32", "uint8", "bool"."""
    kind: str
    """One of bool, int, uint and float."""
    bits: int

    @property
    def words(self) -> int:
        return max(1, (self.bits + 31) // 32)

    def wrap(self, number: int) -> int:
        number &= (1 << self.bits) - 1
        return number - (1 << self.bits) if self.kind == "int" and number >> (self.bits - 1) else number

    def value(self, words: Words) -> Number | None:
        """None for a literal of the wrong length or of an unknown encoding."""
        if len(words) != self.words or self.kind == "bool":
            return None
        bits = self.wrap(_joined(words))
        if self.kind != "float":
            return bits
        return self._float(bits) if self.name in _FRACTION_BITS else None

    def text(self, words: Words) -> str | None:
        """The literal as assembly that gives the same words back; None when only the raw words can."""
        value, bits = self.value(words), _joined(words)
        if value is None or self.bits > 64:
            return None
        if isinstance(value, int):
            return str(value) if value % (1 << 32 * len(words)) == bits else None
        if bits >> self.bits:
            return None
        _, exponent, _, greatest_exponent = self._split(bits)
        if exponent <= greatest_exponent:
            return repr(shortest(value, self)).removesuffix(".0")
        # The 8-bit formats each use the top exponent in their own way, and assemblers don't follow them exactly.
        return self._not_finite(bits) if self.bits >= 16 else None

    def _split(self, bits: int) -> tuple[int, int, int, int]:
        """The sign, the unbiased exponent, the fraction, and the greatest exponent of an IEEE finite number."""
        fraction_bits = _FRACTION_BITS[self.name]
        bias = (1 << self.bits - fraction_bits - 2) - 1
        exponent = (bits >> fraction_bits & 2 * bias + 1) - bias
        return bits >> self.bits - 1, exponent, bits & (1 << fraction_bits) - 1, bias

    def _float(self, bits: int) -> float:
        sign, exponent, fraction, bias = self._split(bits)
        fraction_bits = _FRACTION_BITS[self.name]
        # E4M3 has no infinity: it spends the top exponent on finite numbers, but for one NaN.
        if exponent > bias and (self.name != "float8_e4m3fn" or fraction == 7):
            magnitude = math.nan if fraction else math.inf
        elif exponent == -bias:
            magnitude = math.ldexp(fraction, 1 - bias - fraction_bits)
        else:
            magnitude = math.ldexp(fraction + (1 << fraction_bits), exponent - fraction_bits)
        return -magnitude if sign else magnitude

    def _not_finite(self, bits: int) -> str:
        """Assembly spells infinities and NaNs as hexadecimal floats with an exponent one too great."""
        sign, exponent, fraction, _ = self._split(bits)
        digits, padding = (_FRACTION_BITS[self.name] + 3) // 4, -_FRACTION_BITS[self.name] % 4
        mantissa = f"1.{fraction << padding:0{digits}x}".rstrip("0").rstrip(".")
        return f"{'-' * sign}0x{mantissa}p+{exponent}"


def scalar_type(op: Op | None) -> Scalar | None:
    if op is not None and op.name == "OpTypeBool":
        return Scalar("bool", "bool", 32)
    # A width is a number in the file, so a huge one must not become the size of anything.
    if op is None or op.name not in ("OpTypeInt", "OpTypeFloat") or not 0 < op.words[1] <= 4096:
        return None
    bits = op.words[1]
    if op.name == "OpTypeInt":
        kind = "int" if op.words[2] else "uint"
        return Scalar(f"{kind}{bits}", kind, bits)
    if len(op.words) == 2:
        return Scalar(f"float{bits}", "float", bits)
    name = _ENCODINGS.get(enum_name("FPEncoding", op.words[2]), "")
    return Scalar(name if f"float{bits}" in name else f"float{bits}_encoding{op.words[2]}", "float", bits)


def shortest(value: float, scalar: Scalar) -> float:
    """The float32 with the fewest digits that name it. Narrower floats stay exact: assemblers round them down."""
    if scalar.name == "float32" and math.isfinite(value):
        exact = struct.pack("f", value)
        # Six digits always survive a float32, and `g` drops trailing zeros, so fewer need no trial.
        for digits in range(6, 10):
            candidate = float(f"{value:.{digits}g}")
            if abs(candidate) < 3.4028235677e38 and struct.pack("f", candidate) == exact:
                return candidate
    return value


def _joined(words: Words) -> int:
    return int.from_bytes(struct.pack(f"<{len(words)}I", *words), "little")
