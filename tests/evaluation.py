"""Runs IR that is not a kernel in the interpreter."""

import numpy as np

from spvkit.interpreter.frames import Frame
from spvkit.interpreter.machine import Machine
from spvkit.ir.core import Function


def evaluate(function, *arguments):
    """What a function yields, if it is a tensor function or does only arithmetic on scalars."""
    parameters = function.body.arguments
    held = [np.asarray(given, value.dtype.dtype) for value, given in zip(parameters, arguments, strict=True)]
    machine = Machine(Function(function.name, function.body, {"workgroup_size": (1, 1, 1)}), (1, 1, 1))
    with np.errstate(all="ignore"):
        return list(map(np.asarray, machine.region(function.body, Frame(np.arange(1)), held)))
