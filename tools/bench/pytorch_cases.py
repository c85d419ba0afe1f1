"""The work on which spvkit is timed beside PyTorch, each case with its operands and both libraries' functions."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch
from torch import bfloat16, float16, float32, float64
from torch.nn import functional

import spvkit as sk


class Case(NamedTuple):
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    tolerance: float
    """As a share of the largest value."""
    operations: int = 0
    traffic: int = 0


_TOLERANCES = {float16: 1e-2, bfloat16: 4e-2, float64: 1e-12, torch.int8: 0}


def to_host(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    if tensor.dtype == bfloat16:
        return tensor.cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.cpu().numpy()


class Cases:
    """`shrink` divides the long axes, so that the cases can be tried without a card."""

    def __init__(self, device: str, shrink: int = 1) -> None:
        self.device, self.shrink = device, shrink

    def long(self, size: int) -> int:
        return max(size // self.shrink, 1)

    def normal(self, *shape: int, dtype: torch.dtype = float32) -> torch.Tensor:
        return torch.randn(*shape, device=self.device).to(dtype)

    def pair(self, ours: Any, theirs: Any, tensors: list[torch.Tensor], jit: bool = True, **costs: int) -> Case:
        arrays = [sk.asarray(to_host(tensor)) for tensor in tensors]
        tolerance = _TOLERANCES.get(tensors[0].dtype, 2e-4)
        return Case(partial(sk.jit(ours) if jit else ours, *arrays), partial(theirs, *tensors), tolerance, **costs)

    def stream(self, ours: Any, theirs: Any, shape: Any, dtype: Any = float32, reads: int = 1, writes: int = 1) -> Case:
        tensors = [self.normal(*map(self.long, shape), dtype=dtype) for _ in range(reads)]
        return self.pair(ours, theirs, tensors, traffic=(reads + writes) * tensors[0].nbytes)

    def small_add(self, jit: bool) -> Case:
        return self.pair(sk.add, torch.add, [self.normal(1024), self.normal(1024)], jit)

    def small_layers(self) -> Case:
        def chain(library: Any, x: Any, w: Any) -> Any:
            for _ in range(100):
                x = library.tanh(x @ w)
            return x

        # An orthogonal matrix keeps rounding errors from growing with the depth.
        weights = torch.linalg.qr(self.normal(256, 256)).Q.contiguous()
        return self.pair(partial(chain, sk), partial(chain, torch), [self.normal(16, 256), weights])

    def round_trip(self) -> Case:
        return self.pair(lambda x: float(sk.sum(x)), lambda x: float(x.sum()), [self.normal(1024).abs()], jit=False)

    def transfer(self, is_upload: bool) -> Case:
        data = np.random.default_rng(0).random(self.long(2**26), np.float32)
        uploads = partial(sk.asarray, data), lambda: torch.from_numpy(data).to(self.device, copy=True)
        downloads = partial(np.asarray, uploads[0]()), partial(uploads[1]().to, "cpu", copy=True)
        return Case(*(uploads if is_upload else downloads), 0, traffic=data.nbytes)

    def matmul(self, m: int, k: int, n: int, dtype: torch.dtype) -> Case:
        m, k, n = map(self.long, (m, k, n))
        tensors = [self.normal(m, k, dtype=dtype), self.normal(k, n, dtype=dtype)]
        return self.pair(sk.matmul, torch.matmul, tensors, operations=2 * m * k * n)

    def int8_matmul(self) -> Case:
        side = self.long(4096)
        tensors = [torch.randint(-100, 100, (side, side), device=self.device, dtype=torch.int8) for _ in range(2)]
        ours, theirs = (lambda a, b: a.astype(sk.int32) @ b.T.astype(sk.int32)), lambda a, b: torch._int_mm(a, b.T)
        return self.pair(ours, theirs, tensors, operations=2 * side**3)

    def linear(self, rows: int) -> Case:
        k, n = self.long(4096), self.long(14336)
        tensors = [self.normal(rows, k, dtype=float16), self.normal(n, k, dtype=float16)]
        return self.pair(sk.nn.linear, functional.linear, tensors, operations=2 * rows * k * n, traffic=2 * k * n)

    def packed(self, rows: int, form: str) -> Case:
        """PyTorch has the same weights in float16."""
        k, n = max(self.long(4096), 256), self.long(14336)
        x, weights = self.normal(rows, k, dtype=float16), self.normal(n, k, dtype=float16)
        packed = sk.QuantizedArray.quantize(sk.asarray(to_host(weights)), form)
        weights = torch.from_numpy(np.asarray(packed.dequantize())).to(self.device, float16)
        ours, theirs = (lambda x: sk.nn.linear(x, packed)), lambda x: functional.linear(x, weights)
        return self.pair(ours, theirs, [x], operations=2 * rows * k * n, traffic=packed.nbytes)

    def vectors(self, rows: int, dtype: torch.dtype) -> Case:
        """Times a matrix in the other layout than that of `linear`."""
        k, n = self.long(14336), self.long(4096)
        tensors = [self.normal(rows, k, dtype=dtype), self.normal(k, n, dtype=dtype)]
        return self.pair(sk.matmul, torch.matmul, tensors, traffic=tensors[1].nbytes)

    def topk(self, rows: int, length: int, k: int) -> Case:
        x = self.normal(rows, max(self.long(length), k))
        return self.pair(lambda x: sk.topk(x, k).values, lambda x: x.topk(k).values, [x], traffic=x.nbytes)

    def conv(self, dtype: torch.dtype, groups: int = 1) -> Case:
        x, w = self.normal(self.long(32), 128, 56, 56, dtype=dtype), self.normal(128, 128 // groups, 3, 3, dtype=dtype)
        ours, theirs = (partial(conv2d, padding=1, groups=groups) for conv2d in (sk.nn.conv2d, functional.conv2d))
        return self.pair(lambda x, w: ours(x, w), theirs, [x, w], operations=2 * x.numel() * 9 * 128 // groups)

    def attention(self, batch: int, heads: int, queries: int, keys: int, width: int, is_causal: bool = False) -> Case:
        queries, keys = self.long(queries), self.long(keys)
        return self.pair(
            lambda q, k, v: sk.nn.attention(q, k, v, is_causal=is_causal),
            partial(functional.scaled_dot_product_attention, is_causal=is_causal),
            [self.normal(batch, heads, length, width, dtype=float16) for length in (queries, keys, keys)],
            operations=4 * batch * heads * queries * keys * width // (1 + is_causal),
        )

    def fft(self) -> Case:
        return self.pair(sk.fft.fft2, torch.fft.fft2, [self.normal(*[self.long(4096)] * 2, dtype=torch.complex64)])

    def spmv(self) -> Case:
        import scipy.sparse

        side = self.long(2048)
        line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        matrix = scipy.sparse.kronsum(line, line).tocsr().astype(np.float32)
        theirs = torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape, device=self.device)
        functions = sk.sparse.from_scipy(matrix).__matmul__, theirs.__matmul__
        return self.pair(*functions, [self.normal(side * side)], jit=False, traffic=8 * matrix.nnz + 12 * side * side)

    def factorization(self, name: str, *columns: int) -> Case:
        a = self.normal(side := self.long(2048), side)
        tensors = [a @ a.T + side * torch.eye(side, device=self.device), *(self.normal(side, n) for n in columns)]
        return self.pair(getattr(sk.linalg, name), getattr(torch.linalg, name), tensors, jit=False)

    def model(self, name: str, batch: int, dtype: torch.dtype) -> Case:
        import torchvision

        import spvkit.onnx

        network = getattr(torchvision.models, name)().eval()
        # A new transformer's last layer is all zeros, which would hide every error.
        [module for module in network.modules() if isinstance(module, torch.nn.Linear)][-1].reset_parameters()
        network, x = network.to(self.device, dtype), self.normal(self.long(batch), 3, 224, 224, dtype=dtype)
        with tempfile.TemporaryDirectory() as folder, torch.enable_grad():
            # With gradients on, attention is exported as its ops and not as PyTorch's fused one.
            path = Path(folder, "model.onnx")
            torch.onnx.export(network, (x,), path, dynamo=False, output_names=["y"], opset_version=17)
            ours = spvkit.onnx.load(path.read_bytes())
        return self.pair(lambda x: ours(x)["y"], network, [x], jit=False)


def _stencil(x: Any) -> Any:
    return x[1:-1, 2:] + x[1:-1, :-2] + x[2:, 1:-1] + x[:-2, 1:-1] - 4 * x[1:-1, 1:-1]


SQUARE = 8192, 8192
CASES: dict[str, Callable[[Cases], Case]] = {
    "launch eager add": lambda c: c.small_add(jit=False),
    "launch jit add": lambda c: c.small_add(jit=True),
    "launch 100 small layers": Cases.small_layers,
    "launch and read": Cases.round_trip,
    "transfer up": lambda c: c.transfer(is_upload=True),
    "transfer down": lambda c: c.transfer(is_upload=False),
    "stream add f32": lambda c: c.stream(sk.add, torch.add, SQUARE, reads=2),
    "stream add f16": lambda c: c.stream(sk.add, torch.add, SQUARE, float16, reads=2),
    "stream gelu f32": lambda c: c.stream(sk.nn.gelu, functional.gelu, SQUARE),
    "stream gelu f16": lambda c: c.stream(sk.nn.gelu, functional.gelu, SQUARE, float16),
    "stream sin f32": lambda c: c.stream(sk.sin, torch.sin, SQUARE),
    "stream exp f64": lambda c: c.stream(sk.exp, torch.exp, SQUARE, float64),
    "stream transpose": lambda c: c.stream(lambda x: x.T.copy(), lambda x: x.T.contiguous(), SQUARE),
    "reduce sum": lambda c: c.stream(lambda x: sk.sum(abs(x)), lambda x: x.norm(1), SQUARE, writes=0),
    "reduce columns": lambda c: c.stream(lambda x: sk.sum(x, axis=0), lambda x: x.sum(0), SQUARE, writes=0),
    "reduce argmax": lambda c: c.stream(lambda x: sk.argmax(x, axis=1), lambda x: x.argmax(1), SQUARE, writes=0),
    "reduce softmax f32": lambda c: c.stream(sk.nn.softmax, lambda x: x.softmax(-1), SQUARE),
    "reduce layer norm f16": lambda c: c.stream(
        sk.nn.layer_norm, lambda x: functional.layer_norm(x, x.shape[-1:]), (65536, 1024), float16
    ),
    "scan cumsum": lambda c: c.stream(sk.cumsum, lambda x: x.cumsum(0), (2**26,)),
    "scan sort": lambda c: c.stream(sk.sort, lambda x: x.sort().values, (2**24,)),
    "scan cumsum rows": lambda c: c.stream(lambda x: sk.cumsum(x, axis=1), lambda x: x.cumsum(1), SQUARE),
    "scan sort rows": lambda c: c.stream(sk.sort, lambda x: x.sort().values, (16384, 1024)),
    "scan top 40 of a vocabulary": lambda c: c.topk(8, 128256, 40),
    "scan top 1000": lambda c: c.topk(1, 2**24, 1000),
    "matmul f32 4096": lambda c: c.matmul(4096, 4096, 4096, float32),
    "matmul f16 8192": lambda c: c.matmul(8192, 8192, 8192, float16),
    "matmul f16 4096": lambda c: c.matmul(4096, 4096, 4096, float16),
    "matmul f16 1024": lambda c: c.matmul(1024, 1024, 1024, float16),
    "matmul f16 odd": lambda c: c.matmul(4001, 3000, 5003, float16),
    "matmul bf16 4096": lambda c: c.matmul(4096, 4096, 4096, bfloat16),
    "matmul f64 2048": lambda c: c.matmul(2048, 2048, 2048, float64),
    "matmul int8 4096": Cases.int8_matmul,
    "linear f16 1 row": lambda c: c.linear(1),
    "linear f16 4 rows": lambda c: c.linear(4),
    "linear f32 vector times matrix": lambda c: c.vectors(1, float32),
    "linear f16 4 vectors times matrix": lambda c: c.vectors(4, float16),
    "linear f16 512 rows": lambda c: c.linear(512),
    "linear q4_0 1 row": lambda c: c.packed(1, "q4_0"),
    "linear q8_0 1 row": lambda c: c.packed(1, "q8_0"),
    "linear q4_0 512 rows": lambda c: c.packed(512, "q4_0"),
    "conv f16": lambda c: c.conv(float16),
    "conv f32": lambda c: c.conv(float32),
    "conv depthwise f16": lambda c: c.conv(float16, 128),
    "attention d64": lambda c: c.attention(4, 16, 2048, 2048, 64),
    "attention d128 causal": lambda c: c.attention(2, 16, 4096, 4096, 128, is_causal=True),
    "attention decode": lambda c: c.attention(1, 32, 1, 4096, 128),
    "science fft2": Cases.fft,
    "science fft rows": lambda c: c.stream(sk.fft.fft, torch.fft.fft, (32768, 1024), torch.complex64),
    "science stencil": lambda c: c.stream(_stencil, _stencil, SQUARE),
    "science spmv": Cases.spmv,
    "science cholesky": lambda c: c.factorization("cholesky"),
    "science solve": lambda c: c.factorization("solve", 4),
    "model resnet50 f16 batch 32": lambda c: c.model("resnet50", 32, float16),
    "model resnet18 f32 batch 1": lambda c: c.model("resnet18", 1, float32),
    "model vit_b_32 f16 batch 32": lambda c: c.model("vit_b_32", 32, float16),
}
