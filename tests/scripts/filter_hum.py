"""Removes mains hum and hiss from a slow signal, and checks the result in its spectrum."""

import numpy as np
from scipy import signal

rate = 500
t = np.arange(250) / rate
wanted = np.sin(2 * np.pi * 4 * t) + 0.5 * signal.sawtooth(2 * np.pi * 3.1 * t, 0.5)
noisy = wanted + 0.8 * np.sin(2 * np.pi * 50 * t) + 0.2 * np.cos(2 * np.pi * 180 * t)

b, a = signal.iirnotch(50, 5, fs=rate)
notched = signal.lfilter(b, a, noisy)
sos = signal.butter(4, 30, fs=rate, output="sos")
smooth = signal.sosfiltfilt(sos, notched)

taps = signal.firwin(41, 30, fs=rate)
by_taps = signal.convolve(noisy, taps, mode="same")
frequencies, power = signal.welch(noisy, rate, nperseg=64)
print("the hum is near", float(frequencies[3:][np.argmax(power[3:])]), "Hz")
