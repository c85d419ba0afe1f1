"""Runs IR that is not a kernel in the interpreter."""

import numpy as np

from spvkit.interpreter.frames import Frame
from spvkit.interpreter.machine import Machine
from spvkit.ir.core import Function
from spvkit.ir.types import MemoryType


class TensorMachine(Machine):
    def item(self, op, frame):
        return [frame[op.operands[0]]]

    def launch(self, op, frame):
        kernel, positions = op.attributes["kernel"].function, op.attributes["arguments"]
        held = [np.array(frame[operand], order="C") for operand in op.operands]
        pairs = zip(kernel.body.arguments, positions, strict=True)
        given = [held[at] if isinstance(own.type, MemoryType) else held[at].reshape(())[()] for own, at in pairs]
        left = dict(zip(positions, Machine(kernel, op.attributes["groups"]).run(given), strict=True))
        return [left[at] for at in op.attributes["writes"]]


for name in "item", "launch", "launch_reporting":
    setattr(TensorMachine, f"on_tensor.{name}", getattr(TensorMachine, name.partition("_")[0]))


def evaluate(function, *arguments):
    """What a function yields, if it is a tensor function or does only arithmetic on scalars."""
    parameters = function.body.arguments
    held = [np.asarray(given, value.dtype.dtype) for value, given in zip(parameters, arguments, strict=True)]
    machine = TensorMachine(Function(function.name, function.body, {"workgroup_size": (1, 1, 1)}), (1, 1, 1))
    with np.errstate(all="ignore"):
        return list(map(np.asarray, machine.region(function.body, Frame(np.arange(1)), held)))
