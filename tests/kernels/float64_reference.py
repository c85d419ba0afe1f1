"""Inputs for the float64 functions, their true values from mpmath, and the error in ULP. tools/accuracy uses these."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np
from kernels.math_reference import BINARY, all_pairs, cancelling_pairs, exact_logaddexp
from mpmath import mp

LEAST, TINY, HUGE = 5e-324, float(np.finfo(np.float64).tiny), float(np.finfo(np.float64).max)

MAX_ULP = 8

_NOT_IN_NUMPY = {"rsqrt": lambda x: 1 / np.sqrt(x), "erf": np.vectorize(math.erf, otypes=[float])}
_NOT_IN_MPMATH = {
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "log2": lambda x: mp.log(x) / mp.ln2,
    # mp.power loses digits to a huge exponent that ends in a half.
    "pow": lambda x, y: mp.exp(y * mp.log(abs(x))) * (-1 if x < 0 and y % 2 else 1),
    "logaddexp": exact_logaddexp,
}

# Where some function changes its method, overflows, or has a root or a pole.
_LANDMARKS = (
    *(LEAST, TINY, HUGE, 0.5, 1, 2, 6, math.sqrt(0.5), math.sqrt(2), 1 - math.sqrt(0.5), math.sqrt(2) - 1),
    *(2.0**n for n in (-512, -64, -53, -30, -5, -4, 12, 25, 34, 52, 53, 64, 512, 1023)),
    *(math.log(2) * n for n in (0.5, 1, 54, 1022, 1024, 1025, 1074, 1075)),
    *(math.pi / 4 * n for n in range(1, 9)),
)


def joined(*parts):
    return np.concatenate([np.asarray(part, np.float64).ravel() for part in parts])


def neighbours(values, reach):
    """Of both signs."""
    near = np.float64(values).view(np.int64)[:, None] + np.arange(-reach, reach + 1)
    near = np.clip(near, 0, 0x7FF << 52).view(np.float64)
    return joined(near, -near)


def special_values():
    sizes = np.array([0, LEAST, TINY, 1e-200, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 2**52 + 1, 2**53, 1e200, HUGE, np.inf])
    # The last NaN's payload is all in its low word.
    return joined(sizes, -sizes, [np.nan, -np.nan], np.int64([0x7FF << 52 | 1]).view(np.float64))


def any_floats(random, count):
    """Every exponent is as likely as any other."""
    return random.integers(2**64, size=count, dtype=np.uint64).view(np.float64)


def modest_floats(random, count, least=-32, greatest=10):
    return random.choice([-1, 1], count) * np.ldexp(
        random.uniform(1, 2, count), random.integers(least, greatest, count)
    )


@functools.cache
def nearest_to_right_angles(step):
    """For every so many exponents, the float next to a multiple of pi/2. The nearest of all is the first."""
    with mp.workprec(1300):
        half_pi = Fraction(int(mp.ldexp(mp.pi, 1200)), 2**1201)
    angles = [math.ldexp(6381956970095103, 797)]
    for exponent in range(-52, 971, step):
        best = (Fraction(2) ** exponent / half_pi % 1).limit_denominator(2**53 - 1).denominator
        angles.append(math.ldexp(best, exponent))
    return joined(angles, np.arange(1, 100) * (math.pi / 2))


def _unary_samples(random, count):
    share = count // 6
    near_one = random.choice([-1, 1], share) * (1 + modest_floats(random, share, -53, -1))
    sweeps = any_floats(random, share), modest_floats(random, share), near_one
    spans = (random.uniform(-reach, reach, share) for reach in (1, 7, 750))
    return joined(*sweeps, *spans, neighbours(_LANDMARKS, 2), special_values())


def _binary_samples(name, random, count):
    share = count // 5
    pairs = [all_pairs(special_values())]
    pairs += [(draw(random, share), draw(random, share)) for draw in (any_floats, modest_floats)]
    x = any_floats(random, share)
    pairs.append((x, x * random.uniform(-2, 2, share)))
    if name == "pow":
        # Results near the ends of the range magnify the logarithm's error most.
        x = joined(random.uniform(0.5, 2, share), np.abs(x[::2]), 1 + modest_floats(random, share // 2, -52, -3))
        y = random.uniform(-1080, 1030, len(x)) / np.log2(x)
        pairs += [(x, y), (-x[::8], np.round(y[::8]))]
    else:
        pairs.append(random.uniform(-3, 3, (2, share)))
        pairs.append((modest_floats(random, share, -1070, 0), random.uniform(-750, 0, share)))
    if name == "logaddexp":
        pairs.append(cancelling_pairs(random, 2 * share, np.float64))
    return tuple(itertools.starmap(joined, zip(*pairs, strict=True)))


@np.errstate(all="ignore")
def samples(name, count, seed=0):
    """About `count` random arguments, and the known hard ones: an array for each parameter."""
    random = np.random.default_rng(seed)
    if name in BINARY.split():
        return _binary_samples(name, random, count)
    hard = nearest_to_right_angles(max(1, 10_000 // count)) if name in ("sin", "cos", "tan") else []
    return (joined(_unary_samples(random, count), hard),)


def _ulp(x):
    return np.ldexp(1.0, np.frexp(np.clip(np.abs(x), TINY, HUGE))[1] - 53)


class Truth:
    """A function's true values: the nearest float64, and what that lacks in ULP. NumPy settles the special cases."""

    @np.errstate(all="ignore")
    def __init__(self, name, *arrays):
        # The C library makes an exception of signalling NaNs, as in pow(1, nan).
        arrays = [np.where(np.isnan(array), np.nan, array) for array in arrays]
        self.nearest = (_NOT_IN_NUMPY.get(name) or getattr(np, name))(*arrays)
        self.is_special = ~np.isfinite(self.nearest) | ((self.nearest == 0) & np.any(np.equal(arrays, 0), axis=0))
        self.lacking = np.zeros_like(self.nearest)
        function = _NOT_IN_MPMATH.get(name) or getattr(mp, name)
        ordinary = np.all(np.isfinite(arrays) & np.not_equal(arrays, 0), axis=0) & ~self.is_special
        # NumPy's logaddexp may cancel to a zero that is not the true result.
        ordinary &= (self.nearest != 0) | (name == "logaddexp")
        with mp.workprec(80):
            for i in np.flatnonzero(ordinary):
                true = function(*(mp.mpf(array[i]) for array in arrays))
                self.nearest[i] = float(true)
                self.lacking[i] = (true - self.nearest[i]) / _ulp(self.nearest[i])
        self.ulp = _ulp(self.nearest)

    @np.errstate(all="ignore")
    def errors(self, got):
        """Infinite for a wrong NaN, infinity or sign of zero."""
        errors = np.where(got == self.nearest, 0, (got - self.nearest) / self.ulp) - self.lacking
        wrong_zero = (got == 0) & (np.signbit(got) != np.signbit(self.nearest))
        wrong = np.isnan(got) | (self.is_special & (got != self.nearest)) | wrong_zero
        return np.where(
            np.isnan(self.nearest), np.where(np.isnan(got), 0, np.inf), np.where(wrong, np.inf, abs(errors))
        )
