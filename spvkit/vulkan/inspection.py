"""What a driver made of a pipeline: its own figures, and the machine code."""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit.base.errors import DeviceError
from spvkit.vulkan.binding import Handle, listing, struct, text, vk
from spvkit.vulkan.device import Device

CAPTURE_FLAGS = 0x40 | 0x80
"""Of VkPipelineCreateFlagBits: keep the statistics, and the internal representations."""


class Inspection(NamedTuple):
    statistics: dict[str, bool | int | float]
    """By the driver's own names."""
    machine_code: str
    """Empty if the driver shows none."""


def require_inspectable(device: Device) -> None:
    if "pipelineExecutableInfo" not in device.adapter.target.features:
        raise DeviceError(
            f"{device.adapter.name} does not tell what it made of a module: "
            "it lacks VK_KHR_pipeline_executable_properties"
        )


def inspect(device: Device, pipeline: Handle) -> Inspection:
    """For a compute pipeline that was made with CAPTURE_FLAGS, which has one executable."""
    info = struct("VkPipelineExecutableInfoKHR", pipeline=pipeline)
    query = device.function("vkGetPipelineExecutableStatisticsKHR")
    figures = listing(query, "VkPipelineExecutableStatisticKHR", device.handle, info)
    return Inspection({text(figure.name): _value(figure) for figure in figures}, _machine_code(device, info))


def _value(figure: Any) -> bool | int | float:
    value = figure.value
    number: bool | int | float = (bool(value.b32), value.i64, value.u64, value.f64)[figure.format]
    return number


def _machine_code(device: Device, info: Any) -> str:
    query = device.function("vkGetPipelineExecutableInternalRepresentationsKHR")
    forms = listing(query, "VkPipelineExecutableInternalRepresentationKHR", device.handle, info)
    rooms = [vk.ffi.new("char[]", form.dataSize + 1) for form in forms]
    for form, room in zip(forms, rooms, strict=True):
        form.pData = room
    device.check(query(device.handle, info, vk.ffi.new("uint32_t*", len(forms)), forms), "read the machine code")
    # Drivers list them in the order of compilation, so the last is the nearest to the machine.
    texts = [text(room) for form, room in zip(forms, rooms, strict=True) if form.isText]
    return texts[-1] if texts else ""
