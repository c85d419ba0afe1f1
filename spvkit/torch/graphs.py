"""FX graphs as jitted functions: the back end of `torch.compile`, and programs from `torch.export`."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_is_leaf, tree_leaves, tree_map_only, tree_unflatten

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.jit.jit import Jit
from spvkit.base.errors import ArgumentError, BadValueError, CompileError
from spvkit.compiler.options import Options
from spvkit.runtime.storage import Storage
from spvkit.tensor.layout import contiguous, strided
from spvkit.torch import device
from spvkit.torch.device import DEVICE, MODULE, TORCH_DTYPES, as_dtype
from spvkit.torch.lowering import Lowering, order_of, whole_cell
from spvkit.torch.table import MissingOpError, NeedsElements, keeps_storage

if TYPE_CHECKING:
    from spvkit.api.programs.program import Program

aten = torch.ops.aten
_Tensor = torch.Tensor
_SKIPPED = aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default
_SIZES = {
    aten.sym_size.int: _Tensor.size,
    aten.sym_stride.int: _Tensor.stride,
    aten.sym_numel.default: _Tensor.numel,
    aten.sym_storage_offset.default: _Tensor.storage_offset,
    aten._assert_scalar.default: lambda holds, text: torch._check(holds, lambda: text),
}


class _Interpreter(torch.fx.Interpreter):
    """Lowers each node. Sizes are those of the call that is being traced."""

    def __init__(self, module: Any, lowering: Lowering, constants: dict[str, Any]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._lowering, self._constants = lowering, constants

    def get_attr(self, target: str, arguments: Any, keywords: Any) -> Any:
        return self._constants.get(target)

    def call_function(self, op: Any, arguments: Any, keywords: Any) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            if op.name() == "with_effects" and not arguments[1]._schema.returns:
                # Its token only keeps checks in order, as a trace does anyway.
                return arguments[0], self.call_function(arguments[1], arguments[2:], keywords)
            raise MissingOpError(op)
        if op in _SKIPPED:
            return None
        if op in _SIZES or not isinstance(op, torch._ops.OpOverload):
            return _SIZES.get(op, op)(*arguments, **keywords)
        try:
            return self._lowering.call(op, arguments, dict(keywords))
        except NeedsElements:
            raise CompileError(f"{op} needs a tensor's elements on the host, so it cannot be part of a graph") from None
        except Exception as problem:
            problem.add_note(f"spvkit was compiling {op}")
            raise

    def run_node(self, node: Any) -> Any:
        result, recorded = super().run_node(node), node.meta.get("val")
        if not isinstance(node.target, torch._ops.OpOverload) or any(x.alias_info for x in node.target._schema.returns):
            return result
        if keeps_storage(node.target):
            return result
        if isinstance(result, list | tuple) and isinstance(recorded, list | tuple):
            return list(map(self._like, result, recorded))
        return self._like(result, recorded)

    def _like(self, tensor: Any, recorded: Any) -> Any:
        """The graph's views hold for the strides that PyTorch recorded, which may be another device's."""
        if not (isinstance(tensor, _Tensor) and isinstance(recorded, _Tensor)) or tensor.ndim != recorded.ndim:
            return tensor
        order = order_of([n if isinstance(n, int) else n.node.hint for n in recorded.stride()])
        is_alike = tensor.dtype == recorded.dtype and tensor.permute(order).is_contiguous()
        return tensor if is_alike else self._lowering.copied(tensor, order, recorded.dtype)


def _ops_of(module: Any) -> set[Any]:
    return {node.target for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload)}


def _constants_of(module: Any) -> dict[str, Array]:
    names = {node.target for node in module.graph.find_nodes(op="get_attr")}
    values = {name: torch.fx.graph_module._get_attr(module, name) for name in names}
    with torch.utils._python_dispatch._disable_current_modes():
        return {name: _on_device(value) for name, value in values.items() if isinstance(value, _Tensor)}


def _on_device(tensor: torch.Tensor, is_whole: bool = False) -> Array:
    """With its strides. A CPU tensor is uploaded, and if it `is_whole`, with all its storage."""
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.device == DEVICE:
        return device.stored_array(tensor)
    if not tensor.is_cpu:
        raise ArgumentError(f'spvkit compiles for tensors on "spvkit" or the CPU, not on {tensor.device}')
    layout = strided(tensor.shape, tensor.stride(), tensor.storage_offset() * is_whole)
    nbytes = tensor.untyped_storage().nbytes() if is_whole else layout.span[1] * tensor.itemsize
    device.upload(memory := Storage(sk.default_device(), nbytes), tensor, 0 if is_whole else tensor.storage_offset())
    return Array(memory, as_dtype(tensor.dtype), layout)


def _whole(array: Array) -> Array:
    return array.viewed(contiguous((array.storage.nbytes // array.itemsize,)))


class _CompiledGraph:
    """A forward or backward graph. jit traces it for each list of shapes, and reads the lengths from the arrays."""

    def __init__(self, module: Any) -> None:
        self._module, self._constants, ops = module, _constants_of(module), _ops_of(module)
        self._is_random = any(
            torch.Tag.nondeterministic_seeded in op.tags and "dot_product" not in str(op) for op in ops
        )
        self._sees_storage = any(op._opname.startswith(("as_strided", "sym_storage")) for op in ops)
        inputs = module.graph.find_nodes(op="placeholder")
        values = [node.meta.get("val") for node in inputs]
        self._tensors = [at for at, value in enumerate(values) if isinstance(value, _Tensor)]
        axes = {
            length.node.expr: (position, axis)
            for position, at in enumerate(self._tensors)
            for axis, length in enumerate(values[at].shape)
            if isinstance(length, torch.SymInt)
        }
        symbols = {at: value.node.expr for at, value in enumerate(values) if isinstance(value, torch.SymInt)}
        self._lengths = {at: axes[symbol] for at, symbol in symbols.items() if symbol in axes}
        self._others = sorted({*range(len(inputs))} - {*self._tensors, *self._lengths})
        copies = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
        self._written = [self._tensors.index(inputs.index(node.args[0])) for node in copies if node.args[0] in inputs]
        outputs = (getattr(node, "meta", {}).get("val") for node in module.graph.output_node().args[0])
        self._on_cpu = [isinstance(value, _Tensor) and value.is_cpu for value in outputs]
        self._jitted = Jit(self.graph, ("fixed",), Options(), watch=False)

    def graph(self, *arrays: Array, fixed: Any = ((), ())) -> Any:
        """`fixed` has the arguments that are no tensor's length, and where the graph sees storage, the layouts."""
        lowering, (others, layouts) = Lowering(arrays[-1] if self._is_random else None), fixed
        with torch.no_grad(), torch._C.DisableTorchFunction():
            tensors = [lowering.stand_in(array) for array in arrays[: len(self._tensors)]]
            tensors = (
                [x.as_strided(*layout) for x, layout in zip(tensors, layouts, strict=True)] if layouts else tensors
            )
            given = dict(zip((*self._tensors, *self._others), (*tensors, *others), strict=True))
            given |= {at: tensors[position].shape[axis] for at, (position, axis) in self._lengths.items()}
            constants = {name: lowering.stand_in(array) for name, array in self._constants.items()}
            outputs = _Interpreter(self._module, lowering, constants).run(*(given[at] for at in sorted(given)))
            results = [lowering.read(x) if isinstance(x, _Tensor) else x for x in outputs]
        # Results that share memory must keep their places in it, so their cells are returned first, whole.
        cells = Counter(x.storage for x in results if isinstance(x, Array))
        shared = [x for x in results if isinstance(x, Array) and (self._sees_storage or cells[x.storage] > 1)]
        return [whole_cell(x) for x in shared if not x.storage.parameter], results

    def __call__(self, arguments: list[Any]) -> list[Any]:
        tensors, others = [arguments[at] for at in self._tensors], tuple(arguments[at] for at in self._others)
        arguments.clear()
        # AOTAutograd passes None for the token of `with_effects`.
        tensors = [torch.empty(0, device="cpu") if tensor is None else tensor for tensor in tensors]
        arrays = [_on_device(tensor, self._sees_storage) for tensor in tensors]
        layouts = tuple((x.shape, tuple(device.strides_of(x)), x.layout.offset) for x in arrays if self._sees_storage)
        operands = [
            *(map(_whole, arrays) if layouts else arrays),
            *([MODULE.random_state()] if self._is_random else []),
        ]
        _, results = self._jitted.run(tuple(operands), {"fixed": (others, layouts)} if others or layouts else {})
        for position in self._written:
            if tensors[position].is_cpu:
                tensors[position].detach().copy_(device.download(arrays[position]))
        hosts = {
            array.storage: (tensor.untyped_storage(), (tensor.storage_offset() - array.layout.offset) * tensor.itemsize)
            for tensor, array in (zip(tensors, arrays, strict=True) if any(self._on_cpu) else ())
            if tensor.is_cpu and not (tensor.is_conj() or tensor.is_neg())
        }
        return [
            result if not isinstance(result, Array) else _on_host(result, hosts) if on_cpu else device.as_tensor(result)
            for result, on_cpu in zip(results, self._on_cpu, strict=True)
        ]


