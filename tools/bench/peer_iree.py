"""IREE's Vulkan back end, with its default options but where a model needs others to compile."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np
from harness import Contender
from onnx_forms import with_int32_inputs
from workloads import Workload, repeats

_FOR_MINILM = (
    "--iree-input-demote-i64-to-i32",
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-preprocessing-convert-conv2d-to-img2col))",
)


def prepare(workload: Workload) -> Contender:
    config = rt.Config("vulkan")
    module = rt.VmModule.mmap(config.vm_instance, str(_compiled(workload)))
    entry = next(name for name in module.function_names if "$" not in name and not name.startswith("__"))
    function = rt.load_vm_module(module, config)[entry]
    narrow = (array.astype(np.int32) if array.dtype == np.int64 else array for array in workload.inputs)
    operands = [rt.asdevicearray(config.device, array) for array in narrow]
    # Its entry point waits for the device.
    return Contender(
        lambda: [function(*operands) for _ in repeats(workload)], lambda: download(config.device, function(*operands))
    )


def _compiled(workload: Workload) -> Path:
    binary, text, tools = workload.path(".vmfb"), workload.path(".mlir"), Path(sys.executable).parent
    if not binary.exists():
        flags = "--iree-hal-target-device=vulkan", *_FOR_MINILM * (workload.kind == "minilm")
        for command in (
            [tools / "iree-import-onnx", with_int32_inputs(workload), "-o", text],
            [tools / "iree-compile", text, *flags, "-o", binary],
        ):
            if subprocess.run(command, capture_output=True).returncode:
                binary.unlink(missing_ok=True)
                raise RuntimeError(f"{Path(command[0]).name} failed")
    return binary


def download(device: Any, array: Any) -> np.ndarray[Any, Any]:
    """By way of a host-visible buffer, since IREE's own `to_host` fails on the software drivers."""
    view = array._buffer_view
    usage = rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED
    kind = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
    visible = device.allocator.allocate_buffer(int(kind), int(usage), view.get_buffer().byte_length())
    timeline = device.create_semaphore(0)
    before, after = (rt.HalFence.create_at(timeline, point) for point in (0, 1))
    device.queue_copy(view.get_buffer(), visible, wait_semaphores=before, signal_semaphores=after)
    after.wait()
    return np.array(visible.map().asarray(view.shape, array.dtype))
