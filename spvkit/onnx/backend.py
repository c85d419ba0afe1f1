"""ONNX's backend interface. The device is "CPU" or "Vulkan" for spvkit's default one, or "Vulkan:1" for another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, defs, helper, numpy_helper
from onnx.backend import base

from spvkit.base.errors import DeviceError, Error
from spvkit.onnx.model import Model, load


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._results = base.namedtupledict("Outputs", list(model.outputs))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the graph's order, or one array. Gives NumPy arrays, by position or by name."""
        if isinstance(inputs, Mapping):
            results = self.model(**{name: _plain(value) for name, value in inputs.items()})
        else:
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) == len(self.model.inputs):
                return self.run(dict(zip(self.model.inputs, values, strict=True)))
            results = self.model(*map(_plain, values))
        return self._results(*map(_downloaded, results.values()))


def _plain(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _downloaded(value: Any) -> Any:
    return None if value is None else list(map(np.asarray, value)) if isinstance(value, list) else np.asarray(value)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] in ("CPU", "Vulkan")

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load(model)
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise DeviceError(f'the device must be "CPU" or "Vulkan", not {device!r}')
        return BackendRep(load(model, device=device.partition("Vulkan:")[2] or None))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names = list(filter(None, node.input))
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        read, made = (
            [ValueInfoProto(name=name) for name in dict.fromkeys(end) if name] for end in (names, node.output)
        )
        opset = kwargs.get("opset_version", 1 if node.domain else defs.onnx_opset_version())
        graph = helper.make_graph([node], "node", read, made)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.prepare(model, device).run(given)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
