"""For each function of sk.special, the ranges that it is measured on and the error that it must stay within."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.special

SPECIALS = (0.0, 0.5, 1.0, 2.0, -0.5, -1.0, -2.0, 7.0, np.inf, -np.inf, np.nan)


class Range(NamedTuple):
    low: float
    high: float
    is_whole: bool = False

    def sample(self, random, count):
        """Half are uniform. On a positive range, the others are uniform in the logarithm."""
        x = random.uniform(self.low, self.high, count)
        if self.low > 0:
            x[::2] = np.exp(random.uniform(np.log(self.low), np.log(self.high), len(x[::2])))
        return x.round() if self.is_whole else x

    def __str__(self):
        return f"{self.low:g} to {self.high:g}"


class Group(NamedTuple):
    names: str
    ranges: tuple
    bound: float
    """In epsilons of the type."""
    floor: float = 0
    """The error is relative to the result, or to this if it is larger, for a function that passes through zero."""

    def arguments(self, dtype, count):
        random = np.random.default_rng(0)
        return [each.sample(random, count).astype(dtype) for each in self.ranges]

    def error(self, name, arguments, found):
        """The worst, beside SciPy in float64. Results that over- or underflow must do so in both."""
        limits = np.finfo(found.dtype)
        with np.errstate(all="ignore"):
            given = (x.astype(int if each.is_whole else float) for x, each in zip(arguments, self.ranges, strict=True))
            wanted = getattr(scipy.special, name)(*given)
            # SciPy itself gives up a little before float64 does.
            is_compared = np.abs(wanted) < min(limits.max, 1e300)
            assert not np.any(np.abs(found[~is_compared]) < min(limits.max, 1e300) / 2)
            scale = np.maximum(np.abs(wanted), max(self.floor, float(limits.tiny / limits.eps), 1e-270))
            return float((np.abs(found - wanted) / scale)[is_compared].max() / limits.eps)


def special_values(count, dtype):
    return list(np.array(list(itertools.product(SPECIALS, repeat=count)), dtype).T.copy())


R = Range
GROUPS = (
    Group("gamma rgamma", (R(-30, 34),), 12),
    Group("gammaln loggamma", (R(1e-30, 1e30),), 150),
    Group("gammaln digamma", (R(-30, 30),), 50, 1),
    Group("digamma", (R(1e-30, 1e30),), 8),
    Group("polygamma", (R(1, 6, True), R(1e-3, 1e3)), 16),
    Group("zeta", (R(1.001, 30), R(0.1, 100)), 16),
    Group("zeta", (R(-20, 30),), 400, 0.1),
    Group("beta poch", (R(0.01, 20), R(0.01, 20)), 200),
    Group("betaln", (R(0.01, 80), R(0.01, 80)), 200, 1),
    Group("binom comb perm", (R(0, 40, True), R(0, 20, True)), 200),
    Group("factorial", (R(0, 34, True),), 8),
    Group("gammainc gammaincc", (R(0.1, 50), R(1e-3, 60)), 500),
    Group("betainc betaincc", (R(0.1, 30), R(0.1, 30), R(0, 1)), 500),
    Group("erf erfc erfcx erfi dawsn", (R(-9, 9),), 60),
    Group("ndtr log_ndtr", (R(-12, 12),), 160),
    Group("erfinv", (R(-1, 1),), 8),
    Group("erfcinv ndtri", (R(1e-30, 1),), 8),
    Group("j0 j1 y0 y1", (R(1e-6, 50),), 60, 0.25),
    Group("i0 i1 k0 k1", (R(1e-6, 80),), 12),
    Group("i0e i1e k0e k1e", (R(1e-6, 1e6),), 12),
    Group("jv yv", (R(0, 20), R(1e-3, 100)), 500, 0.25),
    Group("iv ive kv kve", (R(0, 20), R(1e-3, 80)), 500),
    Group("spherical_jn spherical_yn", (R(0, 10, True), R(1e-2, 100)), 500, 0.1),
    Group("expit log_expit softplus exprel", (R(-80, 80),), 6),
    Group("logit entr", (R(1e-30, 1),), 6),
    Group("xlogy xlog1py rel_entr", (R(1e-6, 100), R(1e-6, 100)), 6),
    Group("kl_div", (R(1e-6, 10), R(1e-6, 10)), 16, 1),
)
