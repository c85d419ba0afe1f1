"""The three kernels that serve every length. An array is (outer, length, inner), and its middle axis is transformed."""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.api.kernel.kernel import kernel
from spvkit.kernels.notation import Memory, Scalar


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
    if outer < len(source):
        run, turn = done * inner, length // (done * radix)
        within = at % run
        first, root = (at - within) * radix + within, within // inner * turn
        if radix == 4:
            a = source[outer, at]
            b, c, d = [source[outer, at + q * gap] * roots[q * root] for q in (1, 2, 3)]
            even, odd, even_gap, odd_gap = a + c, b + d, a - c, b - d
            turned = complex(odd_gap.imag, -odd_gap.real)
            for p, value in enumerate((even + odd, even_gap + turned, even - odd, even_gap - turned)):
                target[outer, first + p * run] = value
        else:
            for p in range(radix):
                step, power, total = root + p * done * turn, 0, source[outer, at]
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
