"""The shape of a drum's mode and an Airy disc from Bessel functions, and a few distributions."""

import numpy as np
from scipy import special

radius, angle = np.linspace(0, 1, 30)[:, None], np.linspace(0, 2 * np.pi, 40)
drum = special.jn(2, float(special.jn_zeros(2, 2)[-1]) * radius) * np.cos(2 * angle)

x = np.linspace(0.01, 15, 200)
airy_disc = (2 * special.j1(x) / x) ** 2

k = np.arange(30)
poisson = np.exp(special.xlogy(k, 7.5) - 7.5 - special.gammaln(k + 1))
at_most = special.gammaincc(k + 1, 7.5)
quantiles = special.ndtri(np.linspace(0.01, 0.99, 50))
odds = special.expit(1.702 * quantiles) - (1 + special.erf(quantiles / np.sqrt(2))) / 2
print("the logistic curve is within", float(np.abs(odds).max()), "of the normal one")
