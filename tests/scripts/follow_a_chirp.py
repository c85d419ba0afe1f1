"""Follows a rising tone in its short-time transform, cuts off its top, and lowers its rate."""

import numpy as np
from scipy import signal

rate = 1000
t = np.linspace(0, 1, rate, endpoint=False)
tone = signal.chirp(t, f0=10, t1=1, f1=90) * signal.windows.tukey(rate, 0.2)

frequencies, times, transform = signal.stft(tone, rate, nperseg=128)
pitch = frequencies[np.argmax(np.abs(transform[:, 1:-2]), axis=0)]
_, low = signal.istft(np.where(frequencies[:, None] < 60, transform, 0), rate)

slower = signal.resample_poly(low, 2, 5)
envelope = np.abs(signal.hilbert(slower, 512))
print("the pitch rises from", float(pitch[0]), "to", float(pitch[-1]), "Hz")
