"""Seeded random calls of each family of sk.signal."""

import ndimage_cases
import numpy as np
import scipy.signal
from scipy_checks import Data, case

WINDOWS = ("hann", "hamming", "boxcar", ("tukey", 0.3), ("kaiser", 6.0), ("gaussian", 9.0))


class Draws(ndimage_cases.Draws):
    def __init__(self, seed, dtype=None, lengths=(70, 700), rank=None):
        super().__init__(seed, dtype or ("float32", "float64", "float64", "complex64")[seed % 4], (1, 4), rank)
        shape = list(self.shape)
        shape[self.axis] = int(self.random.integers(*lengths))
        self.shape = tuple(shape)

    def signal(self, shape=None):
        self.shape, own = shape or self.shape, self.shape
        data, self.shape = self.image(), own
        return data

    def real(self, host):
        return host.astype(np.finfo(self.dtype).dtype)

    def convolution(self):
        name = self.pick("convolve", "correlate", "fftconvolve", "convolve2d", "correlate2d")
        self.rank = 2 if "2d" in name else self.rank
        self.dtype = self.dtype if name == "fftconvolve" else self.pick(self.dtype, "int16")
        small, mode = self.size(6), self.pick("full", "same", "valid")
        large = tuple(np.add(small, self.size(9)).tolist())
        more = {} if name == "fftconvolve" else {"method": self.pick("auto", "direct", "fft")}
        if "2d" in name:
            more = {"boundary": self.pick("fill", "wrap", "symm"), "fillvalue": 2}
        pair = [self.signal(shape) for shape in self.pick((large, small), (large, small), (small, large))]
        pair = [Data(x.host // 20) for x in pair] if self.dtype == "int16" else pair
        return case(f"signal.{name}", *pair, mode, **more)

    def designed(self, output):
        band = self.pick("low", "high", "band")
        edges = [0.2, 0.45] if band == "band" else self.pick(0.15, 0.6)
        return scipy.signal.butter(self.pick(1, 2, 3, 4), edges, band, output=output)

    def recursive_filters(self):
        name, x = self.pick("lfilter", "lfilter", "sosfilt", "filtfilt", "sosfiltfilt"), self.signal()
        if "sos" in name:
            filter = [self.real(self.designed("sos"))]
        else:
            comb, moving = ([1.0, 0.5], [1.0, 0, 0, 0, 0, -0.8]), (self.random.standard_normal(12), [2.0])
            filter = [np.array(line) for line in self.pick(self.designed("ba"), self.designed("ba"), comb, moving)]
            filter = list(map(self.real, filter)) if len(filter[1]) <= 3 else filter
        if "filtfilt" in name:
            return case(f"signal.{name}", *filter, x, self.axis, self.pick("odd", "even", "constant", None))
        shape = list(self.shape)
        shape[self.axis] = 2 if "sos" in name else max(map(len, filter)) - 1
        state = self.signal((len(filter[0]), *shape) if "sos" in name else tuple(shape))
        return case(f"signal.{name}", *filter, x, self.axis, self.pick(None, state))

    def resampling(self):
        name, x = self.pick("resample", "resample_poly", "upfirdn", "decimate"), self.signal()
        up, down, length = self.pick(1, 2, 3, 7), self.pick(2, 3, 5), self.shape[self.axis]
        if name == "resample":
            count = self.pick(1, 2, 51, 64, length, length + 1, 2 * length)
            window = None if self.dtype == "complex64" else self.pick(None, "hann")
            return case("signal.resample", x, count, axis=self.axis, window=window)
        if name == "decimate":
            return case("signal.decimate", x, down, None, self.pick("iir", "fir"), self.axis, self.pick(True, False))
        mode = self.pick("constant", "edge", "wrap", "symmetric", "reflect")
        if name == "upfirdn":
            return case("signal.upfirdn", self.signal((self.pick(1, 4, 23),)), x, up, down, self.axis, mode)
        return case("signal.resample_poly", x, up, down, self.axis, padtype=self.pick(mode, "mean"))

    def spectra(self):
        name = self.pick("stft", "istft", "spectrogram", "welch", "csd", "coherence", "periodogram", "hilbert")
        length, x = self.pick(16, 25, 32), self.signal()
        cut = {"fs": 8.0, "window": self.pick(*WINDOWS), "nperseg": length, "noverlap": self.pick(None, 5, length - 3)}
        cut["nfft"], trend = self.pick(None, 40), {"detrend": self.pick(False, "constant", "linear"), "axis": self.axis}
        if name == "hilbert":
            return case("signal.hilbert", Data(x.host.real.copy()), self.pick(None, 64, 75), self.axis)
        if name == "periodogram":
            return case("signal.periodogram", x, 8.0, cut["window"], self.pick(None, 40, 720), **trend)
        if name == "istft":
            sides = "complex" not in self.dtype
            spectra = scipy.signal.stft(x.host, **cut, axis=self.axis, return_onesided=sides)[2]
            return case("signal.istft", Data(spectra), **cut, input_onesided=sides, freq_axis=self.axis % self.rank)
        more = {
            "stft": {"boundary": self.pick("zeros", "even", "odd", None), "scaling": self.pick("spectrum", "psd")},
            "spectrogram": {
                "mode": self.pick("psd", "complex", "magnitude"),
                "scaling": self.pick("spectrum", "density"),
            },
            "coherence": {"window": "hann"},
        }.get(name, {"average": self.pick("mean", "median")})
        return case(f"signal.{name}", x, *[self.signal()] * (name in ("csd", "coherence")), **cut | trend | more)

    def smoothing(self):
        name, x = self.pick("savgol_filter", "detrend", "medfilt"), Data(self.signal().host.real.copy())
        if name == "savgol_filter":
            mode = self.pick("interp", "interp", "mirror", "wrap")
            return case(f"signal.{name}", x, self.pick(5, 8, 21), 3, self.pick(0, 1, 2), 0.5, self.axis, mode)
        if name == "detrend":
            return case("signal.detrend", x, self.axis, self.pick("linear", "constant"), self.pick(0, [1, 30]))
        return case("signal.medfilt", x, [3, *[1] * (self.rank - 1)])


FAMILIES = ("convolution", "recursive_filters", "resampling", "spectra", "smoothing")
