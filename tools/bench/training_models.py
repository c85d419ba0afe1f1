"""The models that are trained, written once for any library. `nn` has the functions of torch.nn.functional."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

RATE = 1.0
"""So large that the step shows in all the digits of a weight."""


class Model(NamedTuple):
    name: str
    forward: Callable[[Any, Callable[..., Any], Any], Any]
    """Takes `nn`, a function that gives the next weight of a shape, and the input."""
    input: tuple[int, ...]

    def arrays(self) -> tuple[list[Any], Any, Any]:
        """The first weights, an input and a target."""
        import spvkit as sk

        def traced(x: Any) -> Any:
            weights: list[Any] = []
            result = self.forward(sk.nn, lambda *shape: weights.append(sk.zeros(shape)) or weights[-1], x)
            return [*weights, sk.copy(x), result]

        graph, random = sk.jit(traced).lower(sk.ArraySpec(self.input, sk.float32)), np.random.default_rng(0)
        *weights, x, target = (random.standard_normal(value.type.shape, np.float32) for value in graph.body.yields)
        return [weight / prod(weight.shape[1:]) ** 0.5 for weight in weights], x, target

    def loss(self, nn: Any, weights: list[Any], x: Any, target: Any) -> Any:
        remaining: Iterator[Any] = iter(weights)
        error = self.forward(nn, lambda *_: next(remaining), x) - target
        return (error * error).mean()


def mlp(nn: Any, weight: Any, x: Any) -> Any:
    for inputs, outputs in pairwise((784, 1024, 1024)):
        x = nn.relu(nn.linear(x, weight(outputs, inputs), weight(outputs)))
    return nn.linear(x, weight(10, 1024), weight(10))


def resnet18(nn: Any, weight: Any, x: Any) -> Any:
    def layer(x: Any, channels: int, size: int, stride: int) -> Any:
        y = nn.conv2d(x, weight(channels, x.shape[1], size, size), None, stride, size // 2)
        return nn.batch_norm(y, None, None, weight(channels), weight(channels), True)

    x = nn.max_pool2d(nn.relu(layer(x, 64, 7, 2)), 3, 2, 1)
    for channels in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = channels // x.shape[1]
        y = layer(nn.relu(layer(x, channels, 3, stride)), channels, 3, 1)
        x = nn.relu(y + (x if stride == 1 else layer(x, channels, 1, stride)))
    return nn.linear(x.mean((2, 3)), weight(1000, 512), weight(1000))


def transformer_block(nn: Any, weight: Any, x: Any) -> Any:
    batch, length, width = x.shape

    def dense(x: Any, outputs: int) -> Any:
        return nn.linear(x, weight(outputs, x.shape[-1]), weight(outputs))

    def swapped(x: Any) -> Any:
        return x.swapaxes(1, 2) if hasattr(x, "swapaxes") else x.transpose(1, 2)

    normed = nn.layer_norm(x, (width,), weight(width), weight(width))
    q, k, v = (swapped(dense(normed, width).reshape(batch, length, -1, 64)) for _ in range(3))
    x = x + dense(swapped(nn.scaled_dot_product_attention(q, k, v, is_causal=True)).reshape(x.shape), width)
    return x + dense(nn.gelu(dense(nn.layer_norm(x, (width,), weight(width), weight(width)), 4 * width)), width)


MODELS = {
    "mlp": Model("MLP 784-1024-1024-10, batch 256", mlp, (256, 784)),
    "resnet18": Model("ResNet-18, 4 images of 128²", resnet18, (4, 3, 128, 128)),
    "transformer": Model("Transformer block 384 wide, 2 x 256 tokens", transformer_block, (2, 256, 384)),
}
