"""Sparse tensors on the device, in any format that is a list of levels."""

from spvkit.sparse.functions import from_dense, from_scipy, mttkrp, pack, sddmm, unpack
from spvkit.sparse.tensor import SparseTensor
from spvkit.tensor.formats import Format

__all__ = ["Format", "SparseTensor", "from_dense", "from_scipy", "mttkrp", "pack", "sddmm", "unpack"]
