"""The built-in functions of GLSL 4.60, chapter 8, that NumPy lacks or names otherwise.

Each is its formula in the specification, so it takes any element type, and is as accurate as the ops in it.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from spvkit.base.dtypes import float16, float32, float64, int32, uint16, uint32, uint64
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import REGISTRY
from spvkit.lang import composites, native
from spvkit.lang.composites import broadcast, leaves, shape_of
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import bitcast, clip, count_leading_zeros, count_trailing_zeros, dot, norm, select, vector
from spvkit.lang.objects import Context, Intrinsic, describe
from spvkit.lang.python_builtins import scalar_function
from spvkit.lang.scalars import apply, scalar_type

_MAX_MATRIX = 4
"""Expansion by minors takes n! products."""

_floor, _trunc, _round, _sqrt, _copysign, _isinf = (
    scalar_function(REGISTRY[name]) for name in ("floor", "trunc", "round", "sqrt", "copysign", "isinf")
)


@Intrinsic
def type_of(context: Context, *values: Any) -> Any:
    """The element type that holds all of them."""
    return scalar_type(context, leaves(values))


@Intrinsic
def _checked(context: Context, value: Any, length: int) -> Any:
    if shape_of(value) != (length,):
        raise context.error(f"this packs a vector of {length}, not {describe(value)}")
    return value


@Intrinsic
def _rows(context: Context, m: Any, name: str) -> Any:
    if shape_of(m) not in [(n, n) for n in range(1, _MAX_MATRIX + 1)]:
        raise context.error(f"{name} needs a square matrix of at most {_MAX_MATRIX} rows, not {describe(m)}")
    return tuple(row.parts for row in m.parts)


# Angles and exponentials


@Func
def radians(degrees: Any) -> Any:
    """The angle in radians."""
    return degrees * (math.pi / 180)


@Func
def degrees(radians: Any) -> Any:
    """The angle in degrees."""
    return radians * (180 / math.pi)


@Intrinsic
def atan(context: Context, y: Any, x: Any = None) -> Any:
    """The arc tangent of `y`. With `x` it is `atan2(y, x)`."""
    name, operands = ("atan", [y]) if x is None else ("atan2", [y, x])
    return broadcast(context, partial(apply, context, REGISTRY[name]), *operands)


@Func
def exp2(x: Any) -> Any:
    """`2.0 ** x`."""
    return 2.0**x


# Common functions


@Func
def fract(x: Any) -> Any:
    """`x - floor(x)`."""
    return x - _floor(x)


@Func
def modf(x: Any) -> Any:
    """The fraction and the whole part, both with the sign of `x`."""
    whole = _trunc(x)
    return _copysign(select(_isinf(x), 0, x - whole), x), whole


@Func
def mix(x: Any, y: Any, a: Any) -> Any:
    """`x * (1 - a) + y * a`. Where `a` is a bool it chooses: `y` if true."""
    return select(a, y, x) if type_of(a).is_bool else x * (1 - a) + y * a


@Func
def step(edge: Any, x: Any) -> Any:
    """0.0 where `x < edge`, and 1.0 elsewhere."""
    return select(x < edge, type_of(edge, x, 0.0)(0), 1)


@Func
def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    """Hermite interpolation from 0 at `edge0` to 1 at `edge1`."""
    t = clip((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return t * t * (3 - 2 * t)


@Func
def float_bits_to_int(value: Any) -> Any:
    """The bits of a `float32`, as an `int32`."""
    return bitcast(float32(value), int32)


@Func
def float_bits_to_uint(value: Any) -> Any:
    """The bits of a `float32`, as a `uint32`."""
    return bitcast(float32(value), uint32)


@Func
def int_bits_to_float(value: Any) -> Any:
    """The `float32` that has these bits."""
    return bitcast(value, float32)


@Func
def _layout(dtype: Any) -> Any:
    """The float type to work in, that of its bits, its digits after the point, and its exponent's bias."""
    return (float64, uint64, 52, 1023) if dtype is float64 else (float32, uint32, 23, 127)


