"""IREE's Vulkan back end, with its default options."""

from __future__ import annotations

from typing import Any

import iree.compiler
import iree.runtime as rt
import numpy as np
from harness import Contender

_MATMUL = """
func.func @matmul(%a: {a}, %b: {b}) -> {c} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {c}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
  %product = linalg.{op} ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
  return %product : {c}
}}
"""


def _type(shape: tuple[int, ...]) -> str:
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


class Iree:
    def __init__(self, device_name: str) -> None:
        driver = rt.get_driver("vulkan")
        found = [info for info in driver.query_available_devices() if info["name"].startswith(device_name)]
        if not found:
            raise SystemExit(f"IREE does not see {device_name}; name its driver in VK_DRIVER_FILES")
        self._config = rt.Config(device=driver.create_device(found[0]))

    def matmul(self, a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> Contender:
        config, op = self._config, "matmul" if a.ndim == 2 else "batch_matmul"
        source = _MATMUL.format(op=op, a=_type(a.shape), b=_type(b.shape), c=_type((*a.shape[:-1], b.shape[-1])))
        binary = iree.compiler.compile_str(source, extra_args=["--iree-hal-target-device=vulkan"])
        function = rt.load_vm_module(rt.VmModule.copy_buffer(config.vm_instance, binary), config).matmul
        operands = [rt.asdevicearray(config.device, operand) for operand in (a, b)]
        return Contender(lambda: function(*operands), lambda: self._download(function(*operands)))

    def _download(self, array: Any) -> np.ndarray[Any, Any]:
        """By way of a host-visible buffer, since IREE's own `to_host` fails on the software drivers."""
        device, view = self._config.device, array._buffer_view
        usage = rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED
        kind = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
        visible = device.allocator.allocate_buffer(int(kind), int(usage), view.get_buffer().byte_length())
        timeline = device.create_semaphore(0)
        before, after = (rt.HalFence.create_at(timeline, point) for point in (0, 1))
        device.queue_copy(view.get_buffer(), visible, wait_semaphores=before, signal_semaphores=after)
        after.wait()
        return np.array(visible.map().asarray(view.shape, array.dtype))
