"""The GPU's schedule of an FFT: as few passes over memory as shared memory allows."""

from __future__ import annotations

from itertools import count
from math import prod

from spvkit.base.dtypes import complex64
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.ir.core import constant
from spvkit.ir.lengths import typical
from spvkit.kernels.fourier import Pass, shared_pass
from spvkit.kernels.schedules.gpu.reductions import workgroup_for
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import ceil_divide, next_power_of_two

_PRIMES = 13, 11, 7, 5, 3, 2
_LEAST_BATCH = 8
"""The neighbours that make a strided access a whole cache line."""
_USUAL_TILE = 2048
"""A larger one leaves room for fewer workgroups, and is taken only to save a pass."""


def _factors(length: int, radices: tuple[int, ...]) -> list[int]:
    found = []
    for radix in radices:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found


def _settings(work: OpWork) -> list[tuple[int, int]]:
    """The most numbers in shared memory, and the largest power of two that an invocation transforms."""
    target, roots = work.builder.target, work.operands[1]
    device, words = heuristics_for(target).streaming, roots.dtype.words
    most = min(
        1 << (target.max_shared_bytes * 7 // 8 // roots.dtype.itemsize).bit_length() - 1,
        workgroup_for(target, device.largest_workgroup) * device.resident // words,
        2 * _USUAL_TILE,
    )
    usual = 8 if device.resident >= 8 * words else 4
    return [(most, usual), (most // 2, usual), (most, 2 * usual), (most, usual // 2)]


def _radices(length: int, inner: int, tile: int) -> list[int]:
    """Of the passes, as equal as can be."""
    if length * min(inner, _LEAST_BATCH) <= tile:
        return [length]
    for passes in count(2):
        radices = [1] * passes
        for prime in _factors(length, _PRIMES):
            radices[radices.index(min(radices))] *= prime
        if max(radices) <= max(tile // _LEAST_BATCH, *_PRIMES):
            break
    return radices


def _shared_passes(work: OpWork, setting: tuple[int, int]) -> list[Strided]:
    builder, (source, roots), given, (tile, small) = work.builder, work.operands, work.attributes, setting
    outer, inner = prod(source.shape[: given["axis"]]), prod(source.shape[given["axis"] + 1 :])
    source = builder.reshape(builder.dense(source), (outer, source.shape[given["axis"]], inner))
    (length,), real, done = roots.shape, roots.dtype.part, 1
    largest = heuristics_for(builder.target).streaming.largest_workgroup
    for radix in _radices(length, inner, tile):
        merges, is_last = outer * inner * length // radix, done * radix == length
        least = 1 if radix == length and inner == 1 else _LEAST_BATCH
        batch = min(max(_USUAL_TILE // radix, least), tile // radix, next_power_of_two(typical(merges)))
        radices = *_factors(radix, _PRIMES[:-1]), *_factors(radix, tuple(n for n in (16, 8, 4, 2) if n <= small))
        step = Pass(length, done, radices, 1 << batch.bit_length() - 1, inner == 1)
        shape, dtype, scale = (outer, length, inner), roots.dtype, 1.0
        if done == 1:
            step = step._replace(conjugates_source=given["is_inverse"], from_half=given["from_half"])
        if is_last:
            step, scale = step._replace(conjugates_target=given["is_inverse"]), length ** (-given["root_power"] / 2)
            shape = outer, length // 2 + 1 if given["to_half"] else length, inner
            dtype = real if given["from_half"] else dtype
        size = workgroup_for(builder.target, min(max(next_power_of_two(step.batch * radix // small), 32), largest))
        arguments = source, builder.empty(dtype, shape), roots, constant(scale, real), step
        threads = ceil_divide(merges, step.batch) * size, 1, 1
        (source,), done = builder.launch(HandKernel(shared_pass, size), *arguments, threads=threads), done * radix
    return [source]


def _matches(work: OpWork) -> bool:
    """Emulated arithmetic outweighs memory, and would be slow to compile."""
    source, roots = work.operands
    is_native = roots.dtype is complex64 or work.builder.target.has_exact_float64
    primes = _PRIMES if roots.dtype is complex64 else _PRIMES[2:]
    return is_native and source.layout.size > 0 and 1 < roots.shape[0] == prod(_factors(roots.shape[0], primes))


register(Schedule("shared_passes", "fft.direct", ("gpu",), _settings, _shared_passes, _matches, priority=1))
