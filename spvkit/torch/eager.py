"""The kernels that PyTorch's dispatcher calls. An op is traced once for each list of forms, and then replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import at_once
from spvkit.base.cache import BoundedCache
from spvkit.base.errors import DeviceError
from spvkit.runtime.storage import Storage
from spvkit.torch import device, table
from spvkit.torch.device import DEVICE, MODULE, DeviceStorage, form_of, hidden_from_dynamo, tensor_over
from spvkit.torch.lowering import META, Lowering, operand_names
from spvkit.torch.ops import attention
from spvkit.torch.table import MissingOpError, NeedsElements

aten = torch.ops.aten
_Kernel = Callable[..., Any]
_Plan = Callable[[list[Any], Sequence[Any], dict[str, Any]], Any]
"""Takes a call's operands, arguments and keywords."""
_Key = torch._C.DispatchKey
_Tensor = torch.Tensor
_MAX_PLANS = 512
"""Of one op."""
_LIBRARIES = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_VIEWS = "as_strided view.default _reshape_alias unfold view_as_real view_as_complex is_set_to"


def _split(pairs: Iterable[tuple[Any, Any]], numbers: Any, key: list[Any], operands: list[Any]) -> None:
    """Divides arguments into what a plan is for, and its operands. `numbers` has the places of run-time numbers."""
    for place, value in pairs:
        kind = type(value)
        if isinstance(value, _Tensor):
            if type(storage := value.untyped_storage()) is DeviceStorage:
                key.append(form := form_of(value))
                operands.append(storage.array(form, value.storage_offset()))
            elif value.ndim or not value.is_cpu:
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but found at least two devices, {DEVICE} and "
                    f"{value.device}!"
                )
            else:
                key.append((value.dtype,))
                operands.append(value.item())
        elif (kind is float or kind is int) and place in numbers:
            key.append(kind)
            operands.append(value)
        elif kind is list or kind is tuple:
            key.append((len(value),))
            _split(enumerate(value), (), key, operands)
        else:
            # Python finds 1, 1.0 and True equal, and so 0.0 and -0.0.
            key.append(repr(value) if kind is float or kind is bool or kind is complex else value)


def _joined(pairs: Iterable[tuple[Any, Any]], numbers: Any) -> Callable[[Lowering, Iterator[Any]], list[Any]]:
    """Undoes `_split` in a trace. It holds no tensor."""

    def maker(place: Any, value: Any) -> Callable[[Lowering, Iterator[Any]], Any]:
        if isinstance(value, list | tuple):
            return _joined(enumerate(value), ())
        if not isinstance(value, _Tensor):
            is_operand = type(value) in (int, float) and place in numbers
            return lambda lowering, operands: next(operands) if is_operand else value
        (dtype, _, strides, is_conj, is_neg), is_cpu = form_of(value), value.is_cpu

        def tensor(lowering: Lowering, operands: Iterator[Any]) -> Any:
            if is_cpu:
                return lowering.fill(torch.empty((), dtype=dtype, device=META), next(operands))
            stand_in = lowering.stand_in(next(operands), strides)
            torch._C._set_conj(stand_in, is_conj)
            torch._C._set_neg(stand_in, is_neg)
            return stand_in

        return tensor

    makers = [maker(*pair) for pair in pairs]
    return lambda lowering, operands: [make(lowering, operands) for make in makers]


