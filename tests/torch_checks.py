"""Runs an operator of PyTorch's own database on the device "spvkit", beside the CPU."""

import random
import warnings
from functools import cache

import torch
from torch.utils._pytree import tree_leaves, tree_map

import spvkit as sk
from spvkit.torch.graphs import backend

UNDEFINED = ["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"]
"""Their elements are whatever the memory held."""
INDEX_OF_A_TIE = ["topk", "kthvalue", "median", "nanmedian", "mode", "sort"]


@cache
def operators(dtype=torch.float32):
    """Those that the CPU has for this type, by name."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if dtype in op.supported_dtypes("cpu")}


def moved(value, device):
    """A copy with the same strides, and the same storage around it."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout is not torch.strided or value.is_conj() or value.is_neg():
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
    view = whole.as_strided(value.shape, value.stride(), value.storage_offset())
    return view.detach().requires_grad_(value.requires_grad)


class _Draws(torch.utils._python_dispatch.TorchDispatchMode):
    """Tells whether a call on the CPU used random numbers."""

    found = False

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        result = op(*arguments, **(keywords or {}))
        self.found |= before is not None and not torch.equal(before, torch.get_rng_state())
        return result


def _canonical(name, results, sample):
    """What is left of a result when the choices that PyTorch leaves open are taken out."""
    if name in ("svd", "linalg.svd"):
        u, s, v = results
        v = v.mH if name == "svd" else v
        return s, u[..., : s.shape[-1]] * s[..., None, :] @ v[..., : s.shape[-1], :], u.mH @ u, v @ v.mH
    if name in ("linalg.eigh", "linalg.eig"):
        values, vectors = results
        rebuilt = vectors * values[..., None, :] @ torch.linalg.inv(vectors)
        return (values if name == "linalg.eigh" else values.abs().sort().values), rebuilt
    if name == "linalg.eigvals":
        return results.real.sort().values, results.imag.sort().values
    if name in ("qr", "linalg.qr"):
        return results[1].abs(), results[0] @ results[1] if results[0].numel() else results[0]
    if name not in INDEX_OF_A_TIE or isinstance(results, torch.Tensor):
        return results
    values, indices = results
    dim = sample.kwargs.get("dim", next(iter(sample.args[name in ("topk", "kthvalue") :]), -1))
    x = sample.input.detach()
    found = x.gather(dim, indices if indices.ndim == x.ndim else indices.unsqueeze(dim)).view(values.shape)
    return values, found


def _results(op, sample, device, gradients, compiled=False):
    x, arguments, keywords = tree_map(lambda v: moved(v, device), (sample.input, sample.args, dict(sample.kwargs)))
    if op.name == "tensor_split":
        arguments = sample.args  # PyTorch wants these positions on the CPU.
    if op.is_factory_function:
        keywords["device"] = device
    function = op.get_op()
    if compiled:
        torch._dynamo.reset()
        function = torch.compile(lambda *given, **named: op.get_op()(*given, **named), backend=backend)
    results = function(x, *arguments, **keywords)
    if gradients:
        outputs = [y for y in tree_leaves(sample.output_process_fn_grad(results)) if getattr(y, "requires_grad", False)]
        inputs = [y for y in tree_leaves((x, arguments, keywords)) if getattr(y, "requires_grad", False)]
        weights = [torch.arange(y.numel()).view(y.shape).cos().to(y.device, y.dtype) for y in outputs]
        results = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True) if outputs else ()
    results = tree_map(lambda y: y.detach().cpu() if isinstance(y, torch.Tensor) else y, results)
    sk.synchronize()
    return results if gradients else _canonical(op.name, results, sample)


def check(name, samples=None, seed=0, dtype=torch.float32, gradients=False, compiled=False):
    """A verdict, its reason, how many samples were tried, and how many of those the CPU refused.

    The verdict is "agrees", "raises", "wrong", or "shapes" where the values cannot be compared.
    """
    op, verdict, tried, refused = operators(dtype)[name], ("agrees", ""), 0, 0
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        every = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
        for sample in random.Random(seed).sample(every, min(samples or len(every), len(every))):
            tried += 1
            try:
                with _Draws() as draws:
                    _results(op, sample, "cpu", gradients)
                expected = _results(op, sample, "cpu", gradients)
            except Exception:
                refused += 1
                continue
            try:
                found = _results(op, sample, "spvkit", gradients, compiled)
            except Exception as problem:
                verdict = "raises", f"{type(problem).__name__}: {str(problem).strip()[:200]}"
                continue
            if draws.found or op.name in UNDEFINED:
                found, expected = tree_map(lambda y: y.to("meta"), (found, expected))
                verdict = verdict if verdict[0] == "raises" else ("shapes", "")
            tolerance = 1e-4 if dtype.itemsize >= 4 or not dtype.is_floating_point else 3e-2
            sizes = [y.abs().nan_to_num(0, 0, 0).max() for y in tree_leaves(expected) if _has_floats(y)]
            atol = tolerance * min(max([0.1, *map(float, sizes)]), 10)
            try:
                is_exact = not (sizes or any(isinstance(y, float | complex) for y in tree_leaves(expected)))
                limits = {"rtol": 0, "atol": 0} if is_exact else {"rtol": tolerance, "atol": atol}
                torch.testing.assert_close(found, expected, equal_nan=True, **limits)
            except (AssertionError, TypeError) as problem:
                return "wrong", " ".join(f"{problem} {sample.summary()}".split())[:500], tried, refused
    return *verdict, tried, refused


def _has_floats(value):
    is_filled = (
        isinstance(value, torch.Tensor) and value.layout is torch.strided and value.numel() and not value.is_meta
    )
    return is_filled and (value.is_floating_point() or value.is_complex())
