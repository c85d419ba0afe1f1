"""Turns PyTorch's ops into array functions, inside a trace.

Each tensor is stood for by one on PyTorch's meta device, whose storage is paired with a cell of the trace. So PyTorch
works out every shape, type, stride and view, and its decompositions run unchanged.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import spvkit as sk
import spvkit.torch.ops
from spvkit.api.array import tracing
from spvkit.api.array.aliases import reinterpreted
from spvkit.api.array.array import Array
from spvkit.api.array.traced_numbers import TracedNumber, value_of
from spvkit.base.errors import BadValueError
from spvkit.ir import lengths
from spvkit.tensor.layout import contiguous, strided
from spvkit.tensor.trace import Cell
from spvkit.torch import table
from spvkit.torch.device import TORCH_DTYPES, as_dtype, strides_of
from spvkit.torch.table import MissingOpError, NeedsElements, Rule, typed

if TYPE_CHECKING:
    from spvkit.torch.symbols import Symbols

aten = torch.ops.aten
META = torch.device("meta")
_MAX_NESTING = 4
"""Of one op in its own decomposition. More means that two decompositions are written in terms of each other."""
_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_FACTORS = "alpha", "beta"


class _Memory(NamedTuple):
    cell: Cell
    first_byte: int
    storage: Any
    """Kept alive, since its address is the key."""


class Lowering(TorchDispatchMode):
    def __init__(self, random_state: Array | None = None) -> None:
        super().__init__()
        self.random_state: Any = random_state
        self._memory: dict[int, _Memory] = {}
        self._expanding: list[Any] = []
        self._symbols: Symbols | None = None
        self._contexts = ExitStack()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around all that is lowered."""
        with torch.no_grad(), torch._C.DisableTorchFunction(), self._contexts:
            yield
        if self._symbols:
            self._symbols.adopt_guards()

    def theirs(self, value: Any) -> Any:
        """With PyTorch's symbolic integers for our lengths."""
        if not lengths.varies(value):
            return value
        if not self._symbols:
            from spvkit.torch.symbols import Symbols

            self._symbols = Symbols()
            # Few of PyTorch's C++ kernels for the meta device take symbolic sizes.
            self._contexts.enter_context(enable_python_dispatcher())
        return lengths.mapped(self._symbols.theirs, value)

    def ours(self, value: Any) -> Any:
        """With arrays for tensors, and our lengths for symbolic numbers."""
        if isinstance(value, torch.Tensor):
            return self.read(value)
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.ours, value))
        return self._symbols.ours(value) if self._symbols and isinstance(value, _SYMBOLIC) else value

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Its callers are already hidden from Dynamo, which takes seconds to import."""
        return False

    def stand_in(self, array: Array, strides: Sequence[int] | None = None) -> torch.Tensor:
        """A tensor that shares the array's cell."""
        array = tracing.traced(array)
        strides = strides_of(array) if strides is None else strides
        tensor = torch.empty_strided(
            *self.theirs((array.shape, tuple(strides))), dtype=TORCH_DTYPES[array.dtype], device=META
        )
        self._pair(tensor, array.storage, array.layout.offset * array.itemsize)
        return tensor

    def _pair(self, tensor: torch.Tensor, cell: Cell, first_byte: int = 0) -> None:
        storage = tensor.untyped_storage()
        self._memory[storage._cdata] = _Memory(cell, first_byte, storage)

    def stored(self, tensor: torch.Tensor) -> Array:
        """The view of a cell that the tensor is."""
        dtype = as_dtype(tensor.dtype)
        if (memory := self._memory.get(tensor.untyped_storage()._cdata)) is None:
            # torch.tensor(data, device="meta") drops its data before any mode sees it.
            raise NeedsElements
        layout = strided(*self.ours((tensor.shape, tensor.stride(), tensor.storage_offset())))
        if layout.span[1] * dtype.itemsize > self.ours(memory.storage.nbytes()):
            raise BadValueError(f"a view of shape {layout.shape} reaches past the end of its storage")
        return Array(reinterpreted(memory.cell, dtype), dtype, layout.shifted(memory.first_byte // dtype.itemsize))

    def read(self, tensor: torch.Tensor) -> Array:
        return _with_lazy_signs(tensor, self.stored(tensor))

    def write(self, tensor: torch.Tensor, value: Any) -> None:
        if (target := self.stored(tensor)).layout.repeats_elements:
            raise RuntimeError(
                "unsupported operation: more than one element of the written-to tensor refers to a single memory "
                "location. Please clone() the tensor before performing the operation."
            )
        target[...] = _with_lazy_signs(tensor, self._fitted(value, tensor))

    def fill(self, tensor: torch.Tensor, value: Any) -> torch.Tensor:
        """Gives a new tensor its cell, in which the value lies in the order of its strides."""
        if _is_whole(tensor):
            ordered = sk.permute_dims(self._fitted(value, tensor), order_of(tensor.stride()))
            self._pair(tensor, tracing.wrap(tracing.tensor(ordered)).storage)
        else:
            size = self.ours(tensor.untyped_storage().nbytes()) // tensor.itemsize
            self._pair(tensor, sk.zeros(size, as_dtype(tensor.dtype)).storage)
            self.write(tensor, value)
        return tensor

    def _fitted(self, value: Any, tensor: torch.Tensor) -> Array:
        array, shape = typed(value, as_dtype(tensor.dtype)), self.ours(tensor.shape)
        array = tracing.wrap(tracing.tensor(array))
        # Broadcasting is right even where the sizes come to be equal, so this asks nothing of lengths that vary.
        is_as_large = lengths.value_of(array.size) == lengths.value_of(math.prod(shape))
        return array.reshape(shape) if is_as_large else sk.broadcast_to(array, shape)

    def copied(self, tensor: torch.Tensor, order: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return self.fill(torch.empty_permuted(tensor.shape, order, dtype=dtype, device=META), self.read(tensor))

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """For a CPU tensor that a decomposition made from Python's data."""
        if tensor.is_meta:
            return tensor
        value = tracing.traced(tensor.numpy(force=True)) if tensor.ndim else tensor.item()
        return self.fill(torch.empty(tensor.shape, dtype=tensor.dtype, device=META), value)

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        tensors = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, torch.Tensor)]
        is_traced = any(x.is_meta for x in tensors) or keywords.get("device") == META
        if not (is_traced or torch.Tag.nondeterministic_seeded in op.tags):
            # A decomposition's own CPU tensors, such as an order of axes, depend on no operand's elements.
            return op(*arguments, **keywords)
        if table.is_in_place(op) and not tensors[0].is_meta:
            raise NeedsElements
        return self.call(op, *tree_map_only(torch.Tensor, self._constant, (arguments, keywords)))

    def call(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if any(own.name == "device" and own.kwarg_only for own in op._schema.arguments):
            keywords = {**keywords, "device": META, **({"pin_memory": None} if "pin_memory" in keywords else {})}
        if keywords.get("layout") not in (None, torch.strided):
            raise MissingOpError(op, f" for {keywords['layout']}")
        if (own := table.DECOMPOSITIONS.get(op)) and (
            result := self._expand(op, own, arguments, keywords)
        ) is not NotImplemented:
            return result
        if found := table.RULES.get(op):
            return self._apply(op, found, arguments, keywords)
        if op is aten.resize_.default:
            return self._resize(*arguments, **keywords)
        if op.namespace == "aten" and (op.is_view or torch.Tag.inplace_view in op.tags) and not table.is_implicit(op):
            return op(*arguments, **keywords)
        if functional := table.functional_form(op):
            if table.outs_of(op) and (functional in table.RULES or not table.portable_kernel(op)):
                return self._expand(op, lambda: table.write_outs(op, arguments, keywords), (), {})
            if table.is_in_place(op) and (functional in table.RULES or not table.pytorchs_expansion(op)):
                return self._store(arguments[0], self.call(functional, arguments, keywords))
        expansion = table.pytorchs_expansion(op, bool(self._symbols))
        if expansion is None or self._expanding.count(op) >= _MAX_NESTING:
            raise MissingOpError(op)
        return self._expand(op, expansion, arguments, keywords)

    def _store(self, target: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        table.require_castable(result, target)
        if result.shape != target.shape:
            raise RuntimeError(
                f"output with shape {[*target.shape]} doesn't match the broadcast shape {[*result.shape]}"
            )
        self.write(target, self.read(result))
        return target

    def _resize(self, tensor: torch.Tensor, size: Sequence[int], **options: Any) -> torch.Tensor:
        before = tensor.untyped_storage().nbytes()
        old = self.stored(tensor.as_strided((before // tensor.itemsize,), (1,), 0))
        if added := tensor.resize_(size, **options).untyped_storage().nbytes() - before:
            self._pair(tensor, sk.concat([old, sk.zeros(added // tensor.itemsize, old.dtype)]).storage)
        return tensor

    def _expand(self, op: Any, expansion: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
        self._expanding.append(op)
        try:
            with self:
                results = expansion(*arguments, **keywords)
        finally:
            self._expanding.pop()
        if table.is_implicit(op) or any(result.alias_info for result in op._schema.returns):
            return results
        taken = {x.untyped_storage()._cdata for x in tree_leaves((arguments, keywords)) if isinstance(x, torch.Tensor)}

        def fresh(tensor: torch.Tensor) -> torch.Tensor:
            """A decomposition may return a view where the op promises a new tensor."""
            if not (_is_whole(tensor) or table.keeps_storage(op)):
                return self.copied(tensor, list(range(tensor.ndim)), tensor.dtype)
            if (key := tensor.untyped_storage()._cdata) in taken:
                return self.copied(tensor, order_of(tensor.stride()), tensor.dtype)
            taken.add(key)
            return tensor

        return tree_map_only(torch.Tensor, fresh, results)

    def _apply(self, op: Any, found: Rule, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if found.waits:
            raise NeedsElements
        given = table.named_arguments(op, arguments, keywords)
        arguments, keywords = tree_map_only(TracedNumber, value_of, (arguments, keywords))
        if keywords.get("generator"):
            keywords = {**keywords, "generator": None}
        results: Any = op(*arguments, **keywords) if op._schema.returns else None
        tensors = [] if results is None else [results] if isinstance(results, torch.Tensor) else results
        extras: dict[str, Any] = {}
        if first := [tensor for tensor in tensors if tensor is not None][:1]:
            extras["out"] = sk.ArraySpec(self.ours(first[0].shape), as_dtype(first[0].dtype))
        if "rng" in found.parameters:
            extras["rng"] = sk.random.Generator._from_tree(None, {"state": self.random_state})
        named = {name: self.ours(value) for name, value in given.items()}
        if found.promotion:
            is_common = found.promotion == "common"
            dtype = as_dtype(torch.result_type(*arguments[:2])) if is_common else table.wide(extras["out"].dtype)
            for name in operand_names(op):
                if named[name] is not None and name not in _FACTORS:
                    named[name] = typed(named[name], dtype)
        values = table.apply_rule(found, named, **extras)
        if table.is_in_place(op) and tensors:
            self.write(results, values)
        elif tensors:
            for tensor, value in zip(tensors, [values] if tensors is not results else values, strict=True):
                if tensor is not None and value is not None:
                    self.fill(tensor, value)
            if tensors is results:
                return tuple(None if value is None else tensor for tensor, value in zip(tensors, values, strict=True))
        return results


def operand_names(op: Any) -> list[str]:
    """The arguments that are a Tensor or a Scalar."""
    kinds = "Tensor", "number", "Optional[Tensor]", "Optional[number]"
    return [own.name for own in op._schema.arguments if str(own.type) in kinds]


def order_of(strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def whole_cell(array: Array) -> Array:
    value = array.storage.value
    return Array(array.storage, value.dtype, contiguous(value.type.shape))


def _is_whole(tensor: torch.Tensor) -> bool:
    """Whether it is each element of its storage, once."""
    is_all = tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes()
    is_plain = bool(is_all) and not (tensor.is_conj() or tensor.is_neg())
    return is_plain and (tensor.is_contiguous() or is_non_overlapping_and_dense_or_false(tensor))


def _with_lazy_signs(tensor: torch.Tensor, array: Array) -> Array:
    array = sk.conj(array) if tensor.is_conj() else array
    return -array if tensor.is_neg() else array
