"""Kernels whose modules are kept as text beside this file."""

import spvkit as sk
from spvkit import lang as sl


@sk.kernel(workgroup_size=64)
def block_sums(scale: float, x: sl.Buffer[sk.float32], out: sl.Buffer[sk.float32]):
    tile = sl.shared(64, sk.float32)
    i, lane = sl.global_id(0), sl.local_id(0)
    tile[lane] = scale * x[i] if i < len(x) else 0.0
    sl.barrier()
    if lane == 0:
        total = 0.0
        for k in range(64):
            total += tile[k]
        out[sl.group_id(0)] = total


@sk.kernel(workgroup_size=32, check_bounds=False)
def find(x: sl.Buffer[sk.int32], hits: sl.Buffer[sk.float32], wanted: sl.SpecConstant[int] = 7):
    for i in range(len(x)):
        if x[i] == wanted:
            sl.atomic_add(hits, i, 1.0)
            break
