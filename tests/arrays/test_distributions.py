"""Each distribution against SciPy's cumulative one, at ordinary and at extreme parameters."""

import numpy as np
import pytest
from scipy import stats

import spvkit as sk

pytestmark = pytest.mark.device
COUNT = 4000
CASES = {
    "laplace": (lambda a, b: stats.laplace(a, b), [1], [2]),
    "logistic": (lambda a, b: stats.logistic(a, b), [1], [2]),
    "gumbel": (lambda a, b: stats.gumbel_r(a, b), [1], [2]),
    "lognormal": (lambda a, b: stats.lognorm(b, scale=np.exp(a)), [1], [2]),
    "rayleigh": (lambda a: stats.rayleigh(scale=a), [3]),
    "weibull": (stats.weibull_min, [0.5]),
    "pareto": (stats.lomax, [3]),
    "power": (stats.powerlaw, [3]),
    "triangular": (lambda a, m, b: stats.triang((m - a) / (b - a), a, b - a), [1], [2], [5]),
    "wald": (lambda mean, scale: stats.invgauss(mean / scale, scale=scale), [2, 100], [3, 0.1]),
    "vonmises": (lambda mu, kappa: stats.vonmises(kappa), [0, 0, 0], [1e-9, 2, 1e7]),
    "gamma": (lambda a, scale: stats.gamma(a, scale=scale), [0.2, 1, 7.5, 1e8], [1, 2, 3, 4]),
    "beta": (stats.beta, [0.3, 8], [2, 4]),
    "noncentral_f": (stats.ncf, [3], [8], [2.5]),
    "standard_t": (stats.t, [2.5]),
    "poisson": (stats.poisson, [0, 0.01, 1, 3.5, 40, 1e12]),
    "binomial": (stats.binom, [0, 1, 10, 10, 1000, 10**10], [0.5, 0.5, 0.3, 1, 0.999, 0.4]),
    "hypergeometric": (lambda good, bad, n: stats.hypergeom(good + bad, good, n), [3, 50, 5], [2, 900, 0], [4, 200, 2]),
    "geometric": (stats.geom, [0.3, 0.99, 1e-6]),
    "logseries": (stats.logser, [0.6, 0.99]),
    "zipf": (stats.zipf, [2.0, 9.0]),
}


@pytest.mark.parametrize("name", CASES)
def test_draws_follow_the_distribution(name):
    reference, *parameters = CASES[name]
    draws = np.asarray(getattr(sk.random.default_rng(1), name)(*parameters, size=(COUNT, len(parameters[0]))))
    for column, own in zip(np.sort(draws, 0).T, zip(*parameters, strict=True), strict=True):
        points = column[COUNT // 100 :: COUNT // 50]
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, a right sampler fails once in 10,000 seeds.
        gaps = np.searchsorted(column, points, "right") / COUNT - reference(*own).cdf(points.astype(np.float64))
        assert np.abs(gaps).max() < 2.23 / COUNT**0.5, own


def test_vectors_have_their_moments_and_jit_draws_anew():
    rng, p = sk.random.default_rng(2), np.array([0.2, 0, 0.8])
    draw = sk.jit(lambda: (rng.multinomial(20, p, COUNT), rng.dirichlet([0.002, 0.003, 0.005], COUNT)))
    (counts, shares), (others, _) = map(np.asarray, draw()), draw()
    assert (counts.sum(1) == 20).all() and not np.array_equal(counts, np.asarray(others))
    np.testing.assert_allclose(np.cov(counts.T), 20 * (np.diag(p) - np.outer(p, p)), rtol=0.1)
    np.testing.assert_allclose(shares.mean(0), [0.2, 0.3, 0.5], atol=0.03)


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.poisson(-1),
        lambda rng: rng.binomial(3, [0.5, np.nan]),
        lambda rng: rng.beta(1, sk.zeros(2)),
        lambda rng: rng.gamma([1, 2], size=3),
        lambda rng: rng.hypergeometric(1, 1, 3),
    ],
)
def test_bad_parameters_are_refused(call):
    with pytest.raises(ValueError, match=r"test_distributions.py:\d+: "):
        call(sk.random.default_rng(0))


def test_the_older_interface():
    rng = sk.random.RandomState([1, 2])
    state, first = rng.get_state(), rng.rand(3).tolist()
    rng.set_state(state)
    assert rng.rand(3).tolist() == first
    assert len({child.bytes(5) for child in rng.spawn(3)}) == 3
    rows = np.asarray(rng.permuted(sk.tile(sk.arange(20), (2, 1)), axis=1))
    assert (np.sort(rows) == np.arange(20)).all() and (rows[0] != rows[1]).any()
