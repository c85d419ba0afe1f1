"""`sk.sparse.SparseTensor`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.trees import Node
from spvkit.api.numpy.definition import as_operands
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.ir.types import Shape
from spvkit.runtime.device import Device
from spvkit.sparse import conversion, products, scipy_formats
from spvkit.sparse.levels import Description
from spvkit.sparse.steps import detached
from spvkit.sparse.stored import Stored
from spvkit.tensor.formats import Format, as_format
from spvkit.tensor.shapes import as_axes


def _is_dense(operand: Any) -> bool:
    scipy_formats.refuse_scipy(operand)
    return isinstance(operand, Array | np.ndarray | np.generic | int | float | complex | list | tuple)


class SparseTensor(Node):
    """Values, and the positions and coordinates of each level. `pack`, `from_scipy` and `from_dense` make one."""

    __slots__ = ("_stored",)
    __array_ufunc__ = None
    """Makes NumPy leave `host @ sparse` to this class."""

    def __init__(self, stored: Stored) -> None:
        if not isinstance(stored, Stored):
            raise ArgumentError("a SparseTensor is made by sk.sparse.pack, from_scipy or from_dense")
        self._stored = stored

    def _to_tree(self) -> tuple[Description, dict[str, Any]]:
        return self._stored._to_tree()

    @classmethod
    def _from_tree(cls, static: Description, parts: dict[str, Any]) -> SparseTensor:
        return cls(Stored._from_tree(static, parts))

    @property
    def shape(self) -> Shape:
        return self._stored.description.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def format(self) -> Format:
        return self._stored.description.format

    @property
    def dtype(self) -> DType:
        return self._stored.values.dtype

    @property
    def device(self) -> Device | None:
        return self._stored.values.device

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self._stored.values, *self._stored.arrays))

    @property
    def nnz(self) -> Any:
        """The stored values, zeros included. Under jit it is an array."""
        return detached(self._stored.unpacked().counts[-1])

    @property
    def T(self) -> SparseTensor:
        return self.transpose()

    def transpose(self, axes: Any = None) -> SparseTensor:
        """The same arrays under another format."""
        order = as_axes(range(self.ndim)[::-1] if axes is None else axes, self.ndim)
        if len(order) != self.ndim:
            raise ShapeError(f"transpose needs all {self.ndim} axes, not {order}")
        shape, format = tuple(self.shape[axis] for axis in order), self.format.permuted(order)
        description = replace(self._stored.description, format=format, shape=shape)
        return SparseTensor(replace(self._stored, description=description))

    def asformat(self, format: Any, *, blocks: Any = None) -> SparseTensor:
        """In that format, sorted and with duplicates summed. It shares this one's arrays if they are so already."""
        if blocks is None and self.format == format:
            format = self.format
        return SparseTensor(conversion.converted(self._stored, as_format(format, self.shape, blocks)))

    def to_dense(self) -> Array:
        """A dense array, in which duplicate entries are summed."""
        return products.to_dense(self._stored)

    def to_scipy(self, *, matrix: bool = False) -> Any:
        """A SciPy sparse array, or with `matrix` a sparse matrix.

        A matrix format that SciPy lacks becomes CSR or CSC if its first level is dense, and otherwise COO; transposed
        BSR becomes BSR. A type that SciPy lacks is widened.
        """
        return scipy_formats.to_scipy(self._stored, matrix)

    def map(self, function: Callable[[Array], Any]) -> SparseTensor:
        """Applies an elementwise function to the stored values, once duplicates are summed. Other places stay zero."""
        if not callable(function):
            raise ArgumentError(f"map takes a function, not {type(function).__name__}")
        tensor = SparseTensor(conversion.canonical(self._stored))
        return tensor._with_values(function(tensor._stored.values))

    def _with_values(self, values: Any) -> SparseTensor:
        if not isinstance(values, Array) or values.shape != self._stored.values.shape:
            found = f"the shape {values.shape}" if isinstance(values, Array) else f"a {type(values).__name__}"
            raise ShapeError(f"map needs a function that gives a device array like its argument, not {found}")
        return SparseTensor(replace(self._stored, values=values))

    def astype(self, dtype: Any) -> SparseTensor:
        """Casts the stored values, once duplicates are summed."""
        return self.map(lambda values: sk.astype(values, dtype))

    def conj(self) -> SparseTensor:
        return self._with_values(sk.conj(self._stored.values))

    def __abs__(self) -> SparseTensor:
        return self.map(sk.abs)

    def __neg__(self) -> SparseTensor:
        return self._with_values(-self._stored.values)

    def sum(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        """A dense array."""
        return products.total(self._stored, axis, dtype, keepdims)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, SparseTensor):
            raise ArgumentError("one side of @ must be dense; the product of two sparse tensors is not supported")
        return products.matmul(self._stored, self._dense(other), True) if _is_dense(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return products.matmul(self._stored, self._dense(other), False) if _is_dense(other) else NotImplemented

    def _dense(self, other: Any) -> Any:
        return as_operands(self._stored.values, other)[1]

    def _scaled(self, function: Callable[[Any, Any], Array], other: Any) -> Any:
        if not _is_dense(other):
            return NotImplemented
        other = self._dense(other)
        factors = products.sampled(self._stored, other) if getattr(other, "ndim", 0) else other
        return self._with_values(function(self._stored.values, factors))

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, SparseTensor):
            return SparseTensor(conversion.multiply(self._stored, other._stored))
        return self._scaled(sk.multiply, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        return self._scaled(sk.divide, other)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, SparseTensor):
            return SparseTensor(conversion.add(self._stored, other._stored))
        if type(other) is int and not other:
            # Python's `sum` starts with it.
            return self
        return self._beside(other) + other if _is_dense(other) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, SparseTensor):
            return SparseTensor(conversion.add(self._stored, other._stored, subtracts=True))
        return self._beside(other) - other if _is_dense(other) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return other - self._beside(other) if _is_dense(other) else NotImplemented

    def _beside(self, other: Any) -> Array:
        """Dense, which costs no more memory than the other operand has."""
        if (shape := getattr(self._dense(other), "shape", ())) != self.shape:
            raise ShapeError(
                f"adding an array of shape {shape} would fill the sparse tensor's {self.shape}; call to_dense first"
            )
        return self.to_dense()

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise ArgumentError("a sparse tensor does not become dense by itself; call to_dense or to_scipy")

    def __eq__(self, other: object) -> NoReturn:
        raise ArgumentError("sparse tensors are not compared; use map on the stored values, or to_dense")

    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> NoReturn:
        raise BadValueError("a sparse tensor has no truth value")

    def __repr__(self) -> str:
        return (
            f"SparseTensor({self.format}, shape={self.shape}, dtype={self.dtype}, capacity={len(self._stored.values)})"
        )
