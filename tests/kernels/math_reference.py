"""Inputs for the float32 functions, their true values, and the error in ULP. tools/accuracy uses these too."""

import functools
import itertools
import math
from fractions import Fraction

import mpmath as mp
import numpy as np

import spvkit as sk
from spvkit import lang as sl

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)

MAX_ULP = 4

UNARY = "sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf"
BINARY = "pow atan2 hypot logaddexp"
FUNCTIONS = (*UNARY.split(), *BINARY.split())


def exact_logaddexp(x, y):
    with mp.workprec(300):
        return max(x, y) + mp.log1p(mp.exp(-min(abs(mp.mpf(x) - y), 2000)))


def _logaddexp(x, y):
    """float64 has too few bits to spare where the terms cancel."""
    result = np.logaddexp(x, y)
    for i in np.flatnonzero(np.abs(result) < -np.maximum(x, y) * 2.0**-16):
        result[i] = exact_logaddexp(x[i], y[i])
    return result


_NOT_IN_NUMPY = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "logaddexp": _logaddexp,
}

# Where some function changes its method, overflows, or has a root or a pole.
_LANDMARKS = (
    *(TINY, HUGE, 0.5, 0.875, 1, 2, 4, 10, 20, 89, 89.5, math.sqrt(0.5), math.sqrt(2)),
    *(2.0**n for n in (-100, -64, -40, -25, -24, -12, 12, 13, 23, 24, 31, 40, 64, 126, 127)),
    *(math.log(2) * n for n in (0.25, 0.5, 1, 1.5, 125.5, 126, 127, 127.5, 128, 129, 150)),
    *(math.pi / 4 * n for n in range(1, 9)),
)


@functools.cache
def _kernel(function, arity, fast_math):
    @sk.kernel(fast_math=fast_math)
    def elementwise(x, y, out):
        i = sl.global_id(0)
        out[i] = function(x[i]) if arity == 1 else function(x[i], y[i])

    return elementwise


def on_device(function, *arrays, dtype=None, fast_math=False, device=None):
    out = np.empty(len(arrays[0]), dtype or arrays[0].dtype)
    _kernel(function, len(arrays), fast_math)(arrays[0], arrays[-1], out, threads=len(out), device=device)
    return out


def true_values(name, *arrays):
    with np.errstate(all="ignore"):
        return (_NOT_IN_NUMPY.get(name) or getattr(np, name))(*(array.astype(np.float64) for array in arrays))


def is_subnormal(x):
    return (x != 0) & (np.abs(x) < TINY)


def ulp_errors(name, arrays, got):
    """Infinite for a wrong NaN, infinity or sign. A subnormal result may be zero."""
    true = true_values(name, *arrays)
    size = np.abs(true)
    ulp = np.ldexp(1.0, np.frexp(np.clip(size, TINY, HUGE))[1] - 24)
    errors = np.abs(np.clip(got.astype(np.float64), -(2.0**128), 2.0**128) - np.clip(true, -(2.0**128), 2.0**128)) / ulp
    errors[(size < TINY) & (got == 0)] = 0
    special = np.isinf(true) | (size == 0)
    wrong = np.isnan(got) | (special & (got != true)) | ((size < TINY) & (np.signbit(got) != np.signbit(true)))
    return np.where(np.isnan(true), np.where(np.isnan(got), 0, np.inf), np.where(wrong, np.inf, errors))


def float32s(*parts):
    """One array of them all, with subnormals made zero."""
    with np.errstate(over="ignore"):
        x = np.concatenate([np.asarray(part, np.float32).ravel() for part in parts])
    return np.where(is_subnormal(x), np.copysign(np.float32(0), x), x)


def neighbours(values, reach):
    """Of both signs."""
    near = np.float32(values).view(np.int32)[:, None] + np.arange(-reach, reach + 1, dtype=np.int32)
    near = np.clip(near, 0, 0x7F800000).view(np.float32)
    return float32s(near, -near)


