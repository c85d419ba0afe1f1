"""The execution modes that hold a driver to IEEE 754, and a subgroup's lanes together. Neither is promised unasked."""

from __future__ import annotations

from spvkit.base import dtypes
from spvkit.base.target import Target
from spvkit.compiler.emit.types import TypedWriter

_FLOATS = {16: dtypes.float16, 32: dtypes.float32, 64: dtypes.float64}
_REARRANGING = "AllowRecip", "AllowContract", "AllowReassoc", "AllowTransform"
_RECONVERGENCE = {
    "shaderMaximalReconvergence": ("SPV_KHR_maximal_reconvergence", "MaximallyReconvergesKHR"),
    "shaderSubgroupUniformControlFlow": ("SPV_KHR_subgroup_uniform_control_flow", "SubgroupUniformControlFlowKHR"),
}


def has_fast_math_modes(target: Target) -> bool:
    """They keep NaN and infinity in every instruction, where SignedZeroInfNanPreserve leaves out Fma, Floor and others.

    MoltenVK has one setting for a whole module, so there the older mode already covers them.
    """
    return "shaderFloatControls2" in target.features and target.driver != "moltenvk"


def declare_float_modes(writer: TypedWriter, target: Target, function: int) -> None:
    """Call it once the code is written, when the types in use are known."""
    used = [bits for bits in _FLOATS if bits == 32 or f"Float{bits}" in writer.capabilities]
    # Some devices need one setting for both of the other widths.
    widths = tuple(_FLOATS) if len(used) > 1 else used
    wanted = [(mode, bits) for mode in ("RoundingModeRTE", "DenormPreserve") for bits in widths]
    if has_fast_math_modes(target):
        flags = writer.flags("FPFastMathMode", *_REARRANGING)
        for bits in used:
            writer.write("modes", "OpExecutionModeId", function, "FPFastMathDefault", writer.type(_FLOATS[bits]), flags)
    else:
        wanted += [("SignedZeroInfNanPreserve", bits) for bits in used]
    for mode in wanted:
        if target.has_float_control(*mode):
            writer.write("modes", "OpExecutionMode", function, *mode)


def declare_reconvergence(writer: TypedWriter, target: Target, function: int) -> None:
    """For a kernel that is not a schedule. A software driver runs a subgroup as one thread, and needs no mode."""
    offered = [names for feature, names in _RECONVERGENCE.items() if feature in target.features]
    if offered and target.kind != "software" and any("GroupNonUniform" in name for name in writer.capabilities):
        extension, mode = offered[0]
        writer.extensions.append(extension)
        writer.write("modes", "OpExecutionMode", function, mode)
