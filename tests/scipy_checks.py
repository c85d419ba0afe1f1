"""Compares a call of sk.ndimage or sk.signal with SciPy's, on a device or by the NumPy meaning of its IR."""

import importlib
import warnings
from operator import attrgetter
from typing import ClassVar, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.compiler.simplify import remove_dead_code
from spvkit.interpreter.frames import Frame
from spvkit.interpreter.machine import Machine
from spvkit.ir.core import Function
from spvkit.tensor.trace import Trace


class Data(NamedTuple):
    """An argument that goes to the device. All others stay as they are."""

    host: np.ndarray

    def __repr__(self):
        return f"{self.host.dtype}{list(self.host.shape)}"


class Case(NamedTuple):
    name: str
    """Such as "ndimage.zoom"."""
    arguments: tuple
    keywords: dict

    def call(self, package, convert):
        module, _, name = self.name.partition(".")
        function = attrgetter(name)(importlib.import_module(f"{package}.{module}"))

        def given(value):
            return convert(value.host) if isinstance(value, Data) else value

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*map(given, self.arguments), **{key: given(x) for key, x in self.keywords.items()})

    def expected(self):
        return leaves(self.call("scipy", np.copy))

    def on_device(self):
        return list(map(np.asarray, leaves(self.call("spvkit", sk.asarray))))

    def interpreted(self):
        """It costs no compilation, so a test can afford hundreds."""
        return interpreted(lambda: leaves(self.call("spvkit", sk.asarray)))


def interpreted(function):
    """The arrays that a function without arguments gives."""
    with Trace().active() as trace:
        region = trace.builder.region
        region.yields = list(map(tracing.tensor, function()))
    remove_dead_code(graph := Function("case", region, {"workgroup_size": (1, 1, 1)}))
    with np.errstate(all="ignore"):
        return list(map(np.asarray, _Machine(graph, (1, 1, 1)).region(region, Frame(np.arange(1)), trace.sources)))


def _transform(x, *, length, axis, is_inverse, from_half, to_half, root_power):
    function = np.fft.irfft if from_half else np.fft.rfft if to_half else np.fft.ifft if is_inverse else np.fft.fft
    return function(x, length, axis, "forward" if is_inverse else None) * length ** (-root_power / 2)


def _segmented_scan(keys, values, *, combine):
    runs = np.split(values, np.flatnonzero(np.diff(keys)) + 1)
    return np.concatenate([getattr(np, combine).accumulate(run) for run in runs])


class _Machine(Machine):
    """With NumPy for the ops that only lowering gives a meaning."""

    MEANINGS: ClassVar = {
        **dict.fromkeys(("on_tensor.item", "on_tensor.stop_gradient"), lambda x: x),
        "on_tensor.scale": lambda tangent, factor: np.where(tangent == 0, 0, tangent * factor),
        "on_array.segmented_scan": _segmented_scan,
        "on_fft.transform": _transform,
        "on_array.searchsorted": lambda x, keys, counts_equals: x.searchsorted(keys, ("left", "right")[counts_equals]),
    }

    def __getattr__(self, name):
        def run(op, frame):
            found = self.MEANINGS[name](*(frame[operand] for operand in op.operands), **op.attributes)
            return [np.asarray(found, op.results[0].dtype.dtype)]

        return run


def case(name, /, *arguments, **keywords):
    return Case(name, arguments, keywords)


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple | list) else [result]


def error_of(found, wanted, scale=1e-30):
    """For floats a share of the largest magnitude or of `scale`, and for integers the largest difference."""
    wanted = np.asarray(wanted)
    assert found.shape == wanted.shape
    if wanted.dtype.kind not in "fc":
        return float(np.abs(found.astype(float) - wanted).max(initial=0))
    is_finite = np.isfinite(wanted)
    np.testing.assert_array_equal(np.isfinite(found), is_finite)
    return float(
        np.abs(found[is_finite] - wanted[is_finite]).max(initial=0) / np.abs(wanted[is_finite]).max(initial=scale)
    )


def assert_as_scipy(call, found):
    """Floats are within rounding of the largest result, and only interpolated integers may differ at all."""
    wanted = list(map(np.asarray, call.expected()))
    assert len(found) == len(wanted), call
    is_narrow = any(isinstance(x, Data) and x.host.real.itemsize < 8 for x in call.arguments)
    for ours, theirs in zip(found, wanted, strict=True):
        bound = 2e-5 if is_narrow or ours.real.itemsize < 8 else 1e-11
        bound = bound if theirs.dtype.kind in "fc" else "order" in call.keywords and "prefilter" in call.keywords
        assert error_of(ours, theirs, call.name.startswith("ndimage") or 1e-9) <= bound, call
    # Frequencies, times, counts and coordinates follow spvkit's own rules for types.
    ours, theirs = max(zip(found[::-1], wanted[::-1], strict=True), key=lambda pair: pair[1].size)
    assert ours.dtype == theirs.dtype or not theirs.ndim, call
