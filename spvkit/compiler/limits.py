"""Refuses a kernel that the target cannot run, at the line that asks for too much."""

from __future__ import annotations

from math import prod

from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.compiler.emit.interface import buffer_parameters, spills, texel_report
from spvkit.ir import parallel_ops
from spvkit.ir.core import Function, Region
from spvkit.ir.memory_ops import ALLOCATE

MAX_LOCAL_BYTES = 64 << 10
"""Vulkan states no limit, but software drivers keep local arrays on a thread's stack, once for each lane."""

MAX_SIZE = 150_000
"""In instructions. A driver's time and memory grow faster than the code, and most with its branches."""
_BRANCH_SIZE = 50

_SUBGROUP_CLASSES = {
    parallel_ops.SUBGROUP_BROADCAST: "ballot",
    parallel_ops.SUBGROUP_BALLOT: "ballot",
    parallel_ops.SUBGROUP_SHUFFLE: "shuffle",
    parallel_ops.SUBGROUP_REDUCE: "arithmetic",
    parallel_ops.SUBGROUP_SCAN: "arithmetic",
    parallel_ops.QUAD_SWAP: "quad",
}


def size_of(region: Region) -> int:
    return sum(_BRANCH_SIZE if op.regions else 1 for op in region.walk())


def check_size(kernel: Function, size: int, location: Location | None = None) -> None:
    """Fusion bounds the kernels of tensor code, and their user could do nothing about a refusal."""
    if size > MAX_SIZE and not kernel.attributes.get("is_scheduled"):
        raise CompileError(
            f"{kernel.name} has more than {MAX_SIZE:,} instructions once it is unrolled and its functions are inlined; "
            "put the repeated code in a loop over a range",
            location or kernel.location,
        )


def check_limits(kernel: Function, target: Target) -> None:
    check_size(kernel, size_of(kernel.body))
    size = kernel.attributes["workgroup_size"]
    if prod(size) > target.max_workgroup_invocations or any(map(int.__gt__, size, target.max_workgroup_size)):
        raise CompileError(
            f"the workgroup size {size} is too large for {target.name}, which allows "
            f"{target.max_workgroup_invocations} invocations and at most {target.max_workgroup_size} by axis",
            kernel.location,
        )
    buffers = len(buffer_parameters(kernel)) + spills(kernel, target) - bool(texel_report(kernel, target))
    if buffers > target.max_storage_buffers:
        raise CompileError(
            f"{kernel.name} needs {buffers} storage buffers, but {target.name} allows {target.max_storage_buffers}",
            kernel.location,
        )
    used = {"shared": 0, "local": 0}
    allowed = {"shared": target.max_shared_bytes, "local": MAX_LOCAL_BYTES}
    for op in kernel.body.walk():
        if op.definition is ALLOCATE:
            space = op.attributes["space"]
            used[space] += op.attributes["length"] * max(op.attributes["dtype"].itemsize, 4)
            if used[space] > allowed[space]:
                message = f"this makes {used[space]} bytes of {space} memory, but {target.name} allows {allowed[space]}"
                raise CompileError(message, op.location)
        elif (needed := _SUBGROUP_CLASSES.get(op.definition)) and needed not in target.subgroup_operations:
            raise CompileError(f"this needs subgroup {needed} operations, which {target.name} lacks", op.location)
