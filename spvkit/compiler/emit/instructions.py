"""The SPIR-V instruction for each legal scalar op. A name without Op is from GLSL.std.450."""

from __future__ import annotations

from spvkit.base.dtypes import DType

_SAME_NAME_IN_GLSL = (
    "round sqrt exp exp2 log log2 pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
)


def _group(*names: str) -> tuple[str, ...]:
    return tuple(f"OpGroupNonUniform{name}" for name in names)


# op: for float, int, uint, bool. An empty name is the identity; None is not legal.
_TABLE: dict[str, tuple[str | None, ...]] = {
    "add": ("OpFAdd", "OpIAdd", "OpIAdd"),
    "subtract": ("OpFSub", "OpISub", "OpISub"),
    "multiply": ("OpFMul", "OpIMul", "OpIMul"),
    "divide": ("OpFDiv",),
    "negative": ("OpFNegate", "OpSNegate", "OpSNegate"),
    "abs": ("FAbs", "SAbs", ""),
    "minimum": (None, "SMin", "UMin"),
    "maximum": (None, "SMax", "UMax"),
    "fma": ("Fma",),
    "floor": ("Floor",),
    "ceil": ("Ceil",),
    "trunc": ("Trunc",),
    "round": ("RoundEven",),
    "isnan": ("OpIsNan",),
    "isinf": ("OpIsInf",),
    "bitwise_and": (None, "OpBitwiseAnd", "OpBitwiseAnd", "OpLogicalAnd"),
    "bitwise_or": (None, "OpBitwiseOr", "OpBitwiseOr", "OpLogicalOr"),
    "bitwise_xor": (None, "OpBitwiseXor", "OpBitwiseXor", "OpLogicalNotEqual"),
    "bitwise_invert": (None, "OpNot", "OpNot", "OpLogicalNot"),
    "bit_count": (None, "OpBitCount", "OpBitCount"),
    "bit_reverse": (None, "OpBitReverse", "OpBitReverse"),
    "equal": ("OpFOrdEqual", "OpIEqual", "OpIEqual", "OpLogicalEqual"),
    "not_equal": ("OpFUnordNotEqual", "OpINotEqual", "OpINotEqual", "OpLogicalNotEqual"),
    "less": ("OpFOrdLessThan", "OpSLessThan", "OpULessThan"),
    "less_equal": ("OpFOrdLessThanEqual", "OpSLessThanEqual", "OpULessThanEqual"),
    "greater": ("OpFOrdGreaterThan", "OpSGreaterThan", "OpUGreaterThan"),
    "greater_equal": ("OpFOrdGreaterThanEqual", "OpSGreaterThanEqual", "OpUGreaterThanEqual"),
    "native.divide": (None, None, "OpUDiv"),
    "native.modulo": (None, None, "OpUMod"),
    "native.shift_left": (None, "OpShiftLeftLogical", "OpShiftLeftLogical"),
    "native.shift_right": (None, "OpShiftRightArithmetic", "OpShiftRightLogical"),
    "native.minimum": ("FMin", "SMin", "UMin"),
    "native.maximum": ("FMax", "SMax", "UMax"),
    "native.exact_add": ("OpFAdd",),
    "native.exact_subtract": ("OpFSub",),
    "native.exact_multiply": ("OpFMul",),
    "native.exact_divide": ("OpFDiv",),
    "native.highest_bit": (None, None, "FindUMsb"),
    "native.fma": ("Fma",),
    "native.rsqrt": ("InverseSqrt",),
    **{f"native.{name}": (name.capitalize(),) for name in _SAME_NAME_IN_GLSL.split()},
    "atomic.add": ("OpAtomicFAddEXT", "OpAtomicIAdd", "OpAtomicIAdd"),
    "atomic.minimum": (None, "OpAtomicSMin", "OpAtomicUMin"),
    "atomic.maximum": (None, "OpAtomicSMax", "OpAtomicUMax"),
    "atomic.bitwise_and": (None, "OpAtomicAnd", "OpAtomicAnd"),
    "atomic.bitwise_or": (None, "OpAtomicOr", "OpAtomicOr"),
    "atomic.bitwise_xor": (None, "OpAtomicXor", "OpAtomicXor"),
    "atomic.exchange": (None, "OpAtomicExchange", "OpAtomicExchange"),
    "subgroup.add": _group("FAdd", "IAdd", "IAdd"),
    "subgroup.multiply": _group("FMul", "IMul", "IMul"),
    "subgroup.minimum": _group("FMin", "SMin", "UMin"),
    "subgroup.maximum": _group("FMax", "SMax", "UMax"),
    "subgroup.bitwise_and": (None, *_group("BitwiseAnd", "BitwiseAnd", "LogicalAnd")),
    "subgroup.bitwise_or": (None, *_group("BitwiseOr", "BitwiseOr", "LogicalOr")),
    "subgroup.bitwise_xor": (None, *_group("BitwiseXor", "BitwiseXor", "LogicalXor")),
}
_BY_KIND = {
    (name, kind): instruction
    for name, row in _TABLE.items()
    for kind, instruction in zip(("float", "int", "uint", "bool"), row, strict=False)
}

CONVERSIONS = {
    ("float", "int"): "OpConvertFToS",
    ("float", "uint"): "OpConvertFToU",
    ("int", "float"): "OpConvertSToF",
    ("uint", "float"): "OpConvertUToF",
}


def instruction_for(name: str, dtype: DType) -> str:
    instruction = _BY_KIND.get((name, dtype.category))
    assert instruction is not None, f"legalization left {name} on {dtype}"
    return instruction
