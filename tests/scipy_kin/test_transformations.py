"""Filters, interpolation and special functions under grad and vmap, beside SciPy's differences."""

import numpy as np
import pytest
import scipy
from scipy_checks import error_of, interpreted
from special_cases import GROUPS

import spvkit as sk

RANDOM = np.random.default_rng(0)
IMAGE, SOS = RANDOM.standard_normal((14, 40)), scipy.signal.butter(4, 0.3, output="sos")
STEP = 1e-6
CALLS = {
    "gaussian": (lambda sp, x: sp.ndimage.gaussian_gradient_magnitude(x, 1.5), IMAGE),
    "weights": (lambda sp, w: sp.ndimage.convolve(IMAGE, w, mode="wrap"), IMAGE[:3, :4]),
    "median": (lambda sp, x: sp.ndimage.median_filter(x, 3) + sp.ndimage.median_filter(x, 5), IMAGE),
    "opening": (lambda sp, x: sp.ndimage.grey_opening(x, 3), IMAGE),
    "zoom": (lambda sp, x: sp.ndimage.zoom(x, 1.3, mode="mirror"), IMAGE),
    "shift": (lambda sp, by: sp.ndimage.shift(IMAGE, by, mode="nearest"), np.array([1.0, -2.3])),
    "angle": (lambda sp, by: sp.ndimage.rotate(IMAGE, by[0], reshape=False, mode="mirror"), np.array([90.0])),
    "coordinates": (lambda sp, at: sp.ndimage.map_coordinates(IMAGE, at, order=5), 6 + IMAGE[:2]),
    "sosfiltfilt": (lambda sp, x: sp.signal.sosfiltfilt(SOS, x), IMAGE),
    "poles": (lambda sp, a: sp.signal.lfilter([1, 2], [1, a[0], a[1]], IMAGE), np.array([-1.0, 0.25])),
    "welch": (lambda sp, x: sp.signal.welch(sp.signal.resample_poly(x, 3, 2, 1), nperseg=16)[1], IMAGE),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_gradient_and_a_batch(name):
    function, x = CALLS[name]
    direction = np.random.default_rng(1).standard_normal(x.shape)
    both = np.stack([x - STEP * direction, x + STEP * direction])
    wanted = np.stack([function(scipy, each) for each in both])
    weights = np.random.default_rng(2).standard_normal(wanted.shape[1:])
    gradient, batch = interpreted(
        lambda: [
            sk.grad(lambda x: sk.sum(function(sk, x) * weights))(sk.asarray(x)),
            sk.vmap(lambda x: function(sk, x))(sk.asarray(both)),
        ]
    )
    assert error_of(batch, wanted) < 1e-10
    difference = np.sum((wanted[1] - wanted[0]) * weights) / (2 * STEP)
    np.testing.assert_allclose(np.sum(gradient * direction), difference, 1e-6)


@pytest.mark.parametrize(("group", "name"), [pytest.param(g, n, id=n) for g in GROUPS for n in g.names.split()])
def test_special_derivatives(group, name):
    """The points include those where a function changes its formula, and where an order equals the argument."""
    points = np.array([-6.5, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, 4, 5, 6, 6.5, 8])
    arguments = [x.ravel() for x in np.meshgrid(*(points[(points > r.low) & (points < r.high)] for r in group.ranges))]
    is_kept = np.all([x % 1 == 0 if r.is_whole else x == x for x, r in zip(arguments, group.ranges, strict=True)], 0)
    arguments = [x[is_kept] for x in arguments]
    varied = tuple(at for at, each in enumerate(group.ranges) if not each.is_whole)
    slopes = interpreted(
        lambda: sk.grad(lambda *x: getattr(sk.special, name)(*x).sum(), varied)(*map(sk.asarray, arguments))
    )
    for at, found in zip(varied, slopes, strict=True):
        moved = ([x + side * STEP * (at == own) for own, x in enumerate(arguments)] for side in (-1, 0, 1))
        with np.errstate(all="ignore"):
            below, value, above = (getattr(scipy.special, name)(*given) for given in moved)
        is_smooth = np.isfinite(value)
        wanted, scale = (above - below)[is_smooth] / (2 * STEP), np.abs(value[is_smooth]) + 0.01
        np.testing.assert_allclose(found[is_smooth] / scale, wanted / scale, 1e-6, 1e-6)


@pytest.mark.device
def test_a_gradient_on_the_device():
    x = IMAGE.astype(np.float32)
    found = sk.grad(lambda x: sk.special.erfc(sk.ndimage.gaussian_filter(x, 1.5, mode="wrap")).sum())(x)
    slope = -2 / np.sqrt(np.pi) * np.exp(-(scipy.ndimage.gaussian_filter(x, 1.5, mode="wrap") ** 2))
    assert error_of(np.asarray(found), scipy.ndimage.gaussian_filter(slope, 1.5, mode="wrap")) < 1e-5
