"""sk.ndimage beside SciPy. Wide sweeps run the IR's NumPy meaning, and a few calls of each kind run on the device."""

import numpy as np
import pytest
import scipy.ndimage
from ndimage_cases import FAMILIES, MODES, Draws
from scipy_checks import Data, assert_as_scipy, case

import spvkit as sk
from spvkit import ndimage
from spvkit.ndimage import neighbourhoods

RANDOM = np.random.default_rng(0)
IMAGE = Data(RANDOM.standard_normal((23, 30), np.float32))
BYTES = Data(RANDOM.integers(0, 256, (6, 7), np.uint8).repeat(4, 0).repeat(4, 1))
MASK = Data(RANDOM.random((23, 30)) < 0.6)
LABELS, COUNT = scipy.ndimage.label(MASK.host)
DISC = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls(family):
    for seed in range(40):
        # SciPy starts its prefilter inexactly on a shorter axis.
        call = getattr(Draws(seed, side=(14, 20) if family == "interpolation" else (1, 9)), family)()
        assert_as_scipy(call, call.interpreted())


@pytest.mark.parametrize("mode", MODES)
def test_coordinates_far_outside_and_at_ties(mode):
    for length in 1, 2, 5:
        for order in 0, 1, 3:
            line, points = Data(IMAGE.host[0, :length]), Data(np.arange(-60, 60)[None] / 4)
            call = case("ndimage.map_coordinates", line, points, order=order, mode=mode, cval=2, prefilter=False)
            assert_as_scipy(call, call.interpreted())


def test_windows_with_more_terms_than_int32_counts(monkeypatch):
    monkeypatch.setattr(neighbourhoods, "MAX_INDEX", 5000)
    for call in case("ndimage.correlate", IMAGE, DISC * 0.5), case("ndimage.median_filter", BYTES, footprint=DISC):
        assert_as_scipy(call, call.interpreted())


def test_complex_values_and_nan():
    holes = Data(np.where(RANDOM.random((23, 30)) < 0.01, np.nan, IMAGE.host))
    waves = Data((IMAGE.host + 1j * IMAGE.host[::-1]).astype(np.complex64))
    for call in (
        case("ndimage.correlate", holes, DISC),
        case("ndimage.sobel", holes),
        case("ndimage.correlate", waves, DISC * (1 + 2j), mode="constant", cval=1j),
        case("ndimage.convolve1d", IMAGE, [1j, 2]),
        case("ndimage.rotate", waves, 20),
    ):
        assert_as_scipy(call, call.interpreted())


@pytest.mark.device
@pytest.mark.parametrize(
    "call",
    [
        case("ndimage.gaussian_filter", IMAGE, 2, (0, 1)),
        case("ndimage.gaussian_filter", BYTES, 0.6),
        case("ndimage.median_filter", IMAGE, 3),
        case("ndimage.percentile_filter", BYTES, 20, footprint=Data(DISC)),
        case("ndimage.zoom", IMAGE, (1.5, 0.7)),
        case("ndimage.map_coordinates", IMAGE, Data(IMAGE.host[:2] * 20), order=1, mode="mirror"),
        case("ndimage.binary_fill_holes", MASK),
        case("ndimage.label", MASK),
        case("ndimage.extrema", IMAGE, Data(LABELS), range(1, COUNT + 2)),
    ],
    ids=lambda call: call.name,
)
def test_on_the_device(call):
    assert_as_scipy(call, call.on_device())


@pytest.mark.device
def test_boxes_and_structures():
    assert ndimage.find_objects(LABELS, COUNT + 1) == scipy.ndimage.find_objects(LABELS, COUNT + 1)
    cross = ndimage.generate_binary_structure(3, 2)
    np.testing.assert_array_equal(cross, scipy.ndimage.generate_binary_structure(3, 2))
    np.testing.assert_array_equal(ndimage.iterate_structure(cross, 3), scipy.ndimage.iterate_structure(cross, 3))


@pytest.mark.device
def test_output_may_be_the_input_or_on_the_host():
    x, host, wanted = sk.asarray(IMAGE.host), np.empty_like(IMAGE.host), scipy.ndimage.median_filter(IMAGE.host, 3)
    assert ndimage.median_filter(x, 3, output=host) is host
    assert ndimage.median_filter(x, 3, output=x) is x
    np.testing.assert_array_equal([x, host], [wanted, wanted])


@pytest.mark.device
@pytest.mark.parametrize("wrap", [lambda function: function, sk.jit], ids=["eager", "jit"])
def test_a_footprint_that_changes_is_seen(wrap):
    footprint = np.array([[1, 1, 0]])
    function = wrap(lambda x: ndimage.maximum_filter(x, footprint=footprint))
    for _ in range(2):
        np.testing.assert_array_equal(function(IMAGE.host), scipy.ndimage.maximum_filter(IMAGE.host, None, footprint))
        footprint[:] = footprint[:, ::-1].copy()


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (case("ndimage.gaussian_filter", IMAGE, 1, mode="edge"), "mode must be one of"),
        (case("ndimage.gaussian_filter", IMAGE, (1, 2, 3)), "one for each of 2 axes"),
        (case("ndimage.gaussian_filter1d", IMAGE, 0), "sigma must be positive"),
        (case("ndimage.gaussian_filter", IMAGE, None), "sigma must be a real number"),
        (case("ndimage.gaussian_filter", None, 1), "expected an array"),
        (case("ndimage.convolve", IMAGE, [1, 2]), "needs 2 axes"),
        (case("ndimage.uniform_filter", IMAGE, 3, origin=2), "lies outside"),
        (case("ndimage.median_filter", IMAGE), "a size or a footprint"),
        (case("ndimage.rank_filter", IMAGE, 9, 3), "rank lies outside"),
        (case("ndimage.zoom", IMAGE, 2, order=6), "from 0 to 5"),
        (case("ndimage.label", MASK, np.tri(3)), "symmetric"),
        (case("ndimage.sobel", IMAGE, size=3), "unexpected keyword"),
    ],
)
def test_bad_arguments(call, text):
    with pytest.raises(sk.Error, match=text):
        call.interpreted()


def test_a_missing_name_says_what_to_do():
    with pytest.raises(AttributeError, match=r"scipy\.ndimage\.watershed_ift on the host"):
        _ = ndimage.watershed_ift
