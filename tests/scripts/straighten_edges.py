"""Turns a square, removes speckle with a median, and finds the edges in a reduced copy."""

import numpy as np
from scipy import ndimage

square = np.zeros((64, 64))
square[16:-16, 16:-16] = 1
turned = ndimage.rotate(square, 15, reshape=False, order=1)

_places = np.arange(64 * 64).reshape(64, 64)
speckled = np.where(_places * 7919 % 53 == 0, 1 - turned, turned)
cleaned = ndimage.median_filter(speckled, size=3)

small = ndimage.zoom(cleaned, 0.5, mode="nearest")
edges = np.hypot(ndimage.sobel(small, axis=0, mode="constant"), ndimage.sobel(small, axis=1, mode="constant"))
outline = ndimage.morphological_gradient(cleaned, size=(3, 3))
print("the strongest edge is", float(edges.max()))
