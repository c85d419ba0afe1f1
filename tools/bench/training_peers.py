"""A step of gradient descent in each library. Each one's result is what the step adds to the first weight."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from harness import Contender
from training_models import MODELS, RATE, Model
from workloads import Workload


def prepare(workload: Workload) -> Contender:
    """The workload's name is the library's."""
    model = MODELS[workload.kind]
    return PEERS[workload.name](model, workload, *model.arrays())


def with_spvkit(model: Model, _: Workload, weights: list[Any], x: Any, target: Any) -> Contender:
    import spvkit as sk

    @sk.jit
    def step(weights: list[Any], x: Any, target: Any) -> Any:
        gradients = sk.grad(model.loss, 1)(sk.nn, weights, x, target)
        return [weight - RATE * gradient for weight, gradient in zip(weights, gradients, strict=True)]

    operands = sk.tree.map(sk.asarray, (weights, x, target))
    return Contender(lambda: (step(*operands), sk.synchronize()), lambda: np.asarray(step(*operands)[0]) - weights[0])


def with_pytorch(model: Model, workload: Workload, weights: list[Any], x: Any, target: Any) -> Contender:
    """Eager, on CUDA if there is a card."""
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    own = [torch.tensor(weight, device=device, requires_grad=True) for weight in weights]
    operands = torch.tensor(x, device=device), torch.tensor(target, device=device)

    def step() -> Any:
        gradients = torch.autograd.grad(model.loss(torch.nn.functional, own, *operands), own)
        with torch.no_grad():
            moved = torch._foreach_add(own, gradients, alpha=-RATE)
        torch.get_device_module(device).synchronize()
        return moved

    return Contender(step, lambda: step()[0].cpu().numpy() - weights[0])


def _normalized(x: Any, axes: tuple[int, ...]) -> Any:
    kept = [1 if at in axes else length for at, length in enumerate(x.shape)]
    centred = x - x.mean(axes).reshape(kept)
    return centred * ((centred * centred).mean(axes).reshape(kept) + 1e-5) ** -0.5


_COMMON = {
    "linear": lambda x, w, b: x @ w.T + b,
    "layer_norm": lambda x, _, w, b: _normalized(x, (2,)) * w + b,
    "batch_norm": lambda x, _, __, w, b, ___: _normalized(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None],
}


def with_iree(model: Model, workload: Workload, weights: list[Any], x: Any, target: Any) -> Contender:
    """On the StableHLO that JAX exports."""
    import iree.runtime as rt
    import jax
    from peer_iree import download

    def max_pool2d(x: Any, size: int, stride: int, padding: int) -> Any:
        # As shifted slices, since IREE cannot compile the select_and_scatter in the gradient of a reduce_window.
        x = jax.numpy.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=-np.inf)
        rows, columns = (length - size + 1 for length in x.shape[2:])
        shifted = [x[..., i : i + rows : stride, j : j + columns : stride] for i in range(size) for j in range(size)]
        return jax.numpy.stack(shifted).max(0)

    def attention(*heads: Any, is_causal: bool) -> Any:
        return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in heads), is_causal=is_causal).swapaxes(1, 2)

    nn = SimpleNamespace(
        relu=jax.nn.relu,
        gelu=lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,
        conv2d=lambda x, w, _, stride, padding: jax.lax.conv_general_dilated(x, w, (stride,) * 2, [(padding,) * 2] * 2),
        max_pool2d=max_pool2d,
        scaled_dot_product_attention=attention,
        **_COMMON,
    )

    def step(weights: list[Any], x: Any, target: Any) -> Any:
        return jax.tree.map(lambda w, g: w - RATE * g, weights, jax.grad(model.loss, 1)(nn, weights, x, target))

    if not (binary := workload.path(".training.vmfb")).exists():
        (text := binary.with_suffix(".mlir")).write_text(
            jax.jit(step, keep_unused=True).lower(weights, x, target).as_text()
        )
        command = Path(sys.executable).with_name("iree-compile"), text, "--iree-hal-target-device=vulkan", "-o", binary
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            binary.unlink(missing_ok=True)
            raise RuntimeError(f"iree-compile failed: {done.stderr.partition('error: ')[2]}")
    config = rt.Config("vulkan")
    function = rt.load_vm_module(rt.VmModule.mmap(config.vm_instance, str(binary)), config)["main"]
    operands = [rt.asdevicearray(config.device, array) for array in (*weights, x, target)]
    return Contender(lambda: function(*operands), lambda: download(config.device, function(*operands)[0]) - weights[0])


def with_tinygrad(model: Model, _: Workload, weights: list[Any], x: Any, target: Any) -> Contender:
    """On WebGPU over Vulkan, with its JIT."""
    import pydawn

    library = Path(pydawn.__file__).with_name("lib") / f"libwebgpu_dawn_{platform.machine()}.so"
    os.environ.update(DEV="WEBGPU", WEBGPU_PATH=str(library), WEBGPU_BACKEND="WGPUBackendType_Vulkan")
    from tinygrad import Device, Tensor, TinyJit

    nn = SimpleNamespace(
        relu=Tensor.relu,
        gelu=lambda x: x * (1 + (x * 0.5**0.5).erf()) / 2,
        conv2d=lambda x, w, _, stride, padding: x.conv2d(w, stride=stride, padding=padding),
        max_pool2d=lambda x, size, stride, padding: x.max_pool2d(size, stride, padding=padding),
        scaled_dot_product_attention=Tensor.scaled_dot_product_attention,
        **_COMMON,
    )
    own, operands = [Tensor(weight).realize() for weight in weights], (Tensor(x).realize(), Tensor(target).realize())

    @TinyJit
    def step() -> Any:
        moved = [w - RATE * g for w, g in zip(own, model.loss(nn, own, *operands).gradient(*own), strict=True)]
        Tensor.realize(*moved)
        return moved

    # Its JIT records the second call.
    step(), step()
    return Contender(lambda: (step(), Device.default.synchronize()), lambda: step()[0].numpy() - weights[0])


PEERS = {"spvkit": with_spvkit, "IREE": with_iree, "tinygrad": with_tinygrad, "PyTorch": with_pytorch}
