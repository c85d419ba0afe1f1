"""Taichi on Vulkan, on the plain kernels that a user would write. They cannot be annotated `-> None`."""

import taichi as ti
from harness import Contender
from workloads import Workload, repeats

Array = ti.types.ndarray()
_CHUNK = 1024


@ti.kernel
def _matmul(a: Array, b: Array, out: Array):
    for row, column in out:
        total = 0.0
        for depth in range(a.shape[1]):
            total += a[row, depth] * b[depth, column]
        out[row, column] = total


@ti.kernel
def _gelu(x: Array, w: Array, b: Array, out: Array):
    for i in out:
        t = x[i] * w[i] + b[i]
        out[i] = 0.5 * t * (1 + ti.tanh(0.7978845608 * (t + 0.044715 * t * t * t)))


@ti.kernel
def _softmax(x: Array, out: Array):
    for row in range(x.shape[0]):
        greatest, total = x[row, 0], 0.0
        for column in range(x.shape[1]):
            greatest = ti.max(greatest, x[row, column])
        for column in range(x.shape[1]):
            total += ti.exp(x[row, column] - greatest)
        for column in range(x.shape[1]):
            out[row, column] = ti.exp(x[row, column] - greatest) / total


@ti.kernel
def _sum(x: Array, out: Array, chunks: ti.template()):
    out[0] = 0.0
    for chunk in range(chunks):
        total = 0.0
        for step in range(_CHUNK):
            total += x[chunk * _CHUNK + step]
        out[0] += total


@ti.kernel
def _conv(x: Array, w: Array, out: Array):
    for image, feature, row, column in out:
        total = 0.0
        for channel in range(x.shape[1]):
            for down, across in ti.static(ti.ndrange(3, 3)):
                y, z = row + down - 1, column + across - 1
                if 0 <= y < x.shape[2] and 0 <= z < x.shape[3]:
                    total += x[image, channel, y, z] * w[feature, channel, down, across]
        out[image, feature, row, column] = total


@ti.kernel
def _next(x: Array, out: Array):
    for i in out:
        out[i] = x[i] + 1


_KERNELS = {"matmul": _matmul, "gelu": _gelu, "softmax": _softmax, "sum": _sum, "conv": _conv}
_KERNELS |= dict.fromkeys(("tiny", "burst"), _next)


def prepare(workload: Workload) -> Contender:
    if workload.kind not in _KERNELS:
        raise NotImplementedError("it does not load models")
    ti.init(arch=ti.vulkan, enable_fallback=False, offline_cache=False)
    arguments, out = [], ti.ndarray(ti.f32, workload.expected.shape)
    for array in workload.arrays:
        arguments.append(ti.ndarray(ti.f32, array.shape))
        arguments[-1].from_numpy(array)
    arguments += [out, workload.shapes[0][0] // _CHUNK] if workload.kind == "sum" else [out]

    def run() -> None:
        for _ in repeats(workload):
            _KERNELS[workload.kind](*arguments)
        ti.sync()

    return Contender(run, lambda: (run(), out.to_numpy())[1])
