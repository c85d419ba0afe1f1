"""The importers, by family. Importing this package registers them; see `registry`."""

from spvkit.onnx.ops import (  # noqa: F401
    casts,
    control,
    convolution,
    draws,
    elementwise,
    indexing,
    microsoft,
    normalization,
    packed,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signal,
)