@Func
def frexp(x: Any) -> Any:
    """A significand from 0.5 up to 1 in size, and the power of two that gives `x`. Zero, infinity and NaN have 0."""
    dtype = type_of(x, 0.0)
    wide, unsigned, digits, bias = _layout(dtype)
    is_subnormal = abs(wide(x)) < 2.0 ** (1 - bias)
    bits = bitcast(select(is_subnormal, wide(x) * 2.0**digits, wide(x)), unsigned)
    field = int32(bits >> digits) & 2 * bias + 1
    is_plain = (field != 0) & (field != 2 * bias + 1)
    significand = bitcast(bits & ~unsigned(2 * bias + 1 << digits) | bias - 1 << digits, wide)
    exponent = field - (bias - 1) - select(is_subnormal, digits, 0)
    return select(is_plain, dtype(significand), x), select(is_plain, exponent, 0)


@Func
def ldexp(x: Any, exp: Any) -> Any:
    """`x * 2**exp`."""
    dtype = type_of(x, 0.0)
    wide, unsigned, digits, bias = _layout(dtype)
    # Three normal factors span the whole range. The largest comes last, so that a subnormal result is rounded once.
    last = clip(int32(exp), 1 - bias, bias)
    middle = clip(int32(exp) - last, 1 - bias, bias)
    result = wide(x)
    for power in (clip(int32(exp) - last - middle, 1 - bias, bias), middle, last):
        factor = bitcast(unsigned(power + bias) << digits, wide)
        result = result * factor if wide is float64 else native.exact_multiply(result, factor)
    return dtype(result)


# Packing. The first component takes the lowest bits.


@Func
def _packed(v: Any, count: int, least: float) -> Any:
    width = 32 // count
    scaled = clip(float32(_checked(v, count)), least, 1.0) * float(2 ** (width - (least < 0)) - 1)
    word = uint32(0)
    for position, code in enumerate(uint32(int32(_round(scaled)))):
        word |= (code & 2**width - 1) << position * width
    return word


@Func
def _unpacked(word: Any, count: int, is_signed: bool) -> Any:
    width, bits = 32 // count, int32(uint32(word)) if is_signed else uint32(word)
    codes = vector(*[int32(bitfield_extract(bits, position * width, width)) for position in range(count)])
    scaled = float32(codes) / float(2 ** (width - is_signed) - 1)
    return max(scaled, -1.0) if is_signed else scaled


@Func
def pack_unorm2x16(v: Any) -> Any:
    """Two numbers from 0 to 1, in a `uint32`."""
    return _packed(v, 2, 0.0)


@Func
def pack_snorm2x16(v: Any) -> Any:
    """Two numbers from -1 to 1, in a `uint32`."""
    return _packed(v, 2, -1.0)


@Func
def pack_unorm4x8(v: Any) -> Any:
    """Four numbers from 0 to 1, in a `uint32`."""
    return _packed(v, 4, 0.0)


@Func
def pack_snorm4x8(v: Any) -> Any:
    """Four numbers from -1 to 1, in a `uint32`."""
    return _packed(v, 4, -1.0)


@Func
def unpack_unorm2x16(p: Any) -> Any:
    """The inverse of `pack_unorm2x16`."""
    return _unpacked(p, 2, False)


@Func
def unpack_snorm2x16(p: Any) -> Any:
    """The inverse of `pack_snorm2x16`."""
    return _unpacked(p, 2, True)


@Func
def unpack_unorm4x8(p: Any) -> Any:
    """The inverse of `pack_unorm4x8`."""
    return _unpacked(p, 4, False)


@Func
def unpack_snorm4x8(p: Any) -> Any:
    """The inverse of `pack_snorm4x8`."""
    return _unpacked(p, 4, True)


@Func
def pack_half2x16(v: Any) -> Any:
    """Two numbers, each rounded to `float16`, in a `uint32`."""
    low, high = float16(_checked(v, 2))
    return native.word(low) | native.word(high) << 16


@Func
def unpack_half2x16(v: Any) -> Any:
    """The inverse of `pack_half2x16`."""
    return float32(bitcast(uint16(vector(uint32(v), uint32(v) >> 16)), float16))


@Func
def pack_double2x32(v: Any) -> Any:
    """The `float64` that has these two words."""
    return native.from_words(float64, *_checked(v, 2))


@Func
def unpack_double2x32(v: Any) -> Any:
    """The two words of a `float64`."""
    return vector(native.word(float64(v), 0), native.word(float64(v), 1))


# Geometry


@Func
def distance(p0: Any, p1: Any) -> Any:
    """`length(p0 - p1)`."""
    return norm(p0 - p1)


@Func
def faceforward(n: Any, i: Any, reference: Any) -> Any:
    """`n` if `dot(reference, i) < 0`, and `-n` otherwise."""
    return select(dot(reference, i) < 0, n, -n)


