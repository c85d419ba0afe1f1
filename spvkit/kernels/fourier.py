"""A pass of Stockham's FFT whose radix is as large as shared memory, where it runs as stages of small radices.

An array is (outer, length, inner), and its middle axis is transformed.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.kernels.notation import Constant, Memory, Scalar

_BANKS = 16
"""In complex numbers."""


class Pass(NamedTuple):
    """It merges transforms of the length `done`, as many at a time as the product of its radices."""

    length: int
    done: int
    radices: tuple[int, ...]
    batch: int
    """The merges in a workgroup."""
    is_last_axis: bool
    conjugates_source: bool = False
    from_half: bool = False
    conjugates_target: bool = False

    @property
    def radix(self) -> int:
        return math.prod(self.radices)

    @property
    def pitch(self) -> int:
        """Padding spreads the strides of all stages over the banks."""
        return (self.radix + self.radix // _BANKS) | 1


@sl.func
def _times(z: Scalar, real: Scalar, imaginary: Scalar) -> Scalar:
    """Unlike `*`, it lets the driver fuse the products."""
    return complex(z.real * real - z.imag * imaginary, z.real * imaginary + z.imag * real)


@sl.func
def _rotated(z: Scalar, k: int, period: int) -> Scalar:
    if k == 0:
        return z
    if 4 * k == period:
        return complex(z.imag, -z.real)
    return _times(z, math.cos(math.tau * k / period), -math.sin(math.tau * k / period))


@sl.func
def _dft(values: Any) -> Any:
    """In registers. The length is a power of two, or odd."""
    count = len(values)
    if count % 2 == 0:
        evens, odds = _dft(values[::2]), [_rotated(z, k, count) for k, z in enumerate(_dft(values[1::2]))]
        return [a + b for a, b in zip(evens, odds, strict=True)] + [a - b for a, b in zip(evens, odds, strict=True)]
    return [sum([_rotated(values[q], p * q % count, count) for q in range(1, count)], values[0]) for p in range(count)]


@sl.func
def _load(source: Memory, outer: Scalar, k: Scalar, inner: Scalar, dtype: Any, step: Pass) -> Scalar:
    """The source is cut or padded to the length, or is the first half of a Hermitian sequence."""
    is_mirrored = 2 * k > step.length if step.from_half else False
    at, given = sl.select(is_mirrored, step.length - k, k), source.shape[1]
    value = sl.select(at < given, dtype(source[outer, min(at, given - 1), inner]), dtype(0))
    imaginary = sl.select(is_mirrored != step.conjugates_source, -value.imag, value.imag)
    return complex(value.real, sl.select(2 * k % step.length == 0, 0.0, imaginary) if step.from_half else imaginary)


def shared_pass(source: Memory, target: Memory, roots: Memory, scale: Scalar, step: Constant) -> None:
    """The first stage loads from the source, and the last one stores as much as the target takes."""
    length, radix, size = step.length, step.radix, sl.workgroup_size(0)
    gap, inners = length // radix, 1 if step.is_last_axis else source.shape[2]
    merges, tile = (
        len(source) * gap * inners,
        sl.shared(step.batch * step.pitch if step.radices[1:] else 1, roots.dtype),
    )

    def twiddled(z: Scalar, power: Scalar) -> Scalar:
        root = roots[power]
        return _times(z, root.real, root.imag)

    def locate(own: Scalar) -> Any:
        rest, inner = divmod(min(sl.group_id(0) * step.batch + own, merges - 1), inners)
        return *divmod(rest, gap), inner

    def read(stage: int, own: Scalar, q: Scalar) -> Scalar:
        if stage:
            return tile[own * step.pitch + q + q // _BANKS]
        outer, at, inner = locate(own)
        value = _load(source, outer, at + q * gap, inner, roots.dtype, step)
        return twiddled(value, q * (at % step.done) * (gap // step.done)) if step.done > 1 else value

    def write(stage: int, own: Scalar, p: Scalar, value: Scalar) -> None:
        if stage + 1 < len(step.radices):
            tile[own * step.pitch + p + p // _BANKS] = value
            return
        outer, at, inner = locate(own)
        k = (at // step.done * radix + p) * step.done + at % step.done
        if (sl.group_id(0) * step.batch + own < merges) & (k < target.shape[1]):
            real, imaginary = value.real * scale, (-value.imag if step.conjugates_target else value.imag) * scale
            target[outer, k, inner] = complex(real, imaginary) if target.dtype.is_complex else real

    def butterfly(stage: int, number: Scalar) -> Any:
        small, done = step.radices[stage], math.prod(step.radices[:stage])
        # Neighbouring invocations go along a merge where that is the way of memory, and otherwise across them.
        if step.is_last_axis and (step.done if stage else gap) == 1:
            own, at = divmod(number, radix // small)
        else:
            at, own = divmod(number, step.batch)
        values = [read(stage, own, at + q * (radix // small)) for q in range(small)]
        power = at % done * (length // (done * small))
        values = [twiddled(z, q * power) if q and stage else z for q, z in enumerate(values)]
        return [(own, (at // done * small + p) * done + at % done, z) for p, z in enumerate(_dft(values))]

    for stage, small in enumerate(step.radices):
        count = step.batch * radix // small
        numbers = [first + sl.local_id(0) for first in range(0, count, size)]
        results = [butterfly(stage, min(number, count - 1)) for number in numbers]
        if 0 < stage < len(step.radices) - 1:
            sl.barrier()
        for number, outputs in zip(numbers, results, strict=True):
            if number < count:
                for output in outputs:
                    write(stage, *output)
        if stage < len(step.radices) - 1:
            sl.barrier()
