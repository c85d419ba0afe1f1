"""The part of `numpy.lib` that scripts use."""

from spvkit.lib import stride_tricks

__all__ = ["stride_tricks"]
