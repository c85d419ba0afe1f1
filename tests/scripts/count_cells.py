"""Finds bright blobs in a noisy picture, drops the small ones, and measures the others."""

import numpy as np
from scipy import ndimage

rows, columns = np.ogrid[:96, :128]
picture = 0.15 * np.sin(rows * 1.7 + columns * columns * 0.3)
for row, column, radius in (20, 24, 11), (60, 40, 15), (30, 90, 9), (75, 100, 13), (85, 15, 4):
    _distance = np.hypot(rows - row, columns - column)
    picture = picture + ((_distance < radius + 0.3) & (_distance > radius / 3 - 0.1))

smooth = ndimage.gaussian_filter(picture, sigma=1)
cells = ndimage.binary_fill_holes(ndimage.binary_opening(smooth > 0.5))
labels, count = ndimage.label(cells)
sizes = ndimage.sum(cells, labels, range(count + 1))
labels, count = ndimage.label((sizes > 100)[labels])

brightness = ndimage.mean(picture, labels, range(1, count + 1))
centres = np.array(ndimage.center_of_mass(cells, labels, range(1, count + 1)))
first = picture[ndimage.find_objects(labels)[0]]
print(f"{count} cells, the first in a box of {first.shape}")
