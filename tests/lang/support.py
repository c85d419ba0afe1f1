"""Runs one function twice: as plain Python, and as a helper on the device."""

import numpy as np

import spvkit as sk
from spvkit import lang as sl
from spvkit.base.target import Target

TENSOR_CORES = Target(
    "a GPU with tensor cores",
    (1, 3),
    "discrete",
    subgroup_size=32,
    subgroup_operations=("basic", "arithmetic", "shuffle"),
    max_workgroup_size=(1024, 1024, 64),
    max_workgroup_invocations=1024,
    max_shared_bytes=48 << 10,
    max_storage_buffers=32,
    cooperative_matrices=(
        *((name, (16, 16, 16)) for name in ("float16", "bfloat16")),
        *((name, (16, 16, 32)) for name in ("int8", "uint8")),
    ),
)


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
