"""Binary floating-point formats: a sign, a biased exponent and a mantissa."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Specials: TypeAlias = Literal["ieee", "nan_at_top", "nan_at_negative_zero", "none"]
"""Which codes are not finite numbers.

- ieee: the greatest exponent holds the infinities and the NaNs.
- nan_at_top: only the code whose exponent and mantissa are all ones, which is NaN.
- nan_at_negative_zero: only the code that is the sign bit alone, which is NaN.
"""


class FloatFormat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Specials = "ieee"
    is_signed: bool = True
    """The one unsigned format is all exponent: it has no zero and no subnormals."""
    padding: int = 0
    """Bits below the mantissa that are stored as zeros."""

    @property
    def bits(self) -> int:
        return self.is_signed + self.exponent_bits + self.mantissa_bits + self.padding

    @property
    def greatest_code(self) -> int:
        """That of the greatest finite value, without padding."""
        top = (1 << self.exponent_bits + self.mantissa_bits) - 1
        return top - {"ieee": 1 << self.mantissa_bits, "nan_at_top": 1}.get(self.specials, 0)

    @property
    def greatest_finite(self) -> float:
        exponent, mantissa = divmod(self.greatest_code, 1 << self.mantissa_bits)
        return float((1 + mantissa / 2**self.mantissa_bits) * 2.0 ** (exponent - self.bias))

    @property
    def least_positive(self) -> float:
        return float(2.0 ** (self.is_signed - self.bias - self.mantissa_bits))

    def holds(self, other: FloatFormat) -> bool:
        """Whether every value of the other format is one of this."""
        return (
            self.mantissa_bits >= other.mantissa_bits
            and self.greatest_finite >= other.greatest_finite
            and self.least_positive <= other.least_positive
            and self.is_signed >= other.is_signed
            and (self.specials in ("ieee", other.specials) or (other.specials, self.specials) == ("none", "nan_at_top"))
        )
