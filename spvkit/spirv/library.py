"""The C interface of libSPIRV-Tools, through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any, NamedTuple

from spvkit.base.errors import FileError
from spvkit.spirv.installation import GET_TOOLS, tools_library

_PRESERVE_NUMERIC_IDS = 1 << 1


class _Buffer(Structure):
    """spv_binary_t, which counts words, and spv_text_t, which counts bytes."""

    _fields_ = (("start", c_void_p), ("count", c_size_t))


class _Diagnostic(Structure):
    _fields_ = (("line", c_size_t), ("column", c_size_t), ("index", c_size_t), ("message", c_char_p))


class Diagnostic(NamedTuple):
    message: str
    line: int
    """From 0, like `column`; only for text."""
    column: int
    instruction: int
    """For a binary, the number of the instruction from 1; 0 when no instruction is to blame."""


_OUT_BUFFER, _OUT_DIAGNOSTIC = POINTER(POINTER(_Buffer)), POINTER(POINTER(_Diagnostic))
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "spvSoftwareVersionString": (c_char_p,),
    "spvParseTargetEnv": (c_bool, c_char_p, POINTER(c_int)),
    "spvContextCreate": (c_void_p, c_int),
    "spvValidatorOptionsCreate": (c_void_p,),
    "spvValidatorOptionsDestroy": (None, c_void_p),
    "spvValidateWithOptions": (c_int, c_void_p, c_void_p, POINTER(_Buffer), _OUT_DIAGNOSTIC),
    "spvTextToBinaryWithOptions": (c_int, c_void_p, c_char_p, c_size_t, c_uint32, _OUT_BUFFER, _OUT_DIAGNOSTIC),
    "spvBinaryDestroy": (None, POINTER(_Buffer)),
    "spvDiagnosticDestroy": (None, POINTER(_Diagnostic)),
}


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(tools_library())
    except OSError as error:
        raise FileError(f"this needs SPIRV-Tools, whose library cannot be loaded ({error}); {GET_TOOLS}") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


@cache
def _context(environment: str) -> int:
    """Kept for the life of the process: calls only read a context, so threads can share it."""
    code = c_int()
    if not _library().spvParseTargetEnv(environment.encode(), byref(code)):
        raise FileError(f"SPIRV-Tools {version()} is too old for the environment {environment}")
    return int(_library().spvContextCreate(code))


def _take(pointer: ctypes._Pointer[_Diagnostic]) -> Diagnostic:
    if not pointer:
        return Diagnostic("SPIRV-Tools gave no reason", 0, 0, 0)
    found = pointer.contents
    diagnostic = Diagnostic(found.message.decode(errors="replace").strip(), found.line, found.column, found.index)
    _library().spvDiagnosticDestroy(pointer)
    return diagnostic


def version() -> str:
    return str(_library().spvSoftwareVersionString().decode())


def validate(words: bytes, environment: str, switches: Iterable[str]) -> Diagnostic | None:
    """`switches` are the ends of the names of spvValidatorOptionsSet... functions."""
    library, context = _library(), _context(environment)
    binary = _Buffer(ctypes.cast(c_char_p(words), c_void_p), len(words) // 4)
    diagnostic = POINTER(_Diagnostic)()
    options = library.spvValidatorOptionsCreate()
    for switch in switches:
        getattr(library, f"spvValidatorOptionsSet{switch}")(c_void_p(options), c_bool(True))
    failed = library.spvValidateWithOptions(context, options, byref(binary), byref(diagnostic))
    library.spvValidatorOptionsDestroy(options)
    # A warning leaves a diagnostic behind too, which must be freed.
    found = _take(diagnostic)
    return found if failed else None


def assemble(text: bytes, environment: str) -> bytes | Diagnostic:
    library, context = _library(), _context(environment)
    binary, diagnostic = POINTER(_Buffer)(), POINTER(_Diagnostic)()
    outputs = byref(binary), byref(diagnostic)
    if library.spvTextToBinaryWithOptions(context, text, len(text), _PRESERVE_NUMERIC_IDS, *outputs):
        return _take(diagnostic)
    data = ctypes.string_at(binary.contents.start, 4 * binary.contents.count)
    library.spvBinaryDestroy(binary)
    return data