def special_values():
    sizes = np.array([0, TINY, 1e-20, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 7, 2**23 + 1, 2**24, 2**31, 1e20, HUGE, np.inf])
    return float32s(sizes, -sizes, [np.nan, -np.nan])


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def any_floats(random, count):
    """Every exponent is as likely as any other."""
    return float32s(random.choice([-1, 1], count) * np.exp2(random.uniform(-126, 128, count)))


def modest_floats(random, count, least=-12, greatest=7):
    return float32s(random.choice([-1, 1], count) * np.exp2(random.uniform(least, greatest, count)))


@functools.cache
def nearest_to_right_angles():
    """For each exponent, the floats next to a multiple of pi/2, from the best fractions for their spacing."""
    # Euler's series, which the library's own digits do not come from.
    terms = itertools.accumulate(range(1, 300), lambda term, k: term * Fraction(k, 2 * k + 1), initial=Fraction(1))
    half_pi = sum(terms)
    angles = []
    for exponent, width in itertools.product(range(-23, 105), range(18, 25)):
        best = (Fraction(2) ** exponent / half_pi).limit_denominator(2**width - 1).denominator
        angles += [math.ldexp(best * multiple, exponent) for multiple in (1, 2, 3, 5)]
    return float32s(angles, np.arange(1, 4096) * (math.pi / 2))


def _unary_samples(random, count):
    share = count // 5
    near_one = random.choice([-1, 1], share) * (1 + modest_floats(random, share, -24, -1))
    sweeps = any_floats(random, share), modest_floats(random, share), random.uniform(-2, 2, share), near_one
    return float32s(*sweeps, random.uniform(-90, 90, share), neighbours(_LANDMARKS, 40), special_values())


def cancelling_pairs(random, count, dtype):
    """Logarithms of two numbers whose sum is 1, or off by any share from a half down to their own rounding."""
    info = np.finfo(dtype)
    y = -np.exp(random.uniform(math.log(math.log(2)), math.log(-math.log(info.tiny)), count)).astype(dtype)
    off = random.choice([-1, 1], count) * np.exp2(random.uniform(-info.nmant - 6, -1, count))
    return (np.log1p(-np.exp(y.astype(np.float64))) * (1 + off)).astype(dtype), y


def _binary_samples(name, random, count):
    share = count // 5
    pairs = [all_pairs(special_values()), all_pairs(neighbours(_LANDMARKS, 0))]
    pairs += [(draw(random, share), draw(random, share)) for draw in (any_floats, modest_floats)]
    x = any_floats(random, share)
    pairs.append((x, x * random.uniform(-2, 2, share)))
    if name == "pow":
        # Results near the ends of the range magnify the logarithm's error most.
        x = float32s(random.uniform(0.5, 2, share), np.abs(x[::2]), 1 + modest_floats(random, share // 2, -22, -3))
        with np.errstate(divide="ignore"):
            y = random.uniform(-130, 130, len(x)) / np.log2(x)
        pairs += [(x, y), (-x[::8], np.round(y[::8]))]
    else:
        pairs.append(random.uniform(-3, 3, (2, share)))
        pairs.append((modest_floats(random, share, -110, 0), random.uniform(-90, 0, share)))
    if name == "logaddexp":
        pairs.append((modest_floats(random, share // 8, -126, -100), random.uniform(-110, -70, share // 8)))
        pairs.append(cancelling_pairs(random, share // 4, np.float32))
        # Of all pairs, these cancel the most: 56 and 51 bits.
        pairs.append(([-0.63457745, -0.0039613717, -1.442817e-20], [-0.7553619, -5.533145, -45.685104]))
    return tuple(float32s(*column) for column in zip(*pairs, strict=True))


def samples(name, count, seed=0):
    """About `count` random arguments, and the known hard ones: an array for each parameter."""
    random = np.random.default_rng(seed)
    if name in BINARY.split():
        return _binary_samples(name, random, count)
    hard = nearest_to_right_angles() if name in ("sin", "cos", "tan") else []
    return (float32s(_unary_samples(random, count), hard),)
