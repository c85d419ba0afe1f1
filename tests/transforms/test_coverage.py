"""Nothing lacks a derivative unnoticed: not an op, and not a public function."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
from derivative_cases import real
from derivative_checks import interpreted, like

import spvkit as sk
from spvkit.ir import scalar_ops
from spvkit.ir.opdef import REGISTRY
from spvkit.tensor.composite import is_composite
from spvkit.tensor.primitives import MAP
from spvkit.transforms.registry import jvp_rule, surrogate_rule, transpose_rule

WITHOUT_A_RULE = {
    "Its results are integers or truth values": """
        equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit tensor.sort tensor.check
        tensor.item tensor.target_has array.searchsorted array.least array.gcd sparse.ranks random.philox
        """,
    "It reads no tensor": "tensor.splat tensor.empty tensor.iota",
    "Bits have no derivative, so between two types of floats it is an error": "bitcast",
    "A kernel needs custom_vjp, and is an error without it": "tensor.launch tensor.launch_reporting",
    "A sampler with a loop of rejections is not smooth in its parameters, which is an error": "random.rejection",
    "Its purpose is to have none": "tensor.stop_gradient tensor.custom_arguments tensor.require_constant",
    "Its decomposition is array code": "sparse.segment_sums",
    "It stands only where nothing is differentiated": "sparse.pack sparse.unpack fft.direct tensor.attend "
    "tensor.contract_packed",
}


def test_each_op_without_a_rule_has_a_reason():
    for module in pkgutil.walk_packages(sk.__path__, "spvkit."):
        if module.name.split(".")[1] not in ("__main__", "cli", "mlir", "onnx", "torch"):
            import_module(module.name)
    scalars = [op.name for op, kinds in scalar_ops.KINDS.items() if {"float", "complex"} & set(kinds)]
    maps = [(MAP, name) for name in (*scalars, "select", "cast", "saturating_cast", "bitcast")]
    others = [
        (op, name) for name, op in REGISTRY.items() if name.startswith(("tensor.", "sparse.")) or is_composite(op)
    ]
    missing = {
        name
        for op, name in (*maps, *others)
        if not any(rules.find(op, {"op": name}) for rules in (jvp_rule, transpose_rule, surrogate_rule))
        if not name.startswith("native.") and name not in ("tensor.map", "nn.normalize")
    }
    assert missing == set(" ".join(WITHOUT_A_RULE.values()).split())


def public_functions():
    for namespace in sk, sk.linalg, sk.fft, sk.nn, sk.special:
        for name in namespace.__all__:
            if callable(function := getattr(namespace, name)) and not inspect.isclass(function):
                yield pytest.param(function, id=f"{namespace.__name__}.{name}")


SQUARE = real(3, 3, low=0.1, high=0.9) + np.eye(3) * [0.05, 0, 0.02]
VECTORS = [real(3, low=0.1, high=0.9) for _ in range(3)]
TRIALS = [(SQUARE,), VECTORS[:1], VECTORS[:2], (SQUARE, SQUARE.T + 0.01), VECTORS]
NOT_SMOOTH = ("empty", "empty_like", "stop_gradient", "dropout", "spacing", "set_default_dtype", "synchronize")


@pytest.mark.parametrize("function", list(public_functions()))
def test_a_function_that_takes_plain_floats_has_the_derivative_of_its_values(function):
    def floats(*own):
        results = sk.tree.leaves(function(*own))
        return [x for x in results if isinstance(x, sk.Array) and x.dtype in (sk.float64, sk.complex128)]

    def both_ways(*given):
        own, tangents = given[: len(given) // 2], given[len(given) // 2 :]
        ahead, behind = (floats(*(x + step * t for x, t in zip(own, tangents, strict=True))) for step in (1e-6, -1e-6))
        return sk.jvp(floats, own, tangents)[1], [(a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True)]

    for arguments in () if getattr(function, "__name__", "") in NOT_SMOOTH else TRIALS:
        try:
            graph = sk.jit(floats).lower(*arguments)
        except (sk.Error, TypeError, ValueError, AttributeError):
            continue
        kernels = any(is_composite(op.definition) and "linalg" in op.definition.name for op in graph.body.walk())
        if graph.body.yields and not kernels:
            results = interpreted(both_ways, *arguments, *like(arguments, 0))
            for found, expected in zip(results[: len(results) // 2], results[len(results) // 2 :], strict=True):
                is_defined = np.isfinite(expected)
                np.testing.assert_allclose(found[is_defined], expected[is_defined], rtol=1e-4, atol=1e-5)
        return
