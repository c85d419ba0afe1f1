"""New tensors, copies, and ops that only move elements."""

from __future__ import annotations

from typing import Any

import torch
from torch._decomp import decomposition_table

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.torch.table import decomposition, rule, typed, wide

rule("empty.memory_format empty_strided zeros zeros_like zero_ _efficientzerotensor")(lambda: 0)
rule("ones ones_like")(lambda: 1)
rule("full full_like new_full", takes_numbers=True)(lambda fill_value: fill_value)
rule("scalar_tensor", takes_numbers=True)(lambda s: s)
rule("fill fill_", takes_numbers=True)(lambda value: value)
rule("clone _to_copy lift_fresh_copy")(lambda x: x)
rule("copy copy_")(
    lambda src, out: sk.broadcast_to(src.reshape(src.shape[-len(out.shape) :] * bool(out.shape)), out.shape)
)
rule("eye")(lambda out: sk.eye(out.shape[0], out.shape[1], dtype=out.dtype))
rule("flip")(lambda x, dims: sk.flip(x, tuple(dims)) if x.ndim else x)
rule("repeat")(lambda x, repeats: sk.tile(x, tuple(repeats)))
rule("tril")(lambda x, diagonal: sk.tril(x, diagonal))
rule("triu")(lambda x, diagonal: sk.triu(x, diagonal))
rule("_local_scalar_dense", waits=True)(lambda x: x.item())
rule("equal", waits=True)(lambda x, y: bool(sk.array_equal(x, y)))


@decomposition("_unsafe_view")
def _unsafe_view(x: torch.Tensor, size: Any) -> torch.Tensor:
    return x.view(size)


@decomposition("arange.start arange.start_step")
def _shifted_range(start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    """Integers count from 0, so that one kernel serves every start."""
    if not all(type(n) is int for n in (start, end, step)) or not start or (end - start) * step <= 0:
        return NotImplemented
    dtype = options.pop("dtype", None) or torch.int64
    return (torch.arange(0, end - start, step, **options) + start).to(dtype)


@rule("arange")
def _arange(out: Any, start: Any = 0, step: Any = 1) -> Array:
    if out.dtype.is_integer:
        return int(start) + sk.arange(out.shape[0]) * int(step)
    return sk.astype(
        start + sk.arange(out.shape[0], dtype=sk.float64 if start or step != 1 else wide(out.dtype)) * step, out.dtype
    )


@decomposition("linspace")
def _linspace(start: Any, end: Any, steps: int, **options: Any) -> Any:
    """For integers, PyTorch's kernels truncate the ends first, and its decomposition does not."""
    dtype = options.get("dtype")
    if dtype and not (dtype.is_floating_point or dtype.is_complex):
        start, end = (x.long() if isinstance(x, torch.Tensor) else int(x) for x in (start, end))
    return decomposition_table[torch.ops.aten.linspace.default](start, end, steps, **options)


@rule("cat")
def _concatenate(tensors: list[Array], dim: int, out: Any) -> Any:
    parts = [typed(part, out.dtype) for part in tensors if part.size]
    return sk.concat(parts, axis=dim) if parts else 0


@rule("constant_pad_nd")
def _pad(x: Array, pad: list[int], value: Any) -> Any:
    """A negative width crops."""
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    padded = sk.pad(x, added, constant_values=x.dtype.python_type(value)) if x.ndim else x
    return padded[
        *(slice(max(-before, 0), n + min(after, 0)) for n, (before, after) in zip(padded.shape, widths, strict=True)),
        ...,
    ]


@rule("_assert_async")
def _assert(x: Array, assert_msg: str = "an assertion on a tensor failed") -> None:
    require(x != 0, assert_msg)
