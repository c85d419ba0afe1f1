"""Convolution, filters, resampling and spectra of signals, with SciPy's names and arguments."""

import typing

from spvkit.base.errors import missing_name
from spvkit.signal import windows as windows
from spvkit.signal.convolution import convolve as convolve
from spvkit.signal.convolution import convolve2d as convolve2d
from spvkit.signal.convolution import correlate as correlate
from spvkit.signal.convolution import correlate2d as correlate2d
from spvkit.signal.convolution import correlation_lags as correlation_lags
from spvkit.signal.convolution import fftconvolve as fftconvolve
from spvkit.signal.convolution import medfilt as medfilt
from spvkit.signal.convolution import medfilt2d as medfilt2d
from spvkit.signal.convolution import oaconvolve as oaconvolve
from spvkit.signal.convolution import savgol_coeffs as savgol_coeffs
from spvkit.signal.convolution import savgol_filter as savgol_filter
from spvkit.signal.convolution import wiener as wiener
from spvkit.signal.design import butter as butter
from spvkit.signal.design import cheby1 as cheby1
from spvkit.signal.design import cheby2 as cheby2
from spvkit.signal.design import ellip as ellip
from spvkit.signal.design import firwin as firwin
from spvkit.signal.design import freqz as freqz
from spvkit.signal.design import freqz_sos as freqz_sos
from spvkit.signal.design import iirfilter as iirfilter
from spvkit.signal.design import iirnotch as iirnotch
from spvkit.signal.design import iirpeak as iirpeak
from spvkit.signal.design import kaiserord as kaiserord
from spvkit.signal.design import tf2sos as tf2sos
from spvkit.signal.design import tf2zpk as tf2zpk
from spvkit.signal.design import zpk2sos as zpk2sos
from spvkit.signal.design import zpk2tf as zpk2tf
from spvkit.signal.recursive import filtfilt as filtfilt
from spvkit.signal.recursive import lfilter as lfilter
from spvkit.signal.recursive import lfilter_zi as lfilter_zi
from spvkit.signal.recursive import sosfilt as sosfilt
from spvkit.signal.recursive import sosfilt_zi as sosfilt_zi
from spvkit.signal.recursive import sosfiltfilt as sosfiltfilt
from spvkit.signal.resampling import decimate as decimate
from spvkit.signal.resampling import resample as resample
from spvkit.signal.resampling import resample_poly as resample_poly
from spvkit.signal.resampling import upfirdn as upfirdn
from spvkit.signal.spectral import coherence as coherence
from spvkit.signal.spectral import csd as csd
from spvkit.signal.spectral import detrend as detrend
from spvkit.signal.spectral import hilbert as hilbert
from spvkit.signal.spectral import istft as istft
from spvkit.signal.spectral import periodogram as periodogram
from spvkit.signal.spectral import spectrogram as spectrogram
from spvkit.signal.spectral import stft as stft
from spvkit.signal.spectral import welch as welch
from spvkit.signal.waveforms import chirp as chirp
from spvkit.signal.waveforms import sawtooth as sawtooth
from spvkit.signal.waveforms import square as square
from spvkit.signal.windows import get_window as get_window

sosfreqz = freqz_sos

if not typing.TYPE_CHECKING:
    __all__ = [name for name, value in globals().items() if callable(value) and value is not missing_name]
    __all__.append("windows")

    def __getattr__(name):
        raise missing_name(__name__, "scipy.signal", name)
