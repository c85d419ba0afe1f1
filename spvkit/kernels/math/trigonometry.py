"""The circular functions and their inverses.

An angle is first written as q pi/2 + r, with |r| at most a little over pi/4. r is right to its last bit or so even
where the angle is next to a multiple of pi/2, which a float32 can be to 30 bits.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32
from spvkit.kernels.math import coefficients, parts
from spvkit.kernels.math.coefficients import HALF_PI, TWO_OVER_PI
from spvkit.kernels.math.parts import FRACTION_BITS, add, bits, flip_sign, multiply, odd_series, subtract
from spvkit.kernels.notation import Scalar

# Below 2**12, q has 12 bits, so its products with the first pieces of HALF_PI are exact.
_FAR_EXPONENT = 12

QUARTER_TURN = 1 << 30
"""q counts in these, so that it wraps at a whole turn and its sign bit is the sine's."""

# A far angle is a whole number of up to 31 bits, times 2**(_FAR_EXPONENT - 23 + 8k). These are the bits of 2/pi, placed
# so that for k = 0 the first word's product counts in QUARTER_TURNs. A larger k skips 8k bits, which add whole turns.
_DIGITS = sum(word << 32 * place for place, word in enumerate(reversed(TWO_OVER_PI)))
_WORDS = tuple(_DIGITS >> (FRACTION_BITS - _FAR_EXPONENT + 2 + 32 * place) & 0xFFFFFFFF for place in range(6, -1, -1))

_STEP = math.pi / 2 / QUARTER_TURN
_STEP_HEAD, _STEP_TAIL = parts.split_constant(_STEP)

# What float32 rounds off pi/2.
_HALF_PI_TAIL = math.pi / 2 - round(math.pi * 2**22) / 2**23


@sl.func
def reduce(angle: Scalar) -> tuple[Scalar, Scalar]:
    """For an angle that is not negative: q times QUARTER_TURN, and r. Infinity gives a NaN r."""
    quadrant, r = _reduce_near(angle)
    if (angle >= 2.0**_FAR_EXPONENT) & (angle < math.inf):
        quadrant, r = _reduce_far(angle)
    return quadrant, r


