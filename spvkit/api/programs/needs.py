"""What a compiled program needs of a device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from spvkit.api.calls.compiled import Compiled
from spvkit.api.modules.module import Module
from spvkit.base.errors import DeviceError
from spvkit.base.target import Target
from spvkit.compiler.tensor.plan import Step, Varying, with_examples
from spvkit.runtime.storage import padded
from spvkit.spirv.loops import UNBOUNDED, most_loop_iterations
from spvkit.spirv.requirements import feature_needs, offered_by, problems
from spvkit.spirv.text import printable

LIMITS = {
    "maxComputeWorkGroupInvocations": "max_workgroup_invocations",
    "maxComputeWorkGroupSize": "max_workgroup_size",
    "maxComputeWorkGroupCount": "max_groups",
    "maxComputeSharedMemorySize": "max_shared_bytes",
    "maxPushConstantsSize": "max_push_constant_bytes",
    "maxPerStageDescriptorStorageBuffers": "max_storage_buffers",
    "maxStorageBufferRange": "max_binding_bytes",
}
"""For each member of VkPhysicalDeviceLimits, the Target's field."""


class Needs(NamedTuple):
    vulkan: tuple[int, int]
    features: tuple[str, ...]
    extensions: tuple[str, ...]
    subgroup_operations: tuple[str, ...]
    subgroup_size: int | None
    """The size that the schedules were chosen for, if they use subgroups."""
    loop_turns: int
    limits: dict[str, tuple[int, ...]]
    """By the names of LIMITS: one number, or one for each axis."""


def needs_of(compiled: Compiled, modules: Sequence[Module]) -> Needs:
    """Of the ways to enable a capability, it names the one that the target had."""
    target, offered = compiled.target, offered_by(compiled.target)
    chosen: set[str] = set()
    iterations = 0
    for kernel, module in enumerate(modules):
        for enablers in feature_needs(module.reflect()).values():
            available = [enabler for enabler in enablers if enabler in offered]
            if not any(enabler.startswith("vulkan1.") for enabler in available):
                chosen.update((available or enablers)[:1])
        # A module that was compiled for such a driver reports a cut by itself.
        steps = [step for step in compiled.plan.steps if step.kernel == kernel]
        if not any(site.kind == "cut" for step in steps for site in step.sites):
            iterations = max(iterations, _loop_iterations(module, steps))
            iterations = UNBOUNDED if kernel in compiled.plan.open_ended else iterations
    operations = tuple(sorted(name.removeprefix("subgroup:") for name in chosen if name.startswith("subgroup:")))
    return Needs(
        vulkan=target.vulkan_version,
        features=tuple(sorted(name for name in chosen if not name.startswith(("VK_", "subgroup:")))),
        extensions=tuple(sorted(name for name in chosen if name.startswith("VK_"))),
        subgroup_operations=operations,
        subgroup_size=target.subgroup_size if operations else None,
        loop_turns=iterations,
        limits=_limits(compiled, modules),
    )


def require_device(compiled: Compiled, modules: Sequence[Module], needs: Needs, target: Target) -> None:
    """A manifest may understate its needs, so the modules and the plan are asked as well."""
    lacking = list(_unmet(needs, target)) or [
        *_past_limits(_limits(compiled, modules), target),
        *(problem for module in modules for problem in problems(module.reflect(), target)),
    ]
    if lacking:
        heading = f"{compiled.name} was compiled for {compiled.target.name}, and cannot run on {target.name}:"
        raise DeviceError("\n  ".join([heading, *dict.fromkeys(map(printable, lacking))]))


def _loop_iterations(module: Module, steps: Sequence[Step]) -> int:
    """A launched kernel has its sizes in push constants, and the plan knows most of those."""
    pushed: dict[int, dict[int, tuple[int, int]]] = {}
    for block in module.reflect().variables:
        for position, member in enumerate(block.members or () if block.storage_class == "PushConstant" else ()):
            given = [step.constants.get(member.name or "") for step in steps]
            ends = [(0, n.most) if isinstance(n, Varying) else (n, n) for n in given if isinstance(n, int | Varying)]
            if member.scalar == "int32" and len(ends) == len(steps):
                numbers = [end for pair in ends for end in pair]
                pushed.setdefault(block.id, {})[position] = min(numbers), max(numbers)
    groups = max(getattr(count, "most", count) for step in steps for count in step.groups)
    return most_loop_iterations(bytes(module), prod(_workgroup_size(module)), groups, pushed)


def _workgroup_size(module: Module) -> tuple[int, ...]:
    return tuple(size or 1 for size in module.reflect().entry_points[0].workgroup_size or (1, 1, 1))


def _limits(compiled: Compiled, modules: Sequence[Module]) -> dict[str, tuple[int, ...]]:
    plan, reflections = compiled.plan, [module.reflect() for module in modules]
    entries, sizes = [reflection.entry_points[0] for reflection in reflections], list(map(_workgroup_size, modules))
    bindings = [{v.binding for v in each.variables if v.descriptor == "storage_buffer"} for each in reflections]
    demands: list[list[tuple[int, ...]]] = [
        [(0,), *((prod(size),) for size in sizes)],
        [(0, 0, 0), *sizes],
        [(0, 0, 0), *(with_examples(step.groups) for step in plan.steps)],
        [(0,), *((entry.shared_bytes,) for entry in entries)],
        [(0,), *((entry.push_constant_bytes,) for entry in entries)],
        [(0,), *((len(each),) for each in bindings)],
        [(0,), *((min(padded(nbytes), plan.page_bytes),) for nbytes in plan.sizes)],
    ]
    return {name: tuple(map(max, zip(*rows, strict=True))) for name, rows in zip(LIMITS, demands, strict=True)}


def _unmet(needs: Needs, target: Target) -> Iterator[str]:
    if needs.vulkan > target.vulkan_version:
        yield "it needs Vulkan {}.{}, and the device has {}.{}".format(*needs.vulkan, *target.vulkan_version)
    for kind, wanted, had in (
        ("feature", needs.features, target.features),
        ("extension", needs.extensions, target.extensions),
        ("subgroup operations", needs.subgroup_operations, target.subgroup_operations),
    ):
        yield from (f"it needs the {kind} {name}" for name in wanted if name not in had)
    if needs.subgroup_size not in (None, target.subgroup_size):
        yield f"it needs subgroups of {needs.subgroup_size}, and the device's are {target.subgroup_size or 'not fixed'}"
    if target.max_loop_iterations is not None and needs.loop_turns > target.max_loop_iterations:
        yield f"it may loop {needs.loop_turns:,} times, and the driver stops at {target.max_loop_iterations:,}"
    yield from _past_limits(needs.limits, target)


def _past_limits(limits: dict[str, tuple[int, ...]], target: Target) -> Iterator[str]:
    for name, wanted in limits.items():
        limit = getattr(target, LIMITS[name])
        allowed = limit if isinstance(limit, tuple) else (limit,)
        if any(need > most for need, most in zip(wanted, allowed, strict=True)):
            yield f"it needs a {name} of {_by(wanted)}, and the device has {_by(allowed)}"


def _by(sizes: tuple[int, ...]) -> str:
    return " x ".join(map(str, sizes))
