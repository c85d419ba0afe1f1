"""The transform along one axis: mixed radix, or Bluestein's convolution where the length has a large prime factor.

Three kernels serve every length. To them an array is (outer, length, inner), and its middle axis is transformed.
A GPU has a schedule of its own for `fft.direct`.
"""

from __future__ import annotations

import math
from functools import partial
from math import prod
from typing import NamedTuple

from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.api.numpy.creation import empty
from spvkit.api.numpy.definition import fused
from spvkit.base.dtypes import DType
from spvkit.base.errors import ShapeError
from spvkit.base.promotion import complex_of
from spvkit.ir.opdef import require
from spvkit.kernels.notation import Memory, Scalar

MAX_LENGTH = 1 << 26
"""The kernels' indices, which reach a dozen times the length, fit int32. No common device binds a longer table."""
_MAX_RADIX = 61
"""A pass costs its radix for each element; past this, three longer transforms are cheaper."""


class Kind(NamedTuple):
    is_inverse: bool
    from_half: bool = False
    """The input is half of a Hermitian sequence, so the output is real."""
    to_half: bool = False
    """The input is real, so half of the output is enough."""


class _Transfer(NamedTuple):
    """The switches of `transfer`."""

    has_factors: bool = False
    is_half: bool = False
    conjugates_source: bool = False
    conjugates_target: bool = False

    def run(self, source: Array, length: int, padded: int, dtype: DType, factors: Array, scale: float = 1) -> Array:
        target = empty((source.shape[0], padded, source.shape[2]), dtype, device=source.device)
        transfer(source, target, factors, dtype.part.dtype.type(scale), length, *self, threads=target.size)
        return target


@fused("x")
@composite("fft.transform")
def along_axis(
    x: Array, *, length: int, axis: int, is_inverse: bool, from_half: bool, to_half: bool, root_power: int
) -> Array:
    """Divided by that power of the length's square root. An inverse is the conjugated transform of the conjugate."""
    require(length > 0 and 0 <= axis < x.ndim and x.dtype.part.is_float, "needs a point, an axis and floats")
    kind, scale = Kind(is_inverse, from_half, to_half), length ** (-root_power / 2)
    if length > MAX_LENGTH:
        raise ShapeError(f"a transform has at most {MAX_LENGTH:,} points, not {length:,}")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    dtype = complex_of(x.dtype.part)
    kept, result_type = length // 2 + 1 if kind.to_half else length, dtype.part if kind.from_half else dtype
    if 0 in before + after:
        return empty((*before, kept, *after), result_type, device=x.device)
    if prod(_radices(length)) == length:
        spectrum = _direct(x, _roots(x, length, length, dtype), axis=axis, root_power=root_power, **kind._asdict())
        return spectrum.reshape(*before, kept, *after)
    lines = x.reshape(prod(before), x.shape[axis], prod(after))
    padded = _padded(2 * length - 1)
    roots, chirp = _roots(x, padded, padded, dtype), _roots(x, padded, 2 * length, dtype, padded.bit_length())
    forward = partial(_direct, axis=1, is_inverse=False, from_half=False, to_half=False, root_power=0)
    loading = _Transfer(True, kind.from_half, conjugates_source=kind.is_inverse)
    spectrum = forward(loading.run(lines, length, padded, dtype, chirp), roots)
    # The chirp is even, so its conjugate's spectrum is its spectrum's conjugate.
    response = forward(chirp.reshape(1, -1, 1), roots).reshape(-1)
    filtering = _Transfer(has_factors=True, conjugates_source=True)
    spectrum = forward(filtering.run(spectrum, padded, padded, dtype, response, 1 / padded), roots)
    storing = _Transfer(has_factors=True, conjugates_source=True, conjugates_target=kind.is_inverse)
    return storing.run(spectrum, kept, kept, result_type, chirp, scale).reshape(*before, kept, *after)


