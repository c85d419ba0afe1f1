"""Lowers the nodes of an FX graph, inside a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.base.errors import ArgumentError, BadValueError, CompileError
from spvkit.runtime.storage import Storage
from spvkit.tensor.layout import strided
from spvkit.torch import device
from spvkit.torch.device import DeviceStorage, as_dtype, form_of
from spvkit.torch.lowering import Lowering, order_of
from spvkit.torch.table import MissingOpError, NeedsElements, keeps_storage

aten = torch.ops.aten
_Tensor = torch.Tensor
_SKIPPED = aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default
_CONTROL = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop
_SIZES = {
    aten.sym_size.int: _Tensor.size,
    aten.sym_stride.int: _Tensor.stride,
    aten.sym_numel.default: _Tensor.numel,
    aten.sym_storage_offset.default: _Tensor.storage_offset,
}


class Interpreter(torch.fx.Interpreter):
    """Lowers each node. Sizes are those of the call that is being traced."""

    def __init__(self, module: Any, lowering: Lowering, constants: dict[int, Any]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._lowering, self._constants = lowering, constants

    def run_in_recorded_order(self, *arguments: Any) -> Any:
        """For arguments whose strides PyTorch has not guarded."""
        recorded = (node.meta.get("val") for node in self.graph.find_nodes(op="placeholder"))
        return self.run(*map(self._like, arguments, recorded))

    def get_attr(self, target: str, arguments: Any, keywords: Any) -> Any:
        found = self.fetch_attr(target)
        if isinstance(found, torch.fx.GraphModule):
            return Interpreter(found, self._lowering, self._constants).run_in_recorded_order
        return self._constants.get(id(found))

    def call_function(self, op: Any, arguments: Any, keywords: Any) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            if (lower := getattr(self, f"_{op.name()}", None)) is None:
                raise MissingOpError(op)
            return lower(*arguments, **keywords)
        if op is aten._assert_scalar.default:
            if not self._lowering.ours(arguments[0]):
                raise BadValueError(arguments[1])
            return None
        if op in _SKIPPED:
            return None
        if op in _SIZES or not isinstance(op, torch._ops.OpOverload):
            return _SIZES.get(op, op)(*arguments, **keywords)
        try:
            # Some decompositions change a list, which FX's forbid.
            return self._lowering.call(op, [list(x) if isinstance(x, list) else x for x in arguments], dict(keywords))
        except NeedsElements:
            raise CompileError(f"{op} needs a tensor's elements on the host, so it cannot be part of a graph") from None
        except Exception as problem:
            problem.add_note(f"spvkit was compiling {op}")
            raise

    def _with_effects(self, token: Any, op: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """The token only keeps checks in order, as a trace does anyway."""
        if op._schema.returns:
            raise MissingOpError(op, " with effects")
        return token, self.call_function(op, arguments, keywords)

    def _run_and_save_rng_state(self, op: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """With the next, it draws the same numbers again for a checkpoint."""
        state = self._lowering.stand_in(sk.copy(self._lowering.random_state))
        return state, self.call_function(op, arguments, keywords)

    def _run_with_rng_state(self, state: Any, op: Any, /, *arguments: Any, **keywords: Any) -> Any:
        lowering = self._lowering
        own, lowering.random_state = lowering.random_state, sk.copy(lowering.read(state))
        results = self.call_function(op, arguments, keywords)
        lowering.random_state = own
        return results

    def _cond(self, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
        if not isinstance(predicate, _Tensor):
            return (if_true if predicate else if_false)(*operands)
        arms = (lambda arm=arm: self._arrays(arm(*operands)) for arm in (if_true, if_false))
        return self._tensors(sk.cond(self._truth(predicate), *arms))

    def _while_loop(self, test: Any, body: Any, carried: Any, others: Any) -> Any:
        last = sk.while_loop(
            lambda state: self._truth(tree_leaves(test(*self._tensors(state), *others))[0]),
            lambda state: self._arrays(body(*self._tensors(state), *others)),
            self._arrays(carried),
        )
        return self._tensors(last)

    def _truth(self, tensor: Any) -> Array:
        return self._arrays([tensor])[0].reshape(()) != 0

    def _arrays(self, tensors: Sequence[Any]) -> list[Any]:
        if not all(x is None or isinstance(x, _Tensor) for x in tensors):
            raise CompileError("only tensors can come out of a branch or a loop in a graph, and not Python numbers")
        return [x if x is None else self._lowering.read(x) for x in tensors]

    def _tensors(self, arrays: Sequence[Any]) -> list[Any]:
        return [x if x is None else self._lowering.stand_in(x) for x in arrays]

    def run_node(self, node: Any) -> Any:
        result, recorded = super().run_node(node), node.meta.get("val")
        if isinstance(op := node.target, torch._ops.OpOverload):
            if any(x.alias_info for x in op._schema.returns) or keeps_storage(op):
                return result
        elif op not in _CONTROL:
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


def _graphs_in(module: Any) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)]


def ops_of(module: Any) -> set[Any]:
    """With those that are another op's argument, or in its graphs."""
    nodes = (node for each in _graphs_in(module) for node in each.graph.nodes)
    return {op for node in nodes for op in (node.target, *node.args[:2]) if isinstance(op, torch._ops.OpOverload)}


def constants_of(module: Any) -> dict[int, Array]:
    """By the identity of each tensor."""
    values = [
        torch.fx.graph_module._get_attr(each, node.target)
        for each in _graphs_in(module)
        for node in each.graph.find_nodes(op="get_attr")
    ]
    with torch.utils._python_dispatch._disable_current_modes():
        return {id(value): on_device(value) for value in values if isinstance(value, _Tensor)}


def on_device(tensor: torch.Tensor, is_whole: bool = False) -> Array:
    """With its strides. A CPU tensor is uploaded, and if it `is_whole`, with all its storage."""
    if (form := form_of(tensor))[3] or form[4]:
        return on_device(tensor.resolve_conj().resolve_neg(), is_whole)
    if type(storage := tensor.untyped_storage()) is DeviceStorage:
        return storage.array(form, tensor.storage_offset())
    if not tensor.is_cpu:
        raise ArgumentError(f'spvkit compiles for tensors on "spvkit" or the CPU, not on {tensor.device}')
    layout = strided(tensor.shape, tensor.stride(), tensor.storage_offset() * is_whole)
    nbytes = tensor.untyped_storage().nbytes() if is_whole else layout.span[1] * tensor.itemsize
    device.upload(memory := Storage(sk.default_device(), nbytes), tensor, 0 if is_whole else tensor.storage_offset())
    return Array(memory, as_dtype(tensor.dtype), layout)
