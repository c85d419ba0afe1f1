"""Times spvkit on an NVIDIA card beside PyTorch on CUDA, with TF32 off. It needs a CUDA build of PyTorch."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness import Contender, error_of, figure, race, table
from torch.nn import functional

import spvkit as sk

_LAUNCHES = 10
"""Before each wait, so that the wait costs little."""


def cases(side: int) -> dict[str, tuple[Callable[..., Any], Callable[..., Any], list[tuple[int, ...]], str, int]]:
    """spvkit's function, PyTorch's, the operands' shapes and type, and the operations where they are the measure."""
    square, heads, images = (side, side), (8, 16, side // 4, 64), (32, 128, side // 128, side // 128)
    return {
        "add": (sk.add, torch.add, [square] * 2, "float32", 0),
        "GELU": (sk.nn.gelu, functional.gelu, [square], "float32", 0),
        "sum": (sk.sum, torch.sum, [square], "float32", 0),
        "softmax": (sk.nn.softmax, lambda x: torch.softmax(x, -1), [square], "float32", 0),
        "transpose": (lambda x: x.T.copy(), lambda x: x.T.contiguous(), [square], "float32", 0),
        "matmul, float32": (sk.matmul, torch.matmul, [square] * 2, "float32", 2 * side**3),
        "matmul, float16": (sk.matmul, torch.matmul, [square] * 2, "float16", 2 * side**3),
        "conv 3x3, float16": (sk.nn.conv2d, functional.conv2d, [images, (128, 128, 3, 3)], "float16", 0),
        "attention, float16": (sk.nn.attention, functional.scaled_dot_product_attention, [heads] * 3, "float16", 0),
    }


def repeated(function: Callable[..., Any], operands: list[Any], wait: Callable[[], None], host: Any) -> Contender:
    def run() -> None:
        for _ in range(_LAUNCHES):
            function(*operands)
        wait()

    return Contender(run, lambda: np.asarray(host(function(*operands)), np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=8192, help="of the matrices; at least 384")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--torch-device", default="cuda", help="cpu tries this script without a card")
    options = parser.parse_args()
    if options.torch_device == "cuda" and not (
        torch.cuda.is_available() and sk.default_device().target.driver == "nvidia"
    ):
        raise SystemExit("this needs an NVIDIA card as spvkit's device, and a CUDA build of PyTorch")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    wait, rows = getattr(torch, options.torch_device).synchronize, []
    for name, (own, theirs, shapes, dtype, operations) in cases(options.side).items():
        arrays = [np.random.default_rng(0).random(shape, np.float32).astype(dtype) for shape in shapes]
        tensors = [torch.from_numpy(array).to(options.torch_device) for array in arrays]
        ours = repeated(sk.jit(own), list(map(sk.asarray, arrays)), sk.synchronize, np.asarray)
        peer = repeated(theirs, tensors, wait, lambda tensor: tensor.cpu().numpy())
        if not (error := error_of(ours, peer.fetch())) < (1e-4 if dtype == "float32" else 1e-2):
            raise SystemExit(f"{name}: the results differ by {error:.1e} of the largest value")
        mine, other = (each / _LAUNCHES for each in race({"spvkit": ours, "PyTorch": peer}, options.rounds).values())
        rate = figure(operations / mine / 1e12) if operations else ""
        rows.append([name, figure(mine * 1e3), figure(other * 1e3), f"{other / mine:.0%}", rate])
    print(f"{sk.default_device().name}, beside PyTorch {torch.__version__} on {options.torch_device}\n")
    print(table(["Milliseconds", "spvkit", "PyTorch", "Of PyTorch's speed", "TFLOP/s"], rows))


if __name__ == "__main__":
    main()
