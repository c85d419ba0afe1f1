"""Refuses a kernel that the target cannot run, at the line that asks for too much."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from spvkit.base.errors import CompileError
from spvkit.base.images import FORMATS
from spvkit.base.location import Location
from spvkit.base.target import Target
from spvkit.compiler.emit.interface import buffer_parameters, descriptor_counts, scalar_bytes, spills, texel_report
from spvkit.ir import parallel_ops
from spvkit.ir.core import Function, Op, Region
from spvkit.ir.image_ops import IMAGE_LOAD, IMAGE_STORE
from spvkit.ir.layouts import fixed_places, struct_layouts
from spvkit.ir.memory_ops import ALLOCATE, MEMORY_AT
from spvkit.ir.types import ImageType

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
    for count, most, what in _resources(kernel, target):
        if count > most:
            raise CompileError(f"{kernel.name} needs {count} {what}, but {target.name} allows {most}", kernel.location)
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
        elif (feature := _feature(op, target)) and feature not in target.features:
            place = op.location if op.location.line else kernel.location
            raise CompileError(f"this needs the feature {feature}, which {target.name} lacks", place)
    for value in buffer_parameters(kernel):
        is_cube_array = isinstance(value.type, ImageType) and value.type.dimension == "cube_array"
        if is_cube_array and "imageCubeArray" not in target.features:
            message = f"{value.name} needs the feature imageCubeArray, which {target.name} lacks"
            raise CompileError(message, kernel.location)


def _resources(kernel: Function, target: Target) -> Iterator[tuple[int, int, str]]:
    """How much of each the kernel needs, and how much the target allows."""
    counts, is_spilled, places = descriptor_counts(kernel), spills(kernel, target), fixed_places(kernel)
    counts["storage_buffer"] += is_spilled - bool(texel_report(kernel, target))
    for kind, most in target.descriptor_limits.items():
        yield counts[kind], most, f"{kind.replace('_', ' ')}s"
    for layout in struct_layouts(kernel).values():
        yield layout.size * layout.is_uniform, target.max_uniform_bytes, "bytes in a uniform block"
    if places and places.bindings:
        yield max(places.bindings.values())[0] + 1, target.max_descriptor_sets, "descriptor sets"
    if places and places.has_chosen_offsets:
        yield scalar_bytes(kernel), target.max_push_constant_bytes, "bytes of push constants"


def _feature(op: Op, target: Target) -> str | None:
    if op.definition is MEMORY_AT and target.vulkan_version < (1, 3):
        return "bufferDeviceAddress"
    image = op.operands[0].type if op.definition in (IMAGE_LOAD, IMAGE_STORE) else None
    if isinstance(image, ImageType) and image.format and FORMATS[image.format].spirv == "Unknown":
        return f"shaderStorageImage{'Read' if op.definition is IMAGE_LOAD else 'Write'}WithoutFormat"
    return None
