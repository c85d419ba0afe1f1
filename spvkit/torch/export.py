"""Programs from `torch.export`."""

from __future__ import annotations

import inspect
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_is_leaf, tree_leaves, tree_map_only, tree_unflatten

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.jit.jit import Jit
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.compiler.options import Options
from spvkit.torch.device import MODULE, as_dtype
from spvkit.torch.interpreter import Interpreter, constants_of, on_device
from spvkit.torch.lowering import Lowering

if TYPE_CHECKING:
    from spvkit.api.programs.program import Program

_Tensor = torch.Tensor


def compile(exported: Any, /, *examples: Any, target: Any = None) -> Program:
    """A program from what `torch.export.export` gave, with the weights in it. Once saved, it runs without PyTorch.

    Its arguments are the model's tensors, as arrays. It is for the shapes of the `examples`, which are tensors, arrays
    or ArraySpecs; by default, those that the model was exported with.
    """
    if not isinstance(exported, torch.export.ExportedProgram):
        raise ArgumentError(f"compile takes the result of torch.export.export, not {type(exported).__name__}")
    functional = exported.run_decompositions({})
    module, signature = functional.graph_module, functional.graph_signature
    state = {**functional.state_dict, **functional.constants}
    own = cache(_weight)  # Tied weights stay one.
    weights = {spec.arg.name: own(state[spec.target]) for spec in signature.input_specs if spec.target}
    nodes = module.graph.find_nodes(op="placeholder")
    inputs = [node for node in nodes if node.name not in weights and isinstance(node.meta.get("val"), _Tensor)]
    examples = examples or tuple(node.meta["val"] for node in inputs)
    if len(examples) != len(inputs):
        raise ArgumentError(f"the model takes {len(inputs)} tensors, but there are {len(examples)} examples")
    specs = [_spec(example, node, functional.range_constraints) for example, node in zip(examples, inputs, strict=True)]
    names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    constants = constants_of(module)
    random_state = sk.copy(MODULE.random_state())

    def model(*arrays: Array) -> Any:
        lowering = Lowering(random_state)
        known = {**weights, **{node.name: array for node, array in zip(inputs, arrays, strict=True)}}
        with lowering.running():
            tensors = {name: lowering.stand_in(array) for name, array in known.items()}
            interpreter = Interpreter(module, lowering, tree_map_only(Array, lowering.stand_in, constants))
            given = [tensors.get(node.name, node.meta.get("val")) for node in nodes]
            outputs = tree_map_only(
                _Tensor, lambda x: sk.copy(lowering.read(x)), interpreter.run_in_recorded_order(*given)
            )
        results = []
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.target:
                lowering.write(tensors[names[spec.target]], output)
            else:
                results.append(output)
        return _plain(tree_unflatten(results, functional.call_spec.out_spec))

    parameters = [inspect.Parameter(node.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for node in inputs]
    model.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Jit(model, (), Options(), watch=False).compile(*specs, target=target)


def _weight(tensor: torch.Tensor) -> Array:
    """The program's own, so that neither it nor the model sees what the other writes."""
    return on_device(tensor if tensor.is_cpu else tensor.detach().clone())


def _spec(example: Any, node: Any, ranges: dict[Any, Any]) -> Any:
    dtype = as_dtype(example.dtype) if isinstance(example, _Tensor) else sk.dtype(example.dtype)
    shape, wanted = tuple(n if isinstance(n, int) else n.node.hint for n in example.shape), node.meta["val"]

    def fits(length: int, exported: Any) -> bool:
        if isinstance(exported, int):
            return length == exported
        return exported.node.expr not in ranges or length in ranges[exported.node.expr]

    if dtype is not as_dtype(wanted.dtype) or len(shape) != wanted.ndim or not all(map(fits, shape, wanted.shape)):
        raise BadValueError(
            f"{node.name} was exported for {wanted.dtype} of shape {tuple(wanted.shape)}, "
            f"not for {dtype} of shape {shape}"
        )
    return sk.ArraySpec(shape, dtype)


def _plain(tree: Any) -> Any:
    """In Python's own containers, since a program must load without the model's classes."""
    if isinstance(tree, dict):
        return {key: _plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree if tree_is_leaf(tree) else tuple(tree_leaves(tree))
