"""ONNX's own node tests: which of them count, and how one is judged."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from spvkit.onnx import backend

FAILURES = Path(__file__).with_name("onnx") / "node_failures.txt"
_LEFT_OUT = re.compile(r"ai\.onnx\.ml\.|.*\.training\.|\.(ImageDecoder|Bernoulli|Random|Multinomial|Optional|Sequence)")


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _counts(case):
    """Those on plain tensors, without random ops, image decoding, training or ai.onnx.ml."""
    graph = case.model.graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    if onnx.TensorProto.UNDEFINED in types or onnx.TensorProto.STRING in types:
        return False
    is_random = "training_dropout" in case.name and "zero_ratio" not in case.name
    return not is_random and not any(_LEFT_OUT.match(f"{node.domain}.{node.op_type}") for node in _nodes(graph))


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def counted_cases():
    return {name: case for name, case in all_cases().items() if _counts(case)}


def known_failures():
    """The reason for each."""
    lines = FAILURES.read_text(encoding="utf-8").splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


def check(case):
    """By ONNX's own comparison, in which the dtype and the shape are exact."""
    prepared = backend.prepare(case.model, "Vulkan")
    for inputs, outputs in case.data_sets:
        expected = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in outputs]
        results = list(prepared.run(inputs))
        with np.errstate(all="ignore"):
            Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)
