"""Programs from `torch.export`."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_is_leaf, tree_leaves, tree_map_only, tree_unflatten

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.jit.jit import Jit
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.compiler.options import Options
from spvkit.torch.device import MODULE, as_dtype, strides_of
from spvkit.torch.interpreter import Interpreter, constants_of, on_device
from spvkit.torch.lowering import Lowering

if TYPE_CHECKING:
    from spvkit.api.programs.program import Program

_Tensor = torch.Tensor


def compile(exported: Any, /, *examples: Any, target: Any = None) -> Program:
    """A program from what `torch.export.export` gave, with the weights in it. Once saved, it runs without PyTorch.

    Its arguments are the model's tensors, as arrays. It is for the shapes of the `examples`, which are tensors, arrays
    or ArraySpecs; by default, for all those that the model was exported for.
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
    if examples and len(examples) != len(inputs):
        raise ArgumentError(f"the model takes {len(inputs)} tensors, but there are {len(examples)} examples")
    specs, lengths = _named_specs(inputs)
    if examples:
        specs = [
            sk.ArraySpec(tuple(x.shape), as_dtype(x.dtype) if isinstance(x, _Tensor) else x.dtype) for x in examples
        ]
    names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    require = _guards_of(exported, [node.meta.get("val") for node in nodes if node.name not in weights])
    constants = constants_of(module)
    random_state = sk.copy(MODULE.random_state())

    def model(*arrays: Array) -> Any:
        lowering = Lowering(random_state)
        known = {**weights, **{node.name: array for node, array in zip(inputs, arrays, strict=True)}}
        arguments = [known.get(node.name, node.meta.get("val")) for node in nodes]
        arguments = [x.node.hint if isinstance(x, torch.SymInt) else x for x in arguments]
        require(*(x for x, node in zip(arguments, nodes, strict=True) if node.name not in weights))
        with lowering.running():
            tensors = {name: lowering.stand_in(array) for name, array in known.items()}
            interpreter = Interpreter(module, lowering, tree_map_only(Array, lowering.stand_in, constants))
            given = [tensors.get(node.name, x) for x, node in zip(arguments, nodes, strict=True)]
            outputs = tree_map_only(Array, sk.copy, lowering.ours(interpreter.run_in_recorded_order(*given)))
        results = []
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.target:
                lowering.write(tensors[names[spec.target]], output)
            else:
                results.append(output)
        return _plain(tree_unflatten(results, functional.call_spec.out_spec))

    parameters = [inspect.Parameter(node.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for node in inputs]
    model.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    jitted = Jit(model, (), Options(), watch=False)
    if lengths and not examples:
        shapes = next(n for node in inputs for n in _shape(node) if not isinstance(n, int)).node.shape_env
        jitted.examples = [*_trials(lengths, shapes.var_to_range, shapes.backed_var_to_val)]
    return jitted.compile(*specs, target=target)


def _weight(tensor: torch.Tensor) -> Array:
    """The program's own, so that neither it nor the model sees what the other writes."""
    return on_device(tensor if tensor.is_cpu else tensor.detach().clone())


def _named_specs(inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Their ArraySpecs, and the expression of each length that has a name there."""
    names: dict[Any, str] = {}
    specs = []
    for node in inputs:
        shape = (
            n if isinstance(n, int) else names.setdefault(n.node.expr, f"{node.name}_{axis}")
            for axis, n in enumerate(_shape(node))
        )
        specs.append(sk.ArraySpec(tuple(shape), as_dtype(node.meta["val"].dtype)))
    return specs, [*names]


def _shape(node: Any) -> list[Any]:
    return [n if isinstance(n, int) or not n.node.expr.is_number else int(n.node.expr) for n in node.meta["val"].shape]


def _trials(lengths: Sequence[Any], ranges: dict[Any, Any], hints: dict[Any, Any]) -> Iterator[list[int]]:
    """Values to trace with. Those of the export come last, since they may happen to equal other sizes."""
    symbols = sorted({symbol for length in lengths for symbol in length.free_symbols}, key=str)
    unusual = {
        symbol: min(max(37, ranges[symbol].lower) + 22 * at, ranges[symbol].upper) for at, symbol in enumerate(symbols)
    }
    return ([int(length.subs(values)) for length in lengths] for values in (unusual, hints))


def _guards_of(exported: Any, recorded: Sequence[Any]) -> Callable[..., None]:
    """PyTorch's own test of a call. What it asks of a length that varies, the program asks at each call."""
    exported = copy.copy(exported)
    exported.example_inputs = exported.example_inputs or tree_unflatten(recorded, exported.call_spec.in_spec)
    guards = getattr(exported.module(), "_guards_fn", lambda *arguments: None)

    def shown(value: Any, like: Any) -> Any:
        if not isinstance(value, Array):
            return value
        if value.dtype is not as_dtype(like.dtype) or value.ndim != like.ndim:
            raise AssertionError(f"a tensor of {like.dtype} and rank {like.ndim}, not {value.dtype} and {value.ndim}")
        return SimpleNamespace(size=lambda: value.shape, stride=lambda: strides_of(value), storage_offset=int)

    def require(*arguments: Any) -> None:
        try:
            guards(*map(shown, arguments, recorded))
        except AssertionError as problem:
            raise BadValueError(f"the model was exported for {str(problem).removeprefix('Guard failed: ')}") from None

    return require


def _plain(tree: Any) -> Any:
    """In Python's own containers, since a program must load without the model's classes."""
    if isinstance(tree, dict):
        return {key: _plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree if tree_is_leaf(tree) else tuple(tree_leaves(tree))
