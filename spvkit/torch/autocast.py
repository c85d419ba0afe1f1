"""`torch.autocast("spvkit")`, which casts the ops that CUDA's does."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from spvkit.torch.device import NAME, hidden_from_dynamo

_KEY = "AutocastPrivateUse1"
_LIBRARIES = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_NARROW = """_convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear
    lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
"""The others that CUDA casts run in float32."""


def _is_cast(value: Any) -> bool:
    is_ours = isinstance(value, torch.Tensor) and value.device.type == NAME
    return is_ours and value.is_floating_point() and value.dtype is not torch.float64


def _kernel(op: Any) -> Callable[..., Any]:
    is_narrow, is_widest = op._opname in _NARROW.split(), op._opname in _WIDEST.split()
    this_key = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        dtype = torch.get_autocast_dtype(NAME) if is_narrow or is_widest else torch.float32
        if is_widest:
            dtype = reduce(torch.promote_types, (x.dtype for x in tree_leaves(arguments) if _is_cast(x)), dtype)
        with torch._C._ExcludeDispatchKeyGuard(this_key):
            arguments, keywords = tree_map(lambda x: x.to(dtype) if _is_cast(x) else x, (arguments, keywords))
            return op(*arguments, **keywords)

    return hidden_from_dynamo(kernel)


def register() -> None:
    library, fallbacks = _LIBRARIES
    fallbacks.fallback(torch.library.fallthrough_kernel, _KEY)
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            library.impl(op, _kernel(op), _KEY)
