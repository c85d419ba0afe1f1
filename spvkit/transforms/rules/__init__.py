"""The derivatives, transposes and batching rules of the ops. Each module registers its own when it is imported."""

from spvkit.transforms.rules import elementwise, fft, indexing, linalg, movement, nn, quantization, reductions  # noqa: F401
