"""Arguments on a command line: `[NAME=]VALUE`, where a value is a .npy file, an array's type or a Python literal."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np

from spvkit.api.array.arguments import ArraySpec
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import ArgumentError, BadValueError, Error, FileError
from spvkit.spirv.files import cannot
from spvkit.spirv.text import printable
from spvkit.tensor.shapes import as_shape

_NAME = r"[\w.\[\]]+"
_TRUTHS = {"true": True, "false": False}
_FORMS = "a .npy file, an array's type such as float32[8,4], or a Python literal such as 0.5 or \"'text'\""

MakeArray = Callable[[tuple[int, ...], str], Any]


def zeros(shape: tuple[int, ...], dtype: str) -> Any:
    return np.zeros(as_shape(shape), BY_NAME[dtype].dtype if dtype in BY_NAME else dtype)


def file_type(dtype: DType) -> DType:
    """A .npy file can name only NumPy's own types, so another is kept in one that holds its every value."""
    host = BY_NAME[dtype.host]
    return host if host.in_numpy else host.accumulator


def is_in_file_type(value: Any, dtype: DType) -> bool:
    return isinstance(value, np.ndarray) and not dtype.in_numpy and value.dtype.name == file_type(dtype).name


def from_file_type(value: Any, dtype: DType | None) -> Any:
    return value.astype(dtype.dtype) if dtype and is_in_file_type(value, dtype) else value


def split_values(
    texts: Sequence[str], make_array: MakeArray, names: Collection[str] = ()
) -> tuple[list[Any], dict[str, Any]]:
    """Those without a name, in order, and those with one. The `names` may have any characters."""
    positional, named = [], {}
    pattern = re.compile("({})=(.*)".format("|".join([*map(re.escape, names), _NAME])), re.DOTALL)
    for text in texts:
        if not (found := pattern.fullmatch(text)):
            positional.append(parse_value(text, make_array))
        elif found[1] in named:
            raise ArgumentError(f"{printable(found[1])} is given twice")
        else:
            named[found[1]] = parse_value(found[2], make_array)
    return positional, named


def parse_value(text: str, make_array: MakeArray = zeros) -> Any:
    if text.lower().endswith(".npy"):
        return read_array(text)
    try:
        return _evaluate(ast.parse(re.sub(r"(?<=\w)\[]", "[()]", text.strip()), mode="eval").body, make_array)
    except Error:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise BadValueError(f"cannot read the value {text!r}: write {_FORMS}") from None


def _evaluate(node: ast.expr, make_array: MakeArray) -> Any:
    match node:
        case ast.Subscript(ast.Name(dtype), lengths):
            items = lengths.elts if isinstance(lengths, ast.Tuple) else [lengths]
            is_spec = make_array is ArraySpec
            shape: Any = tuple(x.id if is_spec and isinstance(x, ast.Name) else ast.literal_eval(x) for x in items)
            return make_array(shape, dtype)
        case ast.Name(name) if name in BY_NAME or name in _TRUTHS:
            return BY_NAME.get(name) or _TRUTHS[name]
        case ast.Name("inf" | "nan") | ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return float(ast.unparse(node))
        case ast.Tuple(items) | ast.List(items):
            return (tuple if isinstance(node, ast.Tuple) else list)(_evaluate(item, make_array) for item in items)
        case ast.Dict(keys, items):
            pairs = zip(keys, items, strict=True)
            return {ast.literal_eval(key or ""): _evaluate(item, make_array) for key, item in pairs}
    return ast.literal_eval(node)


def read_array(path: str) -> np.ndarray[Any, Any]:
    """Mapping the file first means that no memory is taken on its header's word, and that nothing is unpickled."""
    try:
        return np.array(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise cannot("read", path, error) from None
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError, RecursionError) as problem:
        cause = "it is shorter than its header says" if "mmap length" in str(problem) else problem
        raise FileError(f"{printable(path)} is not a .npy file of numbers: {cause}") from None
