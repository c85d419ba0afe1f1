"""Inputs for the complex functions, their true values, and the error in ULP."""

import numpy as np
from kernels.math_reference import all_pairs

from spvkit.ir import scalar_ops

FUNCTIONS = tuple(op.name for op in scalar_ops.FLOAT_FUNCTIONS if "complex" in scalar_ops.KINDS[op])

MAX_ULP = 8


def from_parts(x, y, dtype):
    """With subnormal parts made zero."""
    limits = np.finfo(dtype)
    with np.errstate(over="ignore"):
        parts = np.stack(np.broadcast_arrays(x, y), -1).astype(limits.dtype)
    return np.where(np.abs(parts) < limits.tiny, np.copysign(0, parts), parts).view(dtype)[..., 0]


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.tiny, 1e-20, 0.5, 1, 2, 30, np.log(limits.max) + 0.25, 1e20, limits.max, np.inf])
    return from_parts(*all_pairs(np.concatenate([sizes, -sizes, [np.nan]])), dtype)


def samples(dtype, count, seed=0):
    """Parts of any size, and many near the unit circles, the branch points, the poles and the edge of overflow."""
    random, limits, share = np.random.default_rng(seed), np.finfo(dtype), count // 10

    def sizes(least, greatest):
        return random.choice([-1, 1], share) * np.exp2(random.uniform(least, greatest, share))

    def anywhere():
        return sizes(limits.minexp, limits.maxexp)

    def slight():
        return sizes(-limits.nmant - 2, -1)

    circle, wide = np.exp(1j * random.uniform(-4, 4, share)) * (1 + slight()), anywhere()
    pairs = [
        (anywhere(), anywhere()),
        (wide, wide * random.uniform(-1, 1, share)),
        (sizes(-12, 7), sizes(-12, 7)),
        random.uniform(-3, 3, (2, share)),
        (circle.real, circle.imag),
        (circle.real - 1, circle.imag),
        (random.choice([-1, 1], share) + slight(), slight()),
        (random.choice([-1, 0, 1], share), anywhere()),
        (slight(), random.integers(-8, 9, share) * np.pi / 2 + slight()),
        (np.log(limits.max) * random.uniform(-1.5, 1.5, share), sizes(limits.minexp / 2, 3)),
    ]
    x, y = map(np.concatenate, zip(*pairs, strict=True))
    exchanged = random.random(len(x)) < 0.5
    return from_parts(np.where(exchanged, y, x), np.where(exchanged, x, y), dtype)


def _expm1(z):
    """NumPy's own lacks the special cases."""
    return np.where(np.isfinite(z) & (np.abs(z.real) < 1), np.expm1(z), np.exp(z) - 1)


def _log1p(z):
    """NumPy's own loses the digits of a small argument."""
    result, x, y = np.log1p(z), z.real, z.imag
    result.real = np.where(np.abs(z) < 0.5, np.log1p(2 * x + y * y + x * x) / 2, result.real)
    return result


def true_values(name, *arrays):
    wide = np.complex128 if arrays[0].dtype == np.complex64 else np.clongdouble
    function = {"expm1": _expm1, "log1p": _log1p}.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(array.astype(wide) for array in arrays))


def ulp_errors(got, true, each_part=False):
    """Of the worse part, in ULP of the larger finite part or else of its own. Infinite for a wrong NaN or infinity.

    A subnormal part may be zero.
    """
    limits = np.finfo(got.dtype)
    true, got = (np.stack([z.real, z.imag]).astype(true.real.dtype) for z in (true, got))
    with np.errstate(all="ignore"):
        size = np.where(np.isfinite(true), np.abs(true), 0)
        size = np.clip(size if each_part else size.max(0), limits.tiny, limits.max)
        ulp = np.ldexp(np.ones_like(size), np.frexp(size)[1] - limits.nmant - 1)
        errors = np.abs(np.clip(got, limits.min, limits.max) - np.clip(true, limits.min, limits.max)) / ulp
    errors[(np.abs(true) < limits.tiny) & (got == 0)] = 0
    errors[np.isnan(got) | (np.isinf(true) & (got != true))] = np.inf
    return np.where(np.isnan(true), np.where(np.isnan(got), 0, np.inf), errors).max(0)


def assert_accurate(got, true, *arguments, each_part=False, limit=MAX_ULP):
    excess = ulp_errors(got, true, each_part) - limit
    worst = excess.argmax()
    assert excess[worst] <= 0, f"{[array[worst] for array in arguments]} gave {got[worst]}, not {true[worst]}"
