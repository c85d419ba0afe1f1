"""Names the file that someone gave in place of SPIR-V."""

from __future__ import annotations

import re

_HEAD = 16384
_ASSEMBLY = r"^; SPIR-V|\bOp(Capability|MemoryModel) "
_COMPILE_HLSL = "compile the HLSL with `dxc -spirv`"
_SIGNATURES = {
    b"BC\xc0\xde": "LLVM bitcode; translate it with `llvm-spirv`",
    b"\xde\xc0\x17\x0b": "LLVM bitcode; translate it with `llvm-spirv`",
    b"MTLB": "a Metal library",
    b"\x7fELF": "an ELF file",
    b"\x1f\x8b": "a gzip file; unpack it first",
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x93NUMPY": "a NumPy array",
    b"LOMS": "SPIR-V compressed with SMOL-V; decode it first",
    b"\xff\xfe": "UTF-16 text; Windows PowerShell's `>` does this to a binary, so write it with the compiler's -o",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
# The first match wins, so a language goes before those whose words it may quote or share.
_LANGUAGES = (
    (r"0x0?7230203|0x03, ?0x02, ?0x23, ?0x07", "SPIR-V written out as hexadecimal text; save the words as a binary"),
    (r"#include <metal_stdlib>", "Metal source"),
    (r"^[ \t]*#[ \t]*version \d|\bgl_[A-Z]|\blayout ?\(", "GLSL source; compile it with `glslangValidator -V`"),
    (r"@(compute|vertex|fragment|group)\b", "WGSL source; compile it with `naga` or `tint`"),
    (r"\[numthreads|\[shader\(|: ?SV_\w|\bcbuffer |StructuredBuffer<", f"HLSL or Slang source; {_COMPILE_HLSL}"),
    (r"\b(__)?kernel void ", "OpenCL C source; compile it with `clspv` or `clang --target=spirv64`"),
    (r"^(import|from) \w", "Python source; `spvkit compile FILE:NAME` makes a module of a kernel"),
)


def identify(data: bytes) -> str:
    """Completes "not a SPIR-V module: ..."."""
    if not data:
        return "it is empty"
    if data.startswith(b"DXBC"):
        return f"it is a {'DXIL' if b'DXIL' in data else 'DXBC'} shader for Direct3D; {_COMPILE_HLSL}"
    for signature, description in _SIGNATURES.items():
        if data.startswith(signature):
            return f"it is {description}"
    head = data[:_HEAD].decode("utf-8-sig", "replace")
    if "\0" not in head:
        if re.search(_ASSEMBLY, head):
            return "it is SPIR-V assembly text; assemble it with `spvkit asm`"
        if language := other_language(head):
            return f"it is {language}"
    return f"it starts with the bytes {data[:4].hex(' ')}, not the magic number 03 02 23 07"


def other_language(text: str) -> str | None:
    """What a text that is not SPIR-V assembly seems to be."""
    head = text[:_HEAD]
    if re.search(_ASSEMBLY, head):
        return None
    return next((name for pattern, name in _LANGUAGES if re.search(pattern, head, re.MULTILINE)), None)