def _on_host(array: Array, hosts: dict[Storage, tuple[Any, int]]) -> torch.Tensor:
    """`hosts` has the CPU storage, and the first byte there, of the memory that has one."""
    if array.storage not in hosts:
        hosts[array.storage] = device.download(_whole(array)).untyped_storage(), 0
    storage, first_byte = hosts[array.storage]
    tensor = torch.empty(0, dtype=TORCH_DTYPES[array.dtype], device="cpu")
    return tensor.set_(
        storage, first_byte // array.itemsize + array.layout.offset, array.shape, device.strides_of(array)
    )


def backend(module: Any, examples: Sequence[Any]) -> Callable[..., Any]:
    """What `torch.compile(backend="spvkit")` finds through the package's entry point."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    def compiler(graph: Any, examples: Any) -> Callable[..., Any]:
        compiled = _CompiledGraph(graph)
        run: Any = device.hidden_from_dynamo(lambda arguments: compiled(arguments))
        run._boxed_call = True
        return run

    partition = min_cut_rematerialization_partition
    wrapped = aot_autograd(fw_compiler=compiler, partition_fn=partition, keep_inference_input_mutations=True)
    return wrapped(module, examples)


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
    weights = {spec.arg.name: _on_device(state[spec.target]) for spec in signature.input_specs if spec.target}
    nodes = module.graph.find_nodes(op="placeholder")
    inputs = [node for node in nodes if node.name not in weights and isinstance(node.meta.get("val"), _Tensor)]
    examples = examples or tuple(node.meta["val"] for node in inputs)
    if len(examples) != len(inputs):
        raise ArgumentError(f"the model takes {len(inputs)} tensors, but there are {len(examples)} examples")
    specs = [_spec(example, node, functional.range_constraints) for example, node in zip(examples, inputs, strict=True)]
    names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    constants = _constants_of(module)
    random_state = sk.copy(MODULE.random_state())

    def model(*arrays: Array) -> Any:
        lowering = Lowering(random_state)
        known = {**weights, **{node.name: array for node, array in zip(inputs, arrays, strict=True)}}
        with torch.no_grad(), torch._C.DisableTorchFunction():
            tensors = {name: lowering.stand_in(array) for name, array in known.items()}
            interpreter = _Interpreter(module, lowering, tree_map_only(Array, lowering.stand_in, constants))
            given = [
                interpreter._like(tensors.get(node.name, node.meta.get("val")), node.meta.get("val")) for node in nodes
            ]
            outputs = tree_map_only(_Tensor, lambda x: sk.copy(lowering.read(x)), interpreter.run(*given))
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
