"""numba-vulkan, on the plain kernels that a user would write, with the driver's own math."""

import math
from typing import Any

import numba_vulkan as nv
import numpy as np
from harness import Contender
from workloads import Workload, repeats

_kernel = nv.jit(fastmath=True, narrow=True)
_GROUP = 256
_CHUNK = 1024


@_kernel
def _matmul(a: Any, b: Any, out: Any) -> None:
    i = nv.global_id(0)
    if i < out.shape[0]:
        row, column, total = i // b.shape[1], i % b.shape[1], np.float32(0)
        for depth in range(a.shape[1]):
            total += a[row, depth] * b[depth, column]
        out[i] = total


@_kernel
def _gelu(x: Any, w: Any, b: Any, out: Any) -> None:
    i = nv.global_id(0)
    t = x[i] * w[i] + b[i]
    out[i] = 0.5 * t * (1 + math.tanh(0.7978845608 * (t + 0.044715 * t * t * t)))


@_kernel
def _softmax(x: Any, out: Any) -> None:
    row, width = nv.global_id(0), x.shape[1]
    greatest, total = x[row, 0], np.float32(0)
    for column in range(width):
        greatest = max(greatest, x[row, column])
    for column in range(width):
        total += math.exp(x[row, column] - greatest)
    for column in range(width):
        out[row * width + column] = math.exp(x[row, column] - greatest) / total


@_kernel
def _sum(x: Any, out: Any) -> None:
    i, chunk, total = nv.global_id(0), x.shape[0] // out.shape[0], np.float32(0)
    for step in range(chunk):
        total += x[i * chunk + step]
    out[i] = total


@_kernel
def _conv(x: Any, w: Any, out: Any) -> None:
    i, height, width, total = nv.global_id(0), x.shape[2], x.shape[3], np.float32(0)
    feature, row, column = i // (height * width), i // width % height, i % width
    for channel in range(x.shape[1]):
        for down in range(3):
            for across in range(3):
                y, z = row + down - 1, column + across - 1
                if 0 <= y < height and 0 <= z < width:
                    total += x[0, channel, y, z] * w[feature, channel, down, across]
    out[i] = total


@_kernel
def _next(x: Any, out: Any) -> None:
    out[nv.global_id(0)] = x[nv.global_id(0)] + 1


_KERNELS = {"matmul": _matmul, "gelu": _gelu, "softmax": _softmax, "sum": _sum, "conv": _conv}
_KERNELS |= dict.fromkeys(("tiny", "burst"), _next)


def prepare(workload: Workload) -> Contender:
    if workload.kind not in _KERNELS:
        raise NotImplementedError("it does not load models")
    operands, size, steps = list(map(nv.to_device, workload.arrays)), workload.expected.size, []
    for length in (workload.shapes[0][0] // _CHUNK, 1) if workload.kind == "sum" else (size,):
        out = nv.to_device(np.zeros(length, np.float32))
        threads = workload.shapes[0][0] if workload.kind == "softmax" else length
        steps.append((_KERNELS[workload.kind][-(-threads // _GROUP), min(threads, _GROUP)], (*operands, out)))
        operands = [out]

    def run() -> None:
        for _ in repeats(workload):
            for launch, arguments in steps:
                launch(*arguments)
        nv.synchronize()

    return Contender(run, lambda: (run(), out.copy_to_host())[1])