@composite("fft.direct")
def _direct(
    x: Array, roots: Array, *, axis: int, is_inverse: bool, from_half: bool, to_half: bool, root_power: int
) -> Array:
    """The transform whose length is that of the table of roots, and has only small factors. It gives three axes."""
    require(
        0 <= axis < x.ndim and roots.ndim == 1 and roots.dtype is complex_of(x.dtype.part), "needs an axis and roots"
    )
    lines = x.reshape(prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))
    length, dtype = len(roots), roots.dtype
    require(0 < length <= MAX_LENGTH and prod(_radices(length)) == length, "needs a length with small factors")
    if is_inverse or from_half or lines.dtype is not dtype or lines.shape[1] != length or length == 1:
        lines = _Transfer(is_half=from_half, conjugates_source=is_inverse).run(lines, length, length, dtype, roots)
    source, done = lines.reshape(lines.shape[0], -1), 1
    for radix in _radices(length):
        target = empty(source.shape, dtype, device=source.device)
        butterflies(source, target, roots, radix, done, threads=source.size // radix)
        source, done = target, done * radix
    spectrum, kept = source.reshape(lines.shape), length // 2 + 1 if to_half else length
    if not (is_inverse or from_half or to_half or root_power):
        return spectrum
    result_type, scale = dtype.part if from_half else dtype, length ** (-root_power / 2)
    return _Transfer(conjugates_target=is_inverse).run(spectrum, kept, kept, result_type, roots, scale)


def _roots(like: Array, count: int, period: int, dtype: DType, chirp_bits: int = 0) -> Array:
    table = empty(count, dtype, device=like.device)
    fill_roots(table, period, chirp_bits, threads=count)
    return table


def _radices(length: int) -> list[int]:
    """The small factors, with as many fours as there can be."""
    radices = []
    for radix in (4, 2, *range(3, _MAX_RADIX + 1, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices


def _padded(least: int) -> int:
    """A length of at least this that is quick to transform."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))


@kernel(check_bounds=False)
def fill_roots(table: Memory, period: int, chirp_bits: int) -> None:
    """table[k] = exp(-2πi k / period). With `chirp_bits`, k's distance from the nearer end, squared, stands for k."""
    k = sl.global_id(0)
    if k < len(table):
        distance, square = min(k, len(table) - k), 0
        for bit in range(chirp_bits - 1, -1, -1):
            square = (2 * square + ((distance >> bit) & 1) * distance) % period
        table[k] = _root(sl.select(chirp_bits > 0, square, k), period, table.dtype.part)


@sl.func
def _root(k: Scalar, period: Scalar, real: Scalar) -> Scalar:
    """Whole quarter turns are taken out in integers, so the angle is small and its rounding matters little."""
    quarters = (4 * k + period // 2) // period
    angle = real(4 * k - quarters * period) / real(period) * (math.pi / 2)
    cosine, sine = sl.cos(angle), sl.sin(angle)
    is_odd, is_opposite = (quarters & 1) != 0, (quarters & 2) != 0
    root = complex(sl.select(is_odd, -sine, cosine), sl.select(is_odd, -cosine, -sine))
    return sl.select(is_opposite, -root, root)


@kernel(check_bounds=False)
def butterflies(source: Memory, target: Memory, roots: Memory, radix: int, done: int) -> None:
    """One pass of Stockham's algorithm: merges `radix` transforms of length `done`. Inner axes are flattened."""
    length = len(roots)
    inner, gap = source.shape[1] // length, source.shape[1] // radix
    outer, at = divmod(sl.global_id(0), gap)
    if outer < source.shape[0]:
        run, root_step = done * inner, length // (done * radix)
        within = at % run
        first, root = (at - within) * radix + within, within // inner * root_step
        if radix == 4:
            a = source[outer, at]
            b, c, d = [source[outer, at + q * gap] * roots[q * root] for q in (1, 2, 3)]
            even, odd, even_gap, odd_gap = a + c, b + d, a - c, b - d
            rotated = complex(odd_gap.imag, -odd_gap.real)
            for p, value in enumerate((even + odd, even_gap + rotated, even - odd, even_gap - rotated)):
                target[outer, first + p * run] = value
        else:
            for p in range(radix):
                step, power, total = root + p * done * root_step, 0, source[outer, at]
                for q in range(1, radix):
                    power += step - sl.select(power + step < length, 0, length)
                    total += source[outer, at + q * gap] * roots[power]
                target[outer, first + p * run] = total


@kernel(check_bounds=False)
def transfer(
    source: Memory,
    target: Memory,
    factors: Memory,
    scale: Scalar,
    length: int,
    has_factors: bool,
    is_half: bool,
    conjugates_source: bool,
    conjugates_target: bool,
) -> None:
    """target = scale * factors * source, where the source is first cut or padded to `length`, and then to fit.

    With `is_half` the source is the first half of a Hermitian sequence of that length.
    """
    line, inner = divmod(sl.global_id(0), target.shape[2])
    outer, k = divmod(line, target.shape[1])
    if outer < len(target):
        is_mirrored = is_half & (2 * k > length)
        at = sl.select(is_mirrored, length - k, k)
        value = factors.dtype(0)
        if k < length and at < source.shape[1]:
            value = factors.dtype(source[outer, at, inner])
        imaginary = sl.select(is_mirrored != conjugates_source, -value.imag, value.imag)
        value = complex(value.real, sl.select(is_half & ((k == 0) | (2 * k == length)), 0.0, imaginary))
        if has_factors:
            value *= factors[k]
        if target.dtype.is_complex:
            imaginary = sl.select(conjugates_target, -value.imag, value.imag)
            target[outer, k, inner] = complex(value.real * scale, imaginary * scale)
        else:
            target[outer, k, inner] = value.real * scale
