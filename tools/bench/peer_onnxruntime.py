"""onnxruntime's WebGPU provider, which is Dawn on Vulkan, with its arrays kept on the device."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu
from harness import Contender
from onnx_forms import static_onnx
from workloads import Host, Workload, repeats


def prepare(workload: Workload) -> Contender:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    options = ort.SessionOptions()
    # Its spinning threads would take the cores that a software driver needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == webgpu.get_ep_name()][:1], {})
    session = ort.InferenceSession(static_onnx(workload), options)
    session.disable_fallback()

    def placed(array: Host) -> Any:
        if array.dtype != np.float32:
            return ort.OrtValue.ortvalue_from_numpy(array)
        value = session.create_ortvalue_from_shape_and_type(array.shape, np.float32, "webgpu")
        value.update_inplace(array)
        return value

    binding, output = session.io_binding(), session.get_outputs()[0]
    values = [*map(placed, workload.inputs), placed(np.zeros(output.shape, np.float32))]
    for input, value in zip(session.get_inputs(), values, strict=False):
        binding.bind_ortvalue_input(input.name, value)
    binding.bind_ortvalue_output(output.name, values[-1])
    few = np.zeros(4, np.float32)
    probe, landing = placed(few), ort.OrtValue.ortvalue_from_numpy(few)

    def run() -> list[Any]:
        for _ in repeats(workload):
            session.run_with_iobinding(binding)
        ort.copy_tensors([probe], [landing])  # Waits for all that was queued before.
        return values

    return Contender(run, lambda: run() and binding.copy_outputs_to_cpu()[0])
