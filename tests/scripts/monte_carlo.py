"""Estimates by simulation. No two libraries draw the same numbers, so only the estimates have plain names."""

import numpy as np

TOLERANCE = 0.05

rng = np.random.default_rng(seed=2024)
n = 40_000

_points = rng.uniform(-1, 1, size=(n, 2))
pi = 4 * np.mean(np.linalg.norm(_points, axis=1) < 1)

_claims = rng.poisson(lam=3.5, size=n)
_losses = rng.gamma(shape=2.0 * _claims, scale=100.0)
expected_loss, value_at_risk = _losses.mean(), np.quantile(_losses, 0.9, method="median_unbiased")

_heads = rng.binomial(n=10, p=0.3, size=n)
frequencies = np.bincount(_heads, minlength=11) / n
posterior = np.percentile(rng.beta(8, 4, n), [5, 50, 95])

_returns = rng.multivariate_normal([0.0, 1.0], [[1.0, 0.6], [0.6, 2.0]], size=n)
covariance = np.cov(_returns, rowvar=False)
density, x_edges, y_edges = np.histogram2d(*_returns.T, bins=3, range=[[-3, 3], [-2, 4]], density=True)

_walks = rng.choice([-1, 1], size=(n // 10, 25)).cumsum(axis=1)
drawdown = (np.maximum.accumulate(_walks, axis=1) - _walks).max(axis=1).astype(float).mean()
print("pi is about %.2f" % pi)  # noqa: UP031