def _traced_plan(op: Any, arguments: Sequence[Any], keywords: dict[str, Any], numbers: Any, is_random: bool) -> _Plan:
    positional, named, names = _joined(enumerate(arguments), numbers), _joined(keywords.items(), numbers), [*keywords]
    forms: list[Any] = []

    def body(*operands: Any) -> Any:
        lowering, remaining = Lowering(operands[-1] if is_random else None), iter(operands)
        with lowering.running():
            given = positional(lowering, remaining)
            results = lowering.call(op, given, dict(zip(names, named(lowering, remaining), strict=True)))
        if results is None or is_in_place:
            return None
        tensors = [results] if isinstance(results, _Tensor) else results
        forms[:] = [None if x is None else (form_of(x), None if _has_plain_strides(x) else x.stride()) for x in tensors]
        arrays = [None if x is None else lowering.stored(x) for x in tensors]
        return arrays if tensors is results else arrays[0]

    def plan(operands: list[Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        arrays = run(operands, {})
        if arrays is None:
            return arguments[0] if returns else None
        if type(arrays) is not list:
            return _result(arrays, *forms[0])
        tensors = [form and _result(array, *form) for array, form in zip(arrays, forms, strict=True)]
        return tensors if returns == 1 else tuple(tensors)

    is_in_place, returns = table.is_in_place(op), len(op._schema.returns)
    if is_in_place and isinstance(arguments[0], _Tensor) and arguments[0].is_cpu:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} would write to one on the CPU")
    body.__name__ = op._opname
    # A convolution is several times as fast with its sizes compiled in, and a network has few of them.
    run: Any = at_once(body, dynamic_sizes="convolution" not in op._opname).run
    return plan


def _has_plain_strides(tensor: torch.Tensor) -> bool:
    return bool(tensor.numel() and tensor.stride() == torch.empty(tensor.shape, device=META).stride())


def _result(array: Array, form: tuple[Any, ...], strides: Any) -> torch.Tensor:
    tensor = tensor_over(array.storage, form[0], form[1], strides)
    if type(array) is Array:
        tensor.untyped_storage().views[form, 0] = array
    return tensor


def _stepwise_plan(op: Any) -> _Plan:
    """For an op that must see elements: each op of its decomposition runs by itself."""
    expansion = table.DECOMPOSITIONS.get(op) or table.pytorchs_expansion(op)
    if expansion:
        return lambda operands, arguments, keywords: expansion(*arguments, **keywords)
    functional = table.functional_form(op)
    return lambda operands, arguments, keywords: arguments[0].copy_(functional(*arguments, **keywords))


def _traced_kernel(op: Any) -> _Kernel:
    found = table.RULES.get(op) or table.RULES.get(table.functional_form(op))
    names = operand_names(op) if found and found.takes_numbers else ()
    numbers = {*names, *(at for at, own in enumerate(op._schema.arguments) if own.name in names)}
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    has_options = any(own.name == "dtype" for own in op._schema.arguments)
    plans: BoundedCache[Any, _Plan] = BoundedCache(_MAX_PLANS)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        key: list[Any] = [torch.get_default_dtype()]
        operands: list[Any] = []
        state = _random_state(keywords.pop("generator", None)) if is_random else None
        _split(enumerate(arguments), numbers, key, operands)
        if keywords:
            _require_one_device(keywords.get("device") if has_options else None)
            key += keywords
            _split(keywords.items(), numbers, key, operands)
        if is_random:
            operands.append(state)
        if plan := plans.get(hashed := tuple(key)):
            return plan(operands, arguments, keywords)
        if is_random and any(own.name == "generator" for own in op._schema.arguments):
            keywords["generator"] = None
        plan = _traced_plan(op, arguments, keywords, numbers, is_random)
        try:
            results = plan(operands, arguments, keywords)
        except NeedsElements:
            plan = _stepwise_plan(op)
        else:
            plans.keep(hashed, plan)
            return results
        return plans.keep(hashed, plan)(operands, arguments, keywords)

    return kernel


def _random_state(generator: Any) -> Array:
    """PyTorch cannot make a generator for this device, so one for the CPU gives a seed."""
    if generator is None:
        return MODULE.random_state()
    return sk.random.Generator(torch.randint(2**63 - 1, (), generator=generator, device="cpu").item()).state


def _require_one_device(wanted: Any) -> None:
    if wanted is not None and wanted.index:
        raise DeviceError(f"there is no {wanted}: tensors are on spvkit's default device, which SPVKIT_DEVICE chooses")


def _waiting_kernel(op: Any) -> _Kernel:
    def array(tensor: torch.Tensor) -> Array:
        return device.as_array(tensor.resolve_conj().resolve_neg())

    def tensor(result: Array) -> torch.Tensor:
        return device.as_tensor(sk.copy(result, order="C"))

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        named = tree_map_only(_Tensor, array, table.named_arguments(op, arguments, keywords))
        return tree_map_only(Array, tensor, table.apply_rule(table.RULES[op], named))

    return kernel


def _is_supported(op: Any) -> bool:
    return op in table.RULES or op in table.DECOMPOSITIONS or table.pytorchs_expansion(op) is not None


@cache
def _kernel(op: Any) -> _Kernel:
    if op in table.STEPWISE:
        return table.DECOMPOSITIONS[op]
    functional = table.functional_form(op)
    if table.outs_of(op) and functional and _is_supported(functional):
        return lambda *arguments, **keywords: table.write_outs(op, arguments, keywords)
    if table.outs_of(op) or not (_is_supported(op) or (functional and _is_supported(functional))):
        raise MissingOpError(functional or op)
    return _waiting_kernel(op) if op in table.RULES and table.RULES[op].waits else _traced_kernel(op)


def _empty_strided(size: Any, stride: Any, *, dtype: Any = None, **options: Any) -> torch.Tensor:
    _require_one_device(options.get("device"))
    like = torch.empty_strided(size, stride, dtype=dtype, device=META)
    device.as_dtype(like.dtype)
    return tensor_over(Storage(sk.default_device(), like.untyped_storage().nbytes()), like.dtype, size, stride)


def _empty(size: Any, *, memory_format: Any = None, **options: Any) -> torch.Tensor:
    return _empty_strided(size, torch.empty(size, memory_format=memory_format, device=META).stride(), **options)


def _resize(tensor: torch.Tensor, size: Any, *, memory_format: Any = None) -> torch.Tensor:
    if tuple(size) == tensor.shape and memory_format is None:
        return tensor
    strides = torch.empty(size, memory_format=memory_format, device=META).stride()
    return device.set_layout(tensor, tensor.untyped_storage(), tensor.storage_offset(), size, strides)


def _set(tensor: torch.Tensor, source: Any = None, offset: int = 0, size: Any = None, stride: Any = ()) -> Any:
    source = tensor.new_empty(0) if source is None else source
    if source.device != DEVICE:
        raise RuntimeError(f"a tensor on {DEVICE} cannot use a storage on {source.device}")
    if isinstance(source, _Tensor):
        source, offset, size, stride = source.untyped_storage(), source.storage_offset(), source.shape, source.stride()
    size = (source.nbytes() // tensor.itemsize,) if size is None else size
    return device.set_layout(tensor, source, offset, size, stride or torch.empty(size, device=META).stride())


def _copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    if not isinstance(source, _Tensor):
        return target.fill_(source)
    if target.device != DEVICE:
        return target.copy_(device.download(device.stored_array(source.resolve_conj().resolve_neg())))
    if source.device != DEVICE:
        memory = target.untyped_storage().memory
        is_whole = target.nbytes == memory.nbytes and torch.empty_like(target, device=META).stride() == target.stride()
        if is_whole and not (target.is_conj() or target.is_neg()):
            if not source.is_cpu or form_of(source) != form_of(target):
                source = torch.empty_like(target, device="cpu").copy_(source)
            device.upload(memory, source, source.storage_offset())
            return target
        source = source.to(DEVICE, target.dtype)
    return _kernel(aten.copy_.default)(target, source)


def _to_copy(tensor: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    if tensor.device == DEVICE and (options.get("device") or DEVICE).type == DEVICE.type:
        return _kernel(aten._to_copy.default)(tensor, **options)
    # Without `non_blocking`, which would ask for pinned memory.
    return aten._to_copy.default._op_dk(_Key.CompositeExplicitAutograd, tensor, **options)


def _can_swap_data(a: torch.Tensor, b: torch.Tensor) -> bool:
    """As between the CPU and CUDA. Otherwise `Module.to` makes new parameters, which unties those that are shared."""
    return all(
        x.device.type in ("cpu", DEVICE.type) and x.layout is torch.strided and not x.is_quantized for x in (a, b)
    )


def _indexing(op: Any) -> _Kernel:
    """Indices may be on the CPU."""

    def kernel(x: torch.Tensor, indices: Any, *rest: Any, **keywords: Any) -> Any:
        if x.is_cpu:
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        return _kernel(op)(x, [i.to(DEVICE) if i is not None and i.is_cpu else i for i in indices], *rest, **keywords)

    return kernel


def _entry(kernel: _Kernel) -> _Kernel:
    return hidden_from_dynamo(lambda *arguments, **keywords: kernel(*arguments, **keywords))


def _lazy_entry(op: Any) -> _Kernel:
    return hidden_from_dynamo(lambda *arguments, **keywords: _kernel(op)(*arguments, **keywords))


def register() -> None:
    """Ops that PyTorch writes in C++ for every device keep that kernel, unless the table has them."""
    own: dict[Any, _Kernel] = {
        **{op: device.on_metadata(op) for op in table.overloads(_VIEWS)},
        **{op: _indexing(op) for op in table.overloads("index.Tensor index_put index_put_ _index_put_impl_")},
        **dict.fromkeys(table.overloads("set_"), _set),
        aten.empty.memory_format: _empty,
        aten.empty_strided.default: _empty_strided,
        aten.resize_.default: _resize,
        aten.copy_.default: _copy,
        # This answer keeps nn.TransformerEncoder from packing its batch as a nested tensor.
        aten._nested_tensor_from_mask_left_aligned.default: lambda x, mask: False,
        aten._to_copy.default: _to_copy,
    }
    decomposed = [
        op
        for op in decomposition_table
        if getattr(op, "namespace", None) == "aten" and torch._C._dispatch_has_kernel(op.name())
        if not (table.outs_of(op) or op.is_view or table.portable_kernel(op))
        if table.has_kernel(op, _Key.CPU) or table.has_kernel(op, _Key.CompositeExplicitAutograd)
    ]
    ours = [*table.RULES, *table.DECOMPOSITIONS]
    in_place = [variant for op in ours if op.namespace == "aten" for variant in table.variants_of(op)]
    in_place = [op for op in in_place if table.is_in_place(op)]
    kernels = {op: _lazy_entry(op) for op in (*decomposed, *ours, *in_place) if not table.is_implicit(op)}
    kernels |= {op: _entry(kernel) for op, kernel in own.items()}
    # PyTorch's own kernel raises its LinAlgError at once. The rule is for graphs.
    del kernels[aten._linalg_check_errors.default]
    library, fallbacks = _LIBRARIES
    for op, kernel in kernels.items():
        (library if op.namespace == "aten" else table.LIBRARY).impl(op, kernel, "PrivateUse1")
    fallbacks.fallback(_entry(lambda op, *arguments, **keywords: _kernel(op)(*arguments, **keywords)), "PrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl("scaled_dot_product_attention", _entry(attention.choose), key)
        library.impl("_has_compatible_shallow_copy_type", _entry(_can_swap_data), key)
    # PyTorch would ask this device for pinned memory. Uploads are staged anyway.
    library.impl("_pin_memory", _entry(lambda tensor, device=None: tensor.clone()), "CPU")
