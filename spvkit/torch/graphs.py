"""The back end of `torch.compile`, which runs FX graphs as jitted functions."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims.rng_prims import run_and_save_rng_state

from spvkit.api.array.array import Array
from spvkit.api.array.traced_lengths import as_bound
from spvkit.api.array.traced_numbers import pinned, value_of
from spvkit.api.jit.jit import Jit
from spvkit.base.errors import ArgumentError, BadValueError
from spvkit.compiler.options import Options
from spvkit.runtime.storage import Storage
from spvkit.tensor.layout import contiguous
from spvkit.torch import device
from spvkit.torch.device import MODULE, TORCH_DTYPES
from spvkit.torch.interpreter import Interpreter, constants_of, on_device, ops_of
from spvkit.torch.lowering import Lowering, whole_cell

aten = torch.ops.aten
_Tensor = torch.Tensor
_TUNES = {"default": False, "reduce-overhead": False, "max-autotune": True, "max-autotune-no-cudagraphs": True}
"""By PyTorch's mode. Launches are recorded and replayed in all."""


def _whole(array: Array) -> Array:
    return array.viewed(contiguous((array.storage.nbytes // array.itemsize,)))


def _is_on_cpu(node: Any) -> bool:
    """PyTorch takes a checkpoint's random state to be there, but ours stays on the device."""
    if not isinstance(value := getattr(node, "meta", {}).get("val"), _Tensor):
        return False
    is_state = node.target is operator.getitem and node.args[0].target is run_and_save_rng_state and not node.args[1]
    return value.is_cpu and not is_state


class _CompiledGraph:
    """A forward or backward graph. jit traces it for each list of shapes, and reads the lengths from the arrays."""

    def __init__(self, module: Any, options: Options, is_marked: bool) -> None:
        """If it `is_marked`, its symbols stand for what has varied or will. Otherwise they stand for every size."""
        self._module, self._constants, ops = module, constants_of(module), ops_of(module)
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
        self._integers = sorted(symbols.keys() - self._lengths.keys())
        self._steady: dict[int, Any] = dict.fromkeys(self._integers if is_marked else ())
        """Each of those integers' one value, or None once it varies."""
        self._others = sorted({*range(len(inputs))} - {*self._tensors, *symbols})
        copies = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
        self._written = [self._tensors.index(inputs.index(node.args[0])) for node in copies if node.args[0] in inputs]
        self._on_cpu = list(map(_is_on_cpu, module.graph.output_node().args[0]))
        self._jitted = Jit(self.graph, ("fixed",), options, watch=False)
        if axes and is_marked and not self._sees_storage:
            shapes = (enumerate(values[at].shape) for at in self._tensors)
            varying = (frozenset(axis for axis, n in shape if isinstance(n, torch.SymInt)) for shape in shapes)
            self._jitted.expect_to_vary(dict(enumerate(varying)))

    def graph(self, *arrays: Any, fixed: Any = ((), ())) -> Any:
        """After the arrays come the symbolic integers that are no tensor's length, and the random state.

        `fixed` has the other arguments, and where the graph sees storage, the layouts.
        """
        lowering, (others, layouts) = Lowering(arrays[-1] if self._is_random else None), fixed
        with lowering.running():
            tensors = [lowering.stand_in(array) for array in arrays[: len(self._tensors)]]
            tensors = (
                [x.as_strided(*layout) for x, layout in zip(tensors, layouts, strict=True)] if layouts else tensors
            )
            given = dict(zip((*self._tensors, *self._others), (*tensors, *others), strict=True))
            given |= {at: tensors[position].shape[axis] for at, (position, axis) in self._lengths.items()}
            integers = tuple(map(self._integer, self._integers, arrays[len(tensors) :]))
            given |= dict(zip(self._integers, lowering.theirs(integers), strict=True))
            constants = {name: lowering.stand_in(array) for name, array in self._constants.items()}
            outputs = Interpreter(self._module, lowering, constants).run(*(given[at] for at in sorted(given)))
            results = lowering.ours(list(outputs))
        # Results that share memory must keep their places in it, so their cells are returned first, whole.
        cells = Counter(x.storage for x in results if isinstance(x, Array))
        shared = [x for x in results if isinstance(x, Array) and (self._sees_storage or cells[x.storage] > 1)]
        return [whole_cell(x) for x in shared if not x.storage.parameter], results

    def _integer(self, at: int, number: Any) -> Any:
        if self._steady.setdefault(at, value_of(number)) == value_of(number):
            return pinned(number)
        self._steady[at] = None
        return as_bound(number)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        tensors, others = [arguments[at] for at in self._tensors], tuple(arguments[at] for at in self._others)
        integers = [arguments[at] for at in self._integers]
        arguments.clear()
        # AOTAutograd passes None for the token of `with_effects`.
        tensors = [torch.empty(0, device="cpu") if tensor is None else tensor for tensor in tensors]
        arrays = [on_device(tensor, self._sees_storage) for tensor in tensors]
        layouts = tuple((x.shape, tuple(device.strides_of(x)), x.layout.offset) for x in arrays if self._sees_storage)
        operands = [
            *(map(_whole, arrays) if layouts else arrays),
            *integers,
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


def backend(module: Any, examples: Sequence[Any], mode: str = "default", options: Any = None) -> Callable[..., Any]:
    """What `torch.compile(backend="spvkit")` finds through the package's entry point. The `options` are jit's."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    if mode not in _TUNES:
        raise BadValueError(f"the mode must be one of {', '.join(_TUNES)}, not {mode!r}")
    given = {"fast_math": False, "schedule": None, "tune": _TUNES[mode], **(options or {})}
    chosen = Options(fast_math=given.pop("fast_math"), schedule=given.pop("schedule"), tunes=given.pop("tune"))
    if given:
        raise ArgumentError(f"the options of spvkit are fast_math, schedule and tune, not {next(iter(given))!r}")

    is_marked = torch._dynamo.config.assume_static_by_default

    def compiler(graph: Any, examples: Any) -> Callable[..., Any]:
        compiled = _CompiledGraph(graph, chosen, is_marked)
        run: Any = device.hidden_from_dynamo(lambda arguments: compiled(arguments))
        run._boxed_call = True
        return run

    partition = min_cut_rematerialization_partition
    wrapped = aot_autograd(fw_compiler=compiler, partition_fn=partition, keep_inference_input_mutations=True)
    return wrapped(module, examples)
