"""The transform along one axis: mixed radix, or Bluestein's convolution where the length has a large prime factor."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.creation import empty
from spvkit.base.dtypes import DType
from spvkit.base.errors import ShapeError
from spvkit.base.promotion import complex_of
from spvkit.fft import kernels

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
    """The switches of `kernels.transfer`."""

    has_factors: bool = False
    is_half: bool = False
    conjugates_source: bool = False
    conjugates_target: bool = False

    def run(self, source: Array, length: int, padded: int, dtype: DType, factors: Array, scale: float = 1) -> Array:
        target = empty((len(source), padded, source.shape[2]), dtype, device=source.device)
        kernels.transfer(source, target, factors, dtype.part.dtype.type(scale), length, *self, threads=target.size)
        return target


@composite("fft.transform")
def transform(
    x: Array, *, length: int, axis: int, is_inverse: bool, from_half: bool, to_half: bool, root_power: int
) -> Array:
    """Divided by that power of the length's square root. An inverse is the conjugated transform of the conjugate."""
    kind, scale = Kind(is_inverse, from_half, to_half), length ** (-root_power / 2)
    if length > MAX_LENGTH:
        raise ShapeError(f"a transform has at most {MAX_LENGTH:,} points, not {length:,}")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    dtype = complex_of(x.dtype.part)
    kept, result_type = length // 2 + 1 if kind.to_half else length, dtype.part if kind.from_half else dtype
    if 0 in before + after:
        return empty((*before, kept, *after), result_type, device=x.device)
    lines = x.reshape(prod(before), x.shape[axis], prod(after))
    is_direct = prod(_radices(length)) == length
    padded = length if is_direct else _padded(2 * length - 1)
    roots = _roots(x, padded, padded, dtype)
    chirp = None if is_direct else _roots(x, padded, 2 * length, dtype, padded.bit_length())
    factors = roots if chirp is None else chirp
    loading = _Transfer(not is_direct, kind.from_half, conjugates_source=kind.is_inverse)
    spectrum = _forward(loading.run(lines, length, padded, dtype, factors), roots)
    if chirp is not None:
        # The chirp is even, so its conjugate's spectrum is its spectrum's conjugate.
        response = _forward(_Transfer().run(chirp[None, :, None], padded, padded, dtype, roots), roots).reshape(-1)
        filtering = _Transfer(has_factors=True, conjugates_source=True)
        spectrum = _forward(filtering.run(spectrum, padded, padded, dtype, response, 1 / padded), roots)
    if not is_direct or scale != 1 or any(kind):
        storing = _Transfer(not is_direct, conjugates_source=not is_direct, conjugates_target=kind.is_inverse)
        spectrum = storing.run(spectrum, kept, kept, result_type, factors, scale)
    return spectrum.reshape(*before, kept, *after)


def _forward(lines: Array, roots: Array) -> Array:
    """Overwrites `lines`."""
    source = lines.reshape(len(lines), -1)
    target, done = empty(source.shape, source.dtype, device=source.device), 1
    for radix in _radices(len(roots)):
        kernels.butterflies(source, target, roots, radix, done, threads=source.size // radix)
        source, target, done = target, source, done * radix
    return source.reshape(lines.shape)


def _roots(like: Array, count: int, period: int, dtype: DType, chirp_bits: int = 0) -> Array:
    table = empty(count, dtype, device=like.device)
    kernels.fill_roots(table, period, chirp_bits, threads=count)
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
