"""Runs one function twice: as plain Python, and as a helper on the device."""

import numpy as np

import spvkit as sk
from spvkit import lang as sl


@sk.kernel
def each(function: sl.Const, x, out):
    i = sl.global_id(0)
    if i < len(x):
        out[i] = function(x[i])


def on_device(function, x, dtype=None):
    out = np.zeros(len(x), dtype or x.dtype)
    each(function, x, out, threads=len(x))
    return out


def assert_like_python(function, inputs=range(-6, 22)):
    """`function` takes and gives an integer."""
    results = on_device(function, np.array(inputs, np.int32))
    assert results.tolist() == [function(n) for n in inputs]


def helpers_in(namespace, prefix):
    return {name.removeprefix(prefix): value for name, value in namespace.items() if name.startswith(prefix)}
