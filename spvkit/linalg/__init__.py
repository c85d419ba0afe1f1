"""Linear algebra on stacks of matrices: the Array API's `linalg` extension, and NumPy's `norm` and `lstsq`."""

import inspect
import typing

from spvkit.api.numpy import protocols
from spvkit.api.numpy.linear_algebra import matmul as matmul
from spvkit.api.numpy.linear_algebra import tensordot as tensordot
from spvkit.api.numpy.linear_algebra import vecdot as vecdot
from spvkit.api.numpy.manipulation import matrix_transpose as matrix_transpose
from spvkit.base import errors
from spvkit.ir.report_ops import LinAlgError as LinAlgError
from spvkit.linalg.decompositions import eig as eig
from spvkit.linalg.decompositions import eigh as eigh
from spvkit.linalg.decompositions import eigvals as eigvals
from spvkit.linalg.decompositions import eigvalsh as eigvalsh
from spvkit.linalg.decompositions import qr as qr
from spvkit.linalg.decompositions import svd as svd
from spvkit.linalg.decompositions import svdvals as svdvals
from spvkit.linalg.derived import cond as cond
from spvkit.linalg.derived import multi_dot as multi_dot
from spvkit.linalg.derived import tensorinv as tensorinv
from spvkit.linalg.derived import tensorsolve as tensorsolve
from spvkit.linalg.least_squares import lstsq as lstsq
from spvkit.linalg.least_squares import matrix_rank as matrix_rank
from spvkit.linalg.least_squares import pinv as pinv
from spvkit.linalg.norms import matrix_norm as matrix_norm
from spvkit.linalg.norms import norm as norm
from spvkit.linalg.norms import vector_norm as vector_norm
from spvkit.linalg.products import cross as cross
from spvkit.linalg.products import diagonal as diagonal
from spvkit.linalg.products import outer as outer
from spvkit.linalg.products import trace as trace
from spvkit.linalg.solving import cholesky as cholesky
from spvkit.linalg.solving import det as det
from spvkit.linalg.solving import inv as inv
from spvkit.linalg.solving import matrix_power as matrix_power
from spvkit.linalg.solving import slogdet as slogdet
from spvkit.linalg.solving import solve as solve
from spvkit.linalg.solving import solve_triangular as solve_triangular

if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and not inspect.ismodule(value))
    globals().update({name: protocols.with_numpy_keywords(globals()[name], __name__) for name in __all__})

    def __getattr__(name: str) -> object:
        raise errors.missing_name(__name__, "numpy.linalg", name)
