"""Arrays of narrow values with a scale for each block."""

from spvkit.quantization.scaled import dequantize, matmul, pack, quantize, unpack

__all__ = ["dequantize", "matmul", "pack", "quantize", "unpack"]
