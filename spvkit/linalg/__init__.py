"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and NumPy's `norm` and `lstsq`."""

from spvkit.api.numpy.linear_algebra import matmul, tensordot, vecdot
from spvkit.api.numpy.manipulation import matrix_transpose
from spvkit.ir.report_ops import LinAlgError
from spvkit.linalg.decompositions import eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from spvkit.linalg.least_squares import lstsq, matrix_rank, pinv
from spvkit.linalg.norms import matrix_norm, norm, vector_norm
from spvkit.linalg.products import cross, diagonal, outer, trace
from spvkit.linalg.solving import cholesky, det, inv, matrix_power, slogdet, solve

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
