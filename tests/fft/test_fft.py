"""sk.fft against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.fft
from linalg_checks import gaussian

import spvkit as sk
from spvkit.runtime import launch

pytestmark = pytest.mark.device


def assert_close(actual, expected, epsilons=4):
    actual = np.asarray(actual)
    assert actual.shape == expected.shape and actual.dtype.kind == expected.dtype.kind
    assert np.linalg.norm(actual - expected) <= epsilons * np.finfo(actual.dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_every_kind_of_length(dtype):
    for length in [*range(1, 70), 2 * 67, 61 * 61, 3**6, 1000, 1009, 2048]:
        x = gaussian((2, length), dtype)
        spectrum = sk.fft.fft(x)
        assert spectrum.dtype == dtype
        assert_close(spectrum, scipy.fft.fft(x.astype(np.clongdouble)))
        assert_close(sk.fft.ifft(spectrum), x, 6)


def test_a_prime_whose_square_is_past_int32():
    x = gaussian(65537, "complex64")
    assert_close(sk.fft.fft(x), np.fft.fft(x.astype(complex)))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_lengths_axes_and_norms(name):
    x = gaussian((6, 5, 4), "float32" if name in ("rfft", "ihfft") else "complex64")
    cases = (), (None, 0, "ortho"), (3, 1, "forward"), (14, 1, None), (67, 0), (134, -2, "ortho"), (1,)

    def transforms(xp, x):
        return [getattr(xp.fft, name)(x[::-1], *case) for case in cases]

    for results in transforms(sk, sk.asarray(x)), sk.jit(lambda x: transforms(sk, x))(x):
        for actual, expected in zip(results, transforms(np, x), strict=True):
            assert actual.dtype == expected.dtype
            assert_close(actual, expected)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"])
def test_several_axes(name):
    x = gaussian((3, 6, 5), "float32" if name.startswith("r") else "complex64")
    for keywords in (
        {},
        {"axes": (2, 0)},
        {"s": (4, 7), "axes": (-1, 1), "norm": "ortho"},
        {"s": (-1, 3), "axes": (0, 1)},
    ):
        assert_close(getattr(sk.fft, name)(x, **keywords), getattr(np.fft, name)(x, **keywords))


def test_the_input_is_left_alone_and_other_types_become_floats():
    x = sk.asarray(host := gaussian(16, "complex64"))
    sk.fft.fft(x)
    sk.fft.fftn(x, axes=())[...] = 0
    np.testing.assert_array_equal(np.asarray(x), host)
    assert_close(sk.fft.fft([1, 2, 3]), np.fft.fft([1, 2, 3]))
    assert sk.fft.rfft(np.ones(4, np.float16)).dtype == sk.complex64


def test_empty_arrays():
    assert sk.fft.rfft(sk.zeros((0, 6))).shape == (0, 4)
    assert sk.fft.fft(sk.zeros((2, 0)), 3).tolist() == [[0] * 3] * 2


def test_a_new_length_compiles_nothing(monkeypatch):
    sk.fft.fft(gaussian(64, "complex64"))
    monkeypatch.setattr(launch.Launcher, "__init__", lambda *_: pytest.fail("a kernel was compiled"))
    for length in 5, 96, 101, 360:
        x = gaussian((3, length), "complex64")
        assert_close(sk.fft.ifft(x), np.fft.ifft(x))


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n):
    for name in "fftfreq", "rfftfreq":
        assert_close(getattr(sk.fft, name)(n, 0.1), getattr(np.fft, name)(n, 0.1))
        assert_close(getattr(sk.fft, name)(n, d=0.1, dtype=sk.float64), getattr(np.fft, name)(n, 0.1))
    assert_close(sk.jit(lambda d: sk.fft.fftfreq(n, d))(0.3), np.fft.fftfreq(n, 0.3))
    x = gaussian((n, 3))
    for name in "fftshift", "ifftshift":
        for axes in None, 0:
            assert_close(getattr(sk.fft, name)(x, axes), getattr(np.fft, name)(x, axes), 0)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda x: sk.fft.fft(x, -1), ValueError, "at least one point"),
        (lambda x: sk.fft.fft(x[:, :0]), ValueError, "at least one point"),
        (lambda x: sk.fft.irfft(x[:, :1]), ValueError, "at least one point"),
        (lambda x: sk.fft.fft(x, 2**27), ValueError, "at most"),
        (lambda x: sk.fft.fft(x, 2.5), TypeError, "integer"),
        (lambda x: sk.fft.fft(x, axis=2), IndexError, "out of bounds"),
        (lambda x: sk.fft.fft(x, norm="both"), ValueError, "norm must be"),
        (lambda x: sk.fft.fftn(x, (2,), (0, 1)), ValueError, "2 axes"),
        (lambda x: sk.fft.rfft(x * 1j), TypeError, "real numbers"),
        (lambda x: sk.fft.fftfreq(4, 0), ValueError, "spacing"),
    ],
)
def test_bad_arguments_are_named(call, kind, cause):
    with pytest.raises(kind, match=cause) as error:
        call(sk.ones((2, 4)))
    assert __file__ in str(error.value)
