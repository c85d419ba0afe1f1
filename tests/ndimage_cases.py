"""Seeded random calls of each family of sk.ndimage."""

import numpy as np
from scipy_checks import Data, case

MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-mirror", "grid-wrap")
TYPES = ("float32", "float64", "uint8", "int16", "int64")


class Draws:
    """Each family's method gives one call. `side` bounds the lengths of the axes."""

    def __init__(self, seed, dtype=None, side=(1, 9), rank=None):
        self.random = np.random.default_rng(seed)
        self.dtype = dtype or self.pick(*TYPES)
        self.rank = rank or self.pick(1, 2, 2, 3)
        self.shape = tuple(self.random.integers(*side, self.rank).tolist())
        self.border = {"mode": self.pick(*MODES), "cval": self.pick(0.0, 3.0)}
        self.axis = int(self.random.integers(-self.rank, self.rank))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def image(self):
        if self.dtype.startswith(("float", "complex")):
            parts = self.random.standard_normal((2, *self.shape))
            return Data((parts[0] + 1j * parts[1] if "complex" in self.dtype else parts[0]).astype(self.dtype))
        # Flat regions are where a sum that is cut to an integer shows its last bit.
        values = self.random.integers(0 if self.dtype == "uint8" else -200, 200, self.shape)
        return Data(np.where(self.random.random(self.shape) < self.pick(0, 0.9), 100, values).astype(self.dtype))

    def size(self, most=5):
        return tuple(self.random.integers(1, most + 1, self.rank).tolist())

    def origin(self, size):
        return tuple(int(self.random.integers(-(n // 2), (n + 1) // 2)) for n in size)

    def mask(self, shape, share=0.6):
        mask = self.random.random(shape) < share
        mask.flat[self.random.integers(mask.size)] = True
        return mask

    def maybe_data(self, host):
        return self.pick(host, host, Data(host))

    def correlation(self):
        name = self.pick("correlate", "convolve", "correlate1d", "convolve1d")
        size = (self.pick(1, 2, 3, 6, 9, 40),) if "1d" in name else self.size(self.pick(3, 7 - self.rank // 3))
        weights = self.pick(self.random.standard_normal(size), self.random.integers(-2, 3, size), np.ones(size) / 9)
        where = {"axis": self.axis, "origin": self.origin(size)[0]} if "1d" in name else {"origin": self.origin(size)}
        weights = self.maybe_data(weights) if "float" in self.dtype else weights
        return case(f"ndimage.{name}", self.image(), weights, **where, **self.border)

    def gaussian(self):
        name = self.pick("filter", "filter", "filter1d", "laplace", "gradient_magnitude")
        more = {"order": self.pick(0, 0, 1, 2, 3)} if "filter" in name else {"output": self.pick("float32", None)}
        if name == "gradient_magnitude" and "int" in self.dtype:
            more["output"] = "float32"
        more |= {"axis": self.axis} if "1d" in name else {"axes": self.pick(None, None, (self.axis,))}
        more |= self.pick({}, {"truncate": 2.5}, {"radius": 3})
        return case(f"ndimage.gaussian_{name}", self.image(), self.pick(0.6, 1, 2.3, 5), **more, **self.border)

    def uniform(self):
        size = self.size(self.pick(4, 40))
        return case("ndimage.uniform_filter", self.image(), size, origin=self.origin(size), **self.border)

    def edges(self):
        name = self.pick("sobel", "prewitt", "laplace")
        more = {} if name == "laplace" else {"axis": self.axis}
        return case(f"ndimage.{name}", self.image(), output=self.pick(None, "float32"), **more, **self.border)

    def rank_filters(self):
        name, *first = self.pick(("median",), ("rank", -1), ("rank", 0), ("percentile", 30), ("minimum",), ("maximum",))
        size = tuple(min(n, 2 * length) for n, length in zip(self.size(7 - self.rank), self.shape, strict=True))
        window = self.pick({"size": size}, {"footprint": self.maybe_data(self.mask(size))})
        return case(f"ndimage.{name}_filter", self.image(), *first, **window, origin=self.origin(size), **self.border)

    def binary_morphology(self):
        name = self.pick("erosion", "dilation", "opening", "closing", "propagation", "fill_holes", "hit_or_miss")
        size, image = self.size(4), self.mask(self.shape, self.pick(0.1, 0.6, 0.9))
        structure = self.mask(size)
        origin = self.origin(size)
        structure[tuple(n // 2 + at for n, at in zip(size, origin, strict=True))] = True
        more = self.pick({}, {"structure": np.ones((3,) * self.rank)}, {"structure": structure, "origin": origin})
        if name == "propagation":
            more.pop("origin", None)  # SciPy's shortcut then disagrees with its own brute force.
            structure[tuple(n // 2 for n in size)] = True
        if name == "hit_or_miss":
            more = {f"{key}1": value for key, value in more.items()}
        elif name != "fill_holes":
            more |= {"mask": self.pick(None, Data(self.mask(self.shape))), "border_value": self.pick(0, 1)}
            more |= {} if name == "propagation" else {"iterations": self.pick(1, 2, 0, 20), "brute_force": True}
        return case(f"ndimage.binary_{name}", Data(image), **more)

    def grey_morphology(self):
        names = "grey_erosion grey_dilation grey_opening grey_closing morphological_gradient morphological_laplace"
        name, size = self.pick(*names.split(), "white_tophat", "black_tophat"), self.size(4)
        windows = [{"size": size}, {"footprint": self.mask(size)}]
        windows += [{"structure": self.random.integers(0, 5, size)}] * (self.dtype != "uint8")
        return case(f"ndimage.{name}", self.image(), **self.pick(*windows), origin=self.origin(size), **self.border)

    def interpolation(self):
        name, rank = self.pick("zoom", "shift", "affine_transform", "map_coordinates", "rotate"), self.rank
        spline = {"order": int(self.random.integers(6)), "prefilter": self.pick(True, True, False), **self.border}
        if name == "rotate" and rank > 1:
            more = {"angle": self.pick(90, 180, -33.3, 200), "axes": (-1, 0), "reshape": self.pick(True, False)}
        elif name == "zoom":
            more = {"zoom": [self.pick(0.7, 1, 2, 2.4) for _ in range(rank)], "grid_mode": self.pick(True, False)}
        elif name == "shift":
            more = {"shift": [self.pick(0, 0.5, -1.5, 2, 0.3, 23.25, -40.5) for _ in range(rank)]}
        elif name == "affine_transform":
            shape = self.pick((rank,), (rank, rank), (rank, rank + 1))
            more = {"matrix": self.maybe_data(self.random.standard_normal(shape)), "offset": 1.25}
        else:
            name, points = "map_coordinates", self.random.integers(-80, 120, (rank, 40)) / 4
            more = {"coordinates": Data(points.astype("float32"))}
        return case(f"ndimage.{name}", self.image(), **more, **spline)

    def distances(self):
        spacing = self.pick(None, self.random.uniform(0.5, 2, self.rank))
        return case("ndimage.distance_transform_edt", Data(~self.mask(self.shape, self.pick(0, 0.1))), spacing)

    def label(self):
        structure = self.pick(None, np.ones((3,) * self.rank))
        return case("ndimage.label", Data(self.mask(self.shape, self.pick(0.4, 0.6))), structure)

    def measurements(self):
        name = self.pick(
            *["sum_labels", "mean", "variance", "standard_deviation", "minimum", "maximum", "median", "center_of_mass"]
        )
        labels = self.random.integers(0, 4, self.shape, "int32")
        labels.flat[0] = 2
        index = self.pick(None, 2, Data(np.unique(labels)[::-1].copy()), [2, 2])
        image = Data(abs(self.image().host) + 1)
        return case(f"ndimage.{name}", image, self.pick(None, Data(labels), Data(labels)), index)


FAMILIES = [
    "correlation",
    "gaussian",
    "uniform",
    "edges",
    "rank_filters",
    "binary_morphology",
    "grey_morphology",
    "interpolation",
    "distances",
    "label",
    "measurements",
]
