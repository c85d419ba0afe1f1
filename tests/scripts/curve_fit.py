"""Fits a trend to yearly measurements from a file, and looks for a cycle in what is left."""

import numpy as np

TOLERANCE = 1e-3

years = np.arange(1990, 2022)
t = years - years[0]
np.savetxt("counts.csv", np.c_[years, 50 * np.exp(0.11 * t + 0.2 * np.sin(t))], delimiter=",", header="year,count")
table = np.loadtxt("counts.csv", delimiter=",", skiprows=1)
logs = np.log(table[:, 1]).astype(np.single)

line, covariance = np.polyfit(t.astype(np.single), logs, 1, cov=True)
trend = np.poly1d(line)
doubling = np.log(2) / trend.deriv()(0)
residuals = logs - trend(t)
correlation = np.correlate(residuals, residuals, "full")[len(t) - 1 :]
period = 3 + np.argmax(correlation[3:10])

gappy = np.insert(residuals, [4, 4, 20], np.nan)
quartiles = np.nanpercentile(gappy, [25, 75])
smooth = np.lib.stride_tricks.sliding_window_view(np.pad(residuals, 2, mode="mean"), 5) @ np.hanning(5) / 2
np.set_printoptions(precision=8)
print(trend, "doubles every", np.round(doubling, 1), "years, with a cycle of", period)
