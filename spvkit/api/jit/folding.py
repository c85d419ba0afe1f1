"""Computes a function of Python numbers on the host, from its IR. That needs no device, and compiles nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spvkit.api.array.array import Array
from spvkit.api.calls.signature import Call, Signature
from spvkit.api.jit.capture import capture
from spvkit.base.target import named_target
from spvkit.compiler.lower.lowering import lower, settled
from spvkit.compiler.simplify import simplify
from spvkit.interpreter.frames import Frame
from spvkit.interpreter.machine import Machine
from spvkit.ir.core import Function


def folded(function: Callable[[], Array]) -> Any:
    """The one element of its result, as a Python number. It may capture NumPy's arrays, and launches no kernel."""
    captured = capture(function, Signature(function, "folded", ()), Call(0, (), (), ()))
    body = settled(simplify(lower(captured.function, named_target("vulkan1.1"), "plain"))).body
    machine = Machine(Function("folded", body, {"workgroup_size": (1, 1, 1)}), (1, 1, 1))
    with np.errstate(all="ignore"):
        (result,) = machine.region(body, Frame(np.arange(1)), list(map(np.asarray, captured.routing.inputs)))
    return np.asarray(result).item()
