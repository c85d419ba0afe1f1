"""The entries of the table, by kind of op."""

from spvkit.torch.ops import (
    attention,
    creation,
    elementwise,
    indexing,
    layers,
    linalg,
    losses,
    nn,
    optimizers,
    random,
    reductions,
)

__all__ = [
    "attention",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "linalg",
    "losses",
    "nn",
    "optimizers",
    "random",
    "reductions",
]
