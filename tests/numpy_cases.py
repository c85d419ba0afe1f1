"""Expressions that must give the same with `np` as NumPy and as spvkit. `tools/numpy_coverage --check` runs them all.

A line that starts with `!` has a shape that depends on data, or reads a value, so it does not run under jit.
"""

# ruff: noqa: E501

import warnings

import numpy

import spvkit as sk

_RANDOM = numpy.random.default_rng(0)
ARRAYS = {
    "x": _RANDOM.standard_normal((3, 4)).astype("f4"),
    "v": _RANDOM.standard_normal(7).astype("f4"),
    "i": _RANDOM.integers(-20, 20, (3, 4), "i4"),
    "k": numpy.array([2, 0, 2, 1], "i4"),
    "m": numpy.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 1]], bool),
    "z": numpy.array([1 + 2j, 3, -1j], "c8"),
    "odd": numpy.array([[numpy.nan, 1.5, -4, 0], [numpy.nan, numpy.nan, 9, -2.5], [numpy.nan, 3, 7, 0]], "f4"),
    "two": numpy.array(2, "i4"),
    "pair": numpy.array([2, 1], "i4"),
}
GROUPS = {
    "options": """
        np.add(x, 1, x), x
        np.divide(1, x, out=x * 2, where=m), np.sqrt(x, where=x > 0, out=np.zeros_like(x))
        np.add(1, v[:4], out=(x,)), np.greater(x, 0, out=m, where=i > 0)
        np.multiply(i, 0.5, out=i, casting="unsafe"), np.add(m, m, dtype="f4"), np.less(x, 0, dtype=bool)
        np.subtract(m, ~m, dtype="i4"), np.copyto(m, True, where=i > 0), m, np.uint8(k), np.sum(x.flat), np.pad(x, {1: (1, 2)})
        ! dict(zip(*np.unique(k, return_counts=True)))[2], np.array(v, ndmin=two), np.tensordot(x, x, pair[:, None] * 0)
        np.divmod(i, 3, out=(i * 0, None)), np.power(i, 2, where=m, out=i)
        x.sum(1, where=m, initial=2), np.prod(x, 0, where=m), np.max(x, 1, where=m, initial=-1), x[:0].min(initial=3)
        x.mean(0, where=m), np.std(x, 1, where=m), np.var(x, mean=x[:1, :1]), m.all(0, where=i > 0), m.any(where=~m)
        np.sum(x, 0, None, v[:4]), np.dot(x, x.T, x[:, :3] * 1), np.clip(x, 0, 1, x)
        np.nansum(odd, 1, where=m, initial=1), np.nanmax(odd, 0, initial=0), np.nanmean(odd, 1, where=m)
        np.nanvar(odd, 0, ddof=1), np.nancumsum(odd), np.nancumprod(odd, 0)
        x.reshape(2, 6, order="F"), x.ravel("F"), x.T.ravel("K"), x.T.flatten("A"), x.copy("F").ravel("K")
        np.full((2, 3), v[:3], order="F").ravel("K"), np.asfortranarray(x).ravel("K"), np.eye(N=2, M=3)
    """,
    "methods": """
        np.add.reduce(i), np.multiply.reduce(x, (0, 1), keepdims=True), np.logical_or.reduce(i > 9, 1)
        np.subtract.reduce(x, 1), np.subtract.reduce(v, initial=3), np.subtract.accumulate(i, 1)
        np.bitwise_xor.reduce(i, None), np.bitwise_and.reduce(i, where=m), np.logical_xor.accumulate(m)
        np.logaddexp.reduce(v), np.hypot.reduce(x[:1]), np.fmax.reduce(odd), np.fmin.accumulate(odd, 1)
        np.divide.reduce(x, 1), np.divide.accumulate(v), np.gcd.reduce(i * 6, 1)
        np.add.reduceat(v, [0, 4, 1, 5, 6, 2]), np.maximum.reduceat(x, k, axis=1), np.add.reduceat(i, [1])
        np.subtract.outer(v, x), np.greater.outer(k, [1, 2]), np.minimum.accumulate(x)
        np.add.at(x, (1, slice(2)), 1), np.subtract.at(x, k, v[:4]), np.maximum.at(i, (k, k), 5), x, i
        np.negative.at(v, k), np.divide.at(x, k, 2), np.bitwise_or.at(i, (k, k), k + 1), v, x, i
    """,
    "numbers from arrays": """
        np.roll(x, two), np.roll(x, numpy.int64(-1), 0), np.roll(x, pair, (0, 1)), np.roll(v, numpy.array([1, 2]))
        np.nan_to_num(odd, nan=x.mean()), np.nan_to_num(odd, False), odd
        np.tile(v, numpy.array([2])), np.sum(x, numpy.array(1)), np.round(x, numpy.array(1)), np.tril(x, numpy.array(1))
        np.quantile(x, abs(v[:2]) / 9, 1), np.linspace(v[:2], 3, 4, axis=1), np.full(2, two), np.pad(v, 1, constant_values=two)
        ! np.tile(v, pair), np.zeros(pair), x.reshape(pair + 2), np.tril(x, two), np.sum(x, two - 1), np.round(x, two)
        ! np.pad(x, pair), np.transpose(x, pair - 1), np.eye(two), np.arange(two), np.diff(v, two), np.rot90(x, two)
        ! np.var(x, ddof=two), np.repeat(v, two), np.split(v, pair[::-1]), np.partition(v, pair)[1:3], np.diag(x, two)
        ! np.histogram(v, two), np.linspace(0, 1, two), np.fft.fft(v, two), np.linalg.norm(v, two), np.trace(x, two)
        ! np.bincount(k, minlength=two * 3), np.linalg.matrix_power(x[:, :3], two), np.broadcast_to(two, pair)
    """,
    "assembling": """
        np.mgrid[0:3, 1:2:3j], np.mgrid[:5:2], np.ogrid[-1:1:0.5, :2], np.indices((2, 3), sparse=True)
        np.r_[v, 0, 1:3, [7.5]], np.r_[0:1:3j], np.c_[v, v], np.c_[x, k[:3]], np.r_["0,2", v, v], np.r_["1,2,0", v, v]
        np.block([[x, x[:, :1]], [v[:5]]]), np.block([1, v]), np.dsplit(x[None], 2), np.rollaxis(x[None], 2, 1)
        np.insert(v, 2, 9), np.insert(v, [5, 1, -2, 7], v[:4]), np.insert(x, 1, v[:3], 1), np.insert(x, [1], 5, 0)
        np.insert(v, k, 0), np.insert(i, slice(0, 4, 2), 7.5), np.delete(x, [0, -1], 1), np.delete(v, np.s_[::2])
        np.resize(v, (3, 5)), np.resize(x, 3), np.diagflat(x[:1], 1), np.tri(3, 4, -1), np.atleast_2d(v, 1)
        np.tril_indices(4, -1, 3), np.triu_indices_from(x, 1), np.triu_indices(2, 5), np.diag_indices_from(x[:, :3])
        np.ravel_multi_index((k, k + 3), (3, 4), ("raise", "wrap"), "F"), np.unravel_index(k * 5, (3, 4), "F")
        np.pad(x, ((1, 2), (2, 0)), "linear_ramp", end_values=(1, 2)), np.pad(i, 1, "mean"), np.pad(v, 2, "maximum", stat_length=2)
        np.pad(v[:3], (7, 1), "reflect", reflect_type="odd"), np.pad(x, 4, "symmetric", reflect_type="odd")
        np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.lib.stride_tricks.as_strided(v, (3, 3), (8, 4))
        np.geomspace(1, 1000, 4), np.geomspace(-2, -v[:2] ** 2, 3, False), np.logspace([0, 1], 2, 3, axis=1)
        np.fromfunction(lambda a, b: a - 2 * b, (2, 3)), np.vander(v, 3), np.vander(k, increasing=True)
        ! np.trim_zeros(k[1:3]), np.trim_zeros(k * 0), np.trim_zeros(np.r_[0, v, 0], "b"), np.mask_indices(3, np.triu, 1)
    """,
    "selecting": """
        np.choose(k, [x, 1.5, v[:4]]), k.choose(x), np.choose(i, [0, 10], mode="wrap"), x.compress([0, 1, 1], 1)
        np.put(x, [0, -1, 5], [7, 8]), np.put(i.T, k * 9, k, "clip"), x, i
        np.putmask(x, m, v), np.place(i, m, [1, 2, 3]), np.copyto(v, 2, where=v > 0), x, i, v
        np.fill_diagonal(x, [1, 2]), np.fill_diagonal(i.reshape(6, 2), 0, wrap=True), x, i, x.T.flat[3:9]
        np.piecewise(x, [x < 0, x > 1], [lambda y: -y, 5, np.square]), np.piecewise(v, v > 0, [1])
        np.apply_along_axis(lambda line: np.outer(line, line[:2]), 0, x), np.apply_over_axes(np.sum, x, [0])
        np.vectorize(rise(np))(x, v[:4]), np.vectorize(halve, [float])(i), np.vectorize(halve)(k)
        ! np.extract(m, x), np.compress(k, x, 1), np.union1d(i, k), np.intersect1d(i, k, return_indices=True)
        ! np.setdiff1d(i, k), np.setxor1d(k, [1, 7]), np.sort_complex(v), np.array_equiv(x, x[0]), np.real_if_close(z * 0)
    """,
    "arithmetic": """
        np.gcd(i, 12), np.lcm(i, k), np.bitwise_count(i), np.fix(x * 3), i.byteswap(), np.iscomplex(z), np.isreal(z)
        np.packbits(m), np.packbits(i, 0, "little"), np.unpackbits(i.astype("u1"), 1, -3), np.unpackbits(k.astype("u1"), count=35)
        np.frexp(odd), np.frexp((k + 1).view("f4")), np.ldexp(x, i), np.modf(x * 5), np.spacing(v) * 1e7
        np.logaddexp2(x, x[0]), np.float_power(i, 2), np.ediff1d(x, 1, [2, 3])
        np.unwrap(x * 9), np.unwrap(i, period=7, axis=0), np.unwrap(v * 9, 5)
        [np.correlate(a, b, mode) for a, b in ((v, v[:4]), (v[:4], v), (z[:2], z), (k, k)) for mode in ("same", "valid")]
        np.gradient(x, np.cumsum(k + 1), axis=1), np.gradient(x, 0.5, [0, 1, 3, 4], edge_order=2)
        np.interp(x * 9, [5, 1, 2], v[:3], period=6), np.matvec(x, x), np.vecmat(z, x)
        np.cross(x[:, :3], x.T[:3], axisb=0, axisc=0), np.linalg.multi_dot([v[:3], x, x.T, x])
        [np.bartlett(5), np.hanning(4), np.hamming(1), np.blackman(6), np.hanning(0), np.kaiser(6, 14), np.i0(v)]
    """,
    "statistics": """
        [np.quantile(v, [0, 0.2, 0.5, 3 / 7, 1], method=name) for name in METHODS]
        np.nanpercentile(odd, [10, 50], 0, keepdims=True), np.nanquantile(odd, 0.4, method="hazen"), np.nanmedian(odd, 1)
        np.quantile(x, [0, 0.3, 1], 1, method="inverted_cdf", weights=k)
        np.average(x, 1, k, returned=True), np.average(x, 0, returned=True)
        np.cov(x, fweights=k + 1), np.cov(x, aweights=abs(v[:4]), fweights=k, ddof=2)
        np.histogram2d(x.ravel(), odd.ravel(), (2, [-5, 0, 9]), ((-1, 1), (0, 1)), weights=x.ravel())
        np.histogramdd(x.T, 2, density=True)
        ! [np.histogram_bin_edges(x, rule) for rule in ("auto", "fd", "doane", "scott", "rice", "sturges", "sqrt")]
    """,
    "polynomials": """
        np.polyadd(v, k), np.polysub(k, v), np.polymul(k, v), np.polyder(v, 2), np.polyint(k, 2, [1, 2]), np.poly(v[:3])
        np.polyfit(v, v**3, 2), np.polyfit(v[:3], x, 1, w=k[:3] + 1, cov=True)
        ! np.polydiv(v, [1, 2, 3]), np.polydiv([1, 3, 2], [1, 1]), np.sort(np.roots([0, 1, -3, 2, 0])), np.poly(x[:, :3])
        ! (p := np.poly1d(k))(v), (p * p - 2 * p + 1).c, p(p).c, (p**2 / p)[0].c, p.deriv().integ().c, np.polyfit(v, v, 0, full=True)[:4]
        np.linalg.cond(x), np.linalg.cond(x[:, :3], 1), np.linalg.cond(x[:, :3] * 0, "fro")
        np.linalg.tensorinv((a := np.eye(4) + v[:4]).reshape(4, 2, 2), 1), np.linalg.tensorsolve(a.reshape(2, 2, 4), x[:2, :2])
    """,
}
METHODS = ["linear", "lower", "higher", "nearest", "midpoint", "hazen", "weibull", "median_unbiased", "normal_unbiased"]
METHODS += ["inverted_cdf", "averaged_inverted_cdf", "interpolated_inverted_cdf", "closest_observation"]
CASES = {group: [line.strip() for line in text.strip().splitlines()] for group, text in GROUPS.items()}


def rise(np):
    return lambda a, b: np.exp(a) if a > b else 0.0


def halve(n):
    return n // 2


def check(case, jit):
    def evaluate(np, arrays):
        return eval(
            case.lstrip("! "), {"np": np, "numpy": numpy, "METHODS": METHODS, "rise": rise, "halve": halve, **arrays}
        )

    with warnings.catch_warnings(action="ignore"):
        expected = evaluate(numpy, {name: array.copy() for name, array in ARRAYS.items()})
    run = sk.jit(lambda arrays: evaluate(sk, arrays)) if jit else lambda arrays: evaluate(sk, arrays)
    compare(run({name: sk.asarray(array) for name, array in ARRAYS.items()}), expected, "result")


def compare(actual, expected, where):
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected), where
        for at, pair in enumerate(zip(actual, expected, strict=True)):
            compare(*pair, f"{where}[{at}]")
    elif expected is None or isinstance(expected, bool):
        assert actual is expected, where
    else:
        assert isinstance(actual, sk.Array), where
        actual, expected = numpy.asarray(actual), numpy.asarray(expected)
        assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind), (where, actual, expected)
        tolerance = 2e-5 * (expected.dtype.kind in "fc")
        numpy.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=where)