@Func
def reflect(i: Any, n: Any) -> Any:
    """The direction `i` after a mirror with the unit normal `n`."""
    return i - 2 * dot(n, i) * n


@Func
def refract(i: Any, n: Any, eta: Any) -> Any:
    """The unit direction `i` past a surface with the ratio of indices `eta`; zero for total internal reflection."""
    cosine = dot(n, i)
    k = 1 - eta * eta * (1 - cosine * cosine)
    return select(k < 0, 0, eta * i - (eta * cosine + _sqrt(k)) * n)


# Matrices


@Intrinsic
def outer_product(context: Context, c: Any, r: Any) -> Any:
    """The matrix whose element `[i, j]` is `r[i] * c[j]`, as in GLSL."""
    if len(shape_of(c)) != 1 or len(shape_of(r)) != 1:
        raise context.error(f"outer_product needs two vectors, not {describe(c)} and {describe(r)}")
    return composites.Vector(tuple(broadcast(context, partial(apply, context, ops.MULTIPLY), x, c) for x in r.parts))


@Func
def transpose(m: Any) -> Any:
    """`m.T`."""
    return m.T


@Func
def _cofactor(rows: Any, i: int, j: int) -> Any:
    minor = _expanded([row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]])
    return -minor if (i + j) % 2 else minor


@Func
def _expanded(rows: Any) -> Any:
    """Along the first row."""
    if len(rows) <= 1:
        return rows[0][0] if rows else 1
    terms = [rows[0][j] * _cofactor(rows, 0, j) for j in range(len(rows))]
    return sum(terms[1:], terms[0])


@Func
def determinant(m: Any) -> Any:
    """Of a square matrix of up to four rows."""
    return _expanded(_rows(m, "determinant"))


@Func
def inverse(m: Any) -> Any:
    """Of a square matrix of up to four rows, by cofactors. A singular one gives infinities or NaN."""
    rows = _rows(m, "inverse")
    adjugate = vector(*[[_cofactor(rows, j, i) for j in range(len(rows))] for i in range(len(rows))])
    return adjugate * (1 / _expanded(rows))


# Integers


@Func
def uadd_carry(x: Any, y: Any) -> Any:
    """The sum of two `uint32`, and its carry."""
    total = uint32(x) + uint32(y)
    return total, uint32(total < uint32(x))


@Func
def usub_borrow(x: Any, y: Any) -> Any:
    """The difference of two `uint32`, and its borrow."""
    return uint32(x) - uint32(y), uint32(uint32(x) < uint32(y))


@Func
def umul_extended(x: Any, y: Any) -> Any:
    """The high and the low word of the product of two `uint32`."""
    return native.multiply_high(uint32(x), uint32(y)), uint32(x) * uint32(y)


@Func
def imul_extended(x: Any, y: Any) -> Any:
    """The high and the low word of the product of two `int32`."""
    x, y = int32(x), int32(y)
    return int32(umul_extended(x, y)[0]) - select(x < 0, y, 0) - select(y < 0, x, 0), x * y


@Func
def bitfield_extract(value: Any, offset: Any, bits: Any) -> Any:
    """`bits` bits from bit `offset`. A signed type extends the sign."""
    dtype = type_of(value)
    if dtype.category == "uint":
        return dtype(value) >> offset & ~(~dtype(0) << bits)
    return select(bits == 0, 0, dtype(value) << dtype.bits - offset - bits >> dtype.bits - bits)


@Func
def bitfield_insert(base: Any, insert: Any, offset: Any, bits: Any) -> Any:
    """`base` with the low `bits` bits of `insert` from bit `offset`."""
    dtype = type_of(base, insert)
    mask = ~(~dtype(0) << bits) << offset
    return base & ~mask | dtype(insert) << offset & mask


@Func
def find_lsb(value: Any) -> Any:
    """The number of the lowest one bit, or -1."""
    return select(value == 0, -1, int32(count_trailing_zeros(type_of(value)(value))))


@Func
def find_msb(value: Any) -> Any:
    """The number of the highest bit that differs from the sign, or -1."""
    dtype = type_of(value)
    magnitude = select(value < 0, ~dtype(value), value) if dtype.category == "int" else dtype(value)
    if dtype.bits > 32:
        return dtype.bits - 1 - int32(count_leading_zeros(magnitude))
    return int32(native.highest_bit(uint32(magnitude)))