@sl.func
def _reduce_near(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Cody and Waite's method: subtract q pi/2 in pieces."""
    whole, quadrant = parts.nearest_whole(angle * (2 / math.pi))
    first, second, third, fourth = (multiply(whole, piece) for piece in HALF_PI)
    exact = subtract(subtract(angle, first), second)
    r = subtract(exact, third)
    return quadrant * QUARTER_TURN, add(r, subtract(subtract(subtract(exact, r), third), fourth))


@sl.func
def _reduce_far(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Payne and Hanek's method: multiply, in integers, by the 96 bits of 2/pi that matter at this exponent.

    SwiftShader runs this for every angle, so it has no loop, no table in memory and no shift by a variable.
    """
    excess = bits(angle) - ((127 + _FAR_EXPONENT) << FRACTION_BITS)
    whole = parts.from_bits((excess & (7 << FRACTION_BITS | parts.FRACTION_MASK)) + bits(float32(2**FRACTION_BITS)))
    factor = uint32(int32(whole))
    words = [uint32(word) for word in _WORDS]
    for distance in (64, 32, 16, 8):
        words = _skip_bits(words, distance, excess & distance << FRACTION_BITS != 0)
    # A float product will do for the third word: it leaves 55 bits of the fraction right.
    carried = uint32(int32(whole * 2.0**-32 * float32(words[2])))
    low = factor * words[1] + carried
    # `low` is read as signed from here on, so its top bit is owed to `high`.
    carries = uint32(low < carried) + uint32(int32(low) < 0)
    high = int32(factor * words[0] + _high_product(factor, words[1]) + carries)
    quadrant = (high + QUARTER_TURN // 2) & -QUARTER_TURN
    steps = high - quadrant
    head = parts.leading_half(float32(steps))
    tail = add(float32(steps - int32(head)), multiply(float32(int32(low)), 2.0**-32))
    return quadrant, add(multiply(head, _STEP_HEAD), head * _STEP_TAIL + tail * _STEP)


@sl.func
def _skip_bits(words: list[Scalar], distance: Scalar, wanted: Scalar) -> list[Scalar]:
    """Shifts a long number to the left if `wanted`. It gets shorter by the whole words in the distance."""
    if distance >= 32:
        shifted = words[distance // 32 :]
    else:
        shifted = [
            word << distance | after >> 32 - distance for word, after in zip(words, [*words[1:], 0], strict=True)
        ]
    return [sl.select(wanted, shifted[i], words[i]) for i in range(len(shifted))]


@sl.func
def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper word of a * b."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    cross = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (cross >> 16) + (a_low * b_high + (cross & 0xFFFF) >> 16)


@sl.func
def _sine(quadrant: Scalar, r: Scalar) -> Scalar:
    square = r * r
    sine, cosine = odd_series(r, square, coefficients.SIN), parts.polynomial(square, (1.0, *coefficients.COS))
    return flip_sign(sl.select(quadrant & QUARTER_TURN == 0, sine, cosine), quadrant)


@sl.func
def sin(x: Scalar) -> Scalar:
    quadrant, r = reduce(abs(x))
    return flip_sign(_sine(quadrant, r), bits(x))


@sl.func
def cos(x: Scalar) -> Scalar:
    quadrant, r = reduce(abs(x))
    return _sine(quadrant + QUARTER_TURN, r)


@sl.func
def tan(x: Scalar) -> Scalar:
    quadrant, r = reduce(abs(x))
    tangent = odd_series(r, r * r, coefficients.TAN)
    return flip_sign(sl.select(quadrant & QUARTER_TURN == 0, tangent, -1.0 / tangent), bits(x))


@sl.func
def _short_of(right_angles: Scalar, angle: Scalar) -> Scalar:
    """right_angles pi/2 - angle, for one or two of them."""
    return subtract(right_angles * math.pi / 2, subtract(angle, right_angles * _HALF_PI_TAIL))


@sl.func
def _arc(size: Scalar) -> Scalar:
    """asin(size) up to 1/2. Beyond, where that series is slow, acos(size), which is 2 asin(sqrt((1 - size) / 2))."""
    steep = size > 0.5
    square = sl.select(steep, 0.5 * subtract(1.0, size), size * size)
    angle = odd_series(sl.select(steep, sl.sqrt(square), size), square, coefficients.ASIN)
    return sl.select(steep, add(angle, angle), angle)


@sl.func
def asin(x: Scalar) -> Scalar:
    arc = _arc(abs(x))
    return flip_sign(sl.select(abs(x) > 0.5, _short_of(1, arc), arc), bits(x))


@sl.func
def acos(x: Scalar) -> Scalar:
    arc = _arc(abs(x))
    return sl.select(x > 0.5, arc, sl.select(x < -0.5, _short_of(2, arc), _short_of(1, flip_sign(arc, bits(x)))))


@sl.func
def _first_quadrant(slope: Scalar, steep: Scalar) -> Scalar:
    """atan(slope), or atan(1 / slope) if steep, for a slope from 0 to 1."""
    angle = odd_series(slope, slope * slope, coefficients.ATAN)
    return sl.select(steep, _short_of(1, angle), angle)


@sl.func
def atan(x: Scalar) -> Scalar:
    size = abs(x)
    return flip_sign(_first_quadrant(sl.select(size > 1, 1.0 / size, size), size > 1), bits(x))


@sl.func
def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = sl.select(steep, run, rise) / sl.select(steep, rise, run)
    # Two zeros, or two infinities, have no quotient.
    angle = _first_quadrant(sl.select(rise == run, sl.select(run == 0, 0.0, 1.0), slope), steep)
    angle = flip_sign(sl.select(sl.signbit(x), _short_of(2, angle), angle), bits(y))
    return sl.select(sl.isnan(x) | sl.isnan(y), math.nan, angle)
