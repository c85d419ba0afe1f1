"""Filters, morphology, interpolation and measurements of images of any rank, with SciPy's names and arguments."""

import typing

from spvkit.base.errors import missing_name
from spvkit.ndimage.components import generate_binary_structure as generate_binary_structure
from spvkit.ndimage.components import label as label
from spvkit.ndimage.geometry import affine_transform as affine_transform
from spvkit.ndimage.geometry import map_coordinates as map_coordinates
from spvkit.ndimage.geometry import rotate as rotate
from spvkit.ndimage.geometry import shift as shift
from spvkit.ndimage.geometry import zoom as zoom
from spvkit.ndimage.linear import convolve as convolve
from spvkit.ndimage.linear import convolve1d as convolve1d
from spvkit.ndimage.linear import correlate as correlate
from spvkit.ndimage.linear import correlate1d as correlate1d
from spvkit.ndimage.linear import gaussian_filter as gaussian_filter
from spvkit.ndimage.linear import gaussian_filter1d as gaussian_filter1d
from spvkit.ndimage.linear import gaussian_gradient_magnitude as gaussian_gradient_magnitude
from spvkit.ndimage.linear import gaussian_laplace as gaussian_laplace
from spvkit.ndimage.linear import laplace as laplace
from spvkit.ndimage.linear import prewitt as prewitt
from spvkit.ndimage.linear import sobel as sobel
from spvkit.ndimage.linear import uniform_filter as uniform_filter
from spvkit.ndimage.linear import uniform_filter1d as uniform_filter1d
from spvkit.ndimage.measurements import center_of_mass as center_of_mass
from spvkit.ndimage.measurements import extrema as extrema
from spvkit.ndimage.measurements import find_objects as find_objects
from spvkit.ndimage.measurements import maximum as maximum
from spvkit.ndimage.measurements import maximum_position as maximum_position
from spvkit.ndimage.measurements import mean as mean
from spvkit.ndimage.measurements import median as median
from spvkit.ndimage.measurements import minimum as minimum
from spvkit.ndimage.measurements import minimum_position as minimum_position
from spvkit.ndimage.measurements import standard_deviation as standard_deviation
from spvkit.ndimage.measurements import sum_labels as sum_labels
from spvkit.ndimage.measurements import variance as variance
from spvkit.ndimage.morphology import binary_closing as binary_closing
from spvkit.ndimage.morphology import binary_dilation as binary_dilation
from spvkit.ndimage.morphology import binary_erosion as binary_erosion
from spvkit.ndimage.morphology import binary_fill_holes as binary_fill_holes
from spvkit.ndimage.morphology import binary_hit_or_miss as binary_hit_or_miss
from spvkit.ndimage.morphology import binary_opening as binary_opening
from spvkit.ndimage.morphology import binary_propagation as binary_propagation
from spvkit.ndimage.morphology import black_tophat as black_tophat
from spvkit.ndimage.morphology import distance_transform_edt as distance_transform_edt
from spvkit.ndimage.morphology import grey_closing as grey_closing
from spvkit.ndimage.morphology import grey_dilation as grey_dilation
from spvkit.ndimage.morphology import grey_erosion as grey_erosion
from spvkit.ndimage.morphology import grey_opening as grey_opening
from spvkit.ndimage.morphology import iterate_structure as iterate_structure
from spvkit.ndimage.morphology import morphological_gradient as morphological_gradient
from spvkit.ndimage.morphology import morphological_laplace as morphological_laplace
from spvkit.ndimage.morphology import white_tophat as white_tophat
from spvkit.ndimage.ranks import maximum_filter as maximum_filter
from spvkit.ndimage.ranks import maximum_filter1d as maximum_filter1d
from spvkit.ndimage.ranks import median_filter as median_filter
from spvkit.ndimage.ranks import minimum_filter as minimum_filter
from spvkit.ndimage.ranks import minimum_filter1d as minimum_filter1d
from spvkit.ndimage.ranks import percentile_filter as percentile_filter
from spvkit.ndimage.ranks import rank_filter as rank_filter
from spvkit.ndimage.splines import spline_filter as spline_filter
from spvkit.ndimage.splines import spline_filter1d as spline_filter1d

sum = sum_labels

if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if callable(value) and value is not missing_name)

    def __getattr__(name):
        raise missing_name(__name__, "scipy.ndimage", name)
