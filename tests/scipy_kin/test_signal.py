"""sk.signal beside SciPy. Wide sweeps run the IR's NumPy meaning, and a few calls of each kind run on the device."""

import inspect

import numpy as np
import pytest
import scipy.signal
from scipy_checks import Data, assert_as_scipy, case, error_of
from signal_cases import FAMILIES, Draws

import spvkit as sk
from spvkit import signal

RANDOM = np.random.default_rng(0)
LONG = Data(RANDOM.standard_normal(5000))
LINES = Data(RANDOM.standard_normal((2, 600), np.float32))
SOS = scipy.signal.butter(4, 0.2, output="sos")


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls(family):
    for seed in range(40):
        call = getattr(Draws(seed), family)()
        assert_as_scipy(call, call.interpreted())


@pytest.mark.parametrize("edges", [0.02, 0.98, (0.49, 0.51), (0.01, 0.1)])
def test_a_sharp_filter_is_as_accurate_as_scipys_recursion(edges):
    """Powers of the companion matrix would give nothing but rounding error here."""
    order, band = (3, "band") if np.ndim(edges) else (6, "high" if edges > 0.5 else "low")
    b, a = scipy.signal.butter(order, edges, band)
    exact = scipy.signal.lfilter(*(x.astype(np.longdouble) for x in (b, a, LONG.host)))
    (found,) = case("signal.lfilter", b, a, LONG).interpreted()
    assert error_of(found, exact) < 1e-12 + 50 * error_of(scipy.signal.lfilter(b, a, LONG.host), exact)


def test_recursion_at_its_edges():
    holed = Data(np.where(np.arange(5000) == 1234, np.nan, LONG.host))
    echo = np.r_[1, np.zeros(38), -0.49, -0.49]
    for call in (
        case("signal.sosfilt", SOS, holed),
        case("signal.sosfilt", Data(SOS), LONG),
        case("signal.lfilter", [1], [1, -1], LONG),
        case("signal.lfilter", [1], [1, -1.01], LONG),
        case("signal.lfilter", [1], echo, LONG),
        case("signal.lfilter", [1j], [1, -0.5j, 0.1, 0.2], LONG),
        case("signal.lfilter", [1, 2, 3, 4], [2, 1], Data(LONG.host[:2]), zi=Data(LONG.host[:3])),
    ):
        assert_as_scipy(call, call.interpreted())


def test_waveforms_and_the_rest():
    t = Data(np.linspace(-3, 10, 200))
    for call in (
        *(case("signal.chirp", t, 1, 10, 4, method, 30) for method in ("linear", "logarithmic", "hyperbolic")),
        *(case("signal.chirp", t, 1, 10, 4, "quadratic", vertex_zero=is_zero) for is_zero in (False, True)),
        *(case(f"signal.{name}", t, share) for name in ("sawtooth", "square") for share in (0, 0.3, 1)),
        *(
            case("signal.correlation_lags", n, k, mode)
            for n, k in ((4, 7), (7, 4))
            for mode in ("full", "same", "valid")
        ),
        case("signal.wiener", Data(LINES.host.astype(float)), (1, 5)),
        case("signal.resample", t, 33, t),
    ):
        assert_as_scipy(call, call.interpreted())


@pytest.mark.device
def test_windows():
    values = {"a": [0.5, 0.3, 0.2], "alpha": 0.6, "beta": 7, "p": 1.5, "sig": 3, "std": 2, "at": 60}
    for name in set(signal.windows.__all__) - {"get_window"}:
        ours, theirs = getattr(signal.windows, name), getattr(scipy.signal.windows, name)
        given = {key: values[key] for key in inspect.signature(ours).parameters if key in values}
        for length, sym in (0, True), (1, False), (8, True), (9, True), (8, False), (9, False):
            np.testing.assert_allclose(ours(length, **given, sym=sym), theirs(length, **given, sym=sym), 0, 1e-7, name)
    np.testing.assert_allclose(signal.get_window(4.0, 9), scipy.signal.get_window(4.0, 9), 1e-7)


@pytest.mark.parametrize("output", ["ba", "sos"])
@pytest.mark.parametrize(("name", "ripples"), [("butter", ()), ("cheby1", (1,)), ("cheby2", (40,)), ("ellip", (1, 50))])
def test_designs(name, ripples, output):
    for order in range(1, 8):
        for band, edges in ("low", 30), ("high", 70), ("bandpass", (10, 45)), ("bandstop", (20, 35)):
            call = case(f"signal.{name}", order, *ripples, edges, band, output=output, fs=200)
            for ours, theirs in zip(call.call("spvkit", None), call.call("scipy", None), strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-8, 1e-9 * abs(theirs).max(), err_msg=str(call))


def test_other_coefficients():
    b, a = scipy.signal.butter(3, 0.3)
    for call in (
        case("signal.butter", 3, [2, 5], "band", analog=True),
        case("signal.firwin", 31, [10, 20, 40], pass_zero=False, fs=100),
        case("signal.firwin", 30, 0.3, width=0.1),
        case("signal.firwin", 31, [0.2, 0.5], pass_zero="bandstop", window=("kaiser", 4)),
        case("signal.kaiserord", 45, 0.1),
        case("signal.iirnotch", 50, 30, 500),
        case("signal.iirpeak", 0.3, 10),
        case("signal.savgol_coeffs", 6, 3, 1, 0.5, 1, "dot"),
        case("signal.tf2sos", [1, 2, 0.5], a),
        case("signal.freqz", b, a, 33, include_nyquist=True),
        case("signal.sosfreqz", SOS, [1, 2], fs=10),
        case("signal.lfilter_zi", b, a),
        case("signal.sosfilt_zi", SOS),
    ):
        for ours, theirs in zip(call.call("spvkit", None), call.call("scipy", None), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-9, 1e-12, err_msg=call.name)


@pytest.mark.device
@pytest.mark.parametrize(
    "call",
    [
        case("signal.convolve", LINES, Data(LINES.host[:1, :20]), "same"),
        case("signal.fftconvolve", LINES, LINES, axes=1),
        case("signal.sosfiltfilt", SOS.astype(np.float32), LINES),
        case("signal.resample_poly", LINES, 3, 2, 1),
        case("signal.welch", LINES, nperseg=64),
    ],
    ids=lambda call: call.name,
)
def test_on_the_device(call):
    assert_as_scipy(call, call.on_device())


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (case("signal.convolve", LINES, LONG), "same rank"),
        (case("signal.convolve2d", LINES, Data(LINES.host.T), "valid"), "must cover the other"),
        (case("signal.lfilter", [1], [0, 1], LONG), "cannot be 0"),
        (case("signal.sosfilt", SOS, LINES, zi=Data(np.zeros((2, 2)))), r"must have the shape \(2, 2\), not \(2,\)"),
        (case("signal.filtfilt", [1], [1, 0.5], Data(np.zeros(5))), "longer than its padding"),
        (case("signal.butter", 3, 60, fs=100), "between 0 and 50"),
        (case("signal.stft", LINES, noverlap=256), "noverlap < nperseg"),
        (case("signal.get_window", "kaiser", 8), "cannot be made"),
    ],
)
def test_bad_arguments(call, text):
    with pytest.raises(sk.Error, match=text):
        call.interpreted()
