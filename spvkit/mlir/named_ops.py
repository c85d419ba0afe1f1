"""Gives each named linalg op the indexing maps and the body that it stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from spvkit.base import dtypes
from spvkit.base.location import Location
from spvkit.mlir.attributes import AffineMap, Cast, Expression, typed
from spvkit.mlir.ir import Block, Op, Refusal, Type, Value, scalar_type

_PRODUCTS = {
    "dot": "k k ",
    "matvec": "mk k m",
    "vecmat": "k kn n",
    "matmul": "mk kn mn",
    "matmul_transpose_a": "km kn mn",
    "matmul_transpose_b": "mk nk mn",
    "quantized_matmul": "mk kn   mn",
    "mmt4d": "mkxz nkyz mnxy",
    "batch_matvec": "bmk bk bm",
    "batch_vecmat": "bk bkn bn",
    "batch_matmul": "bmk bkn bmn",
    "batch_matmul_transpose_a": "bkm bkn bmn",
    "batch_matmul_transpose_b": "bmk bnk bmn",
    "quantized_batch_matmul": "bmk bkn   bmn",
    "batch_reduce_matmul": "bmk bkn mn",
    "batch_mmt4d": "bmkxz bnkyz bmnxy",
}
"""The axes of each operand, between single spaces."""

_WINDOWED = """conv_1d conv_2d conv_3d conv_1d_ncw_fcw conv_1d_nwc_wcf conv_2d_nchw_fchw conv_2d_nchw_fchw_q
conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_ngchw_gfchw_q conv_2d_nhwc_fhwc conv_2d_nhwc_fhwc_q conv_2d_nhwc_hwcf
conv_2d_nhwc_hwcf_q conv_2d_nhwgc_gfhwc conv_2d_nhwgc_gfhwc_q conv_3d_ncdhw_fcdhw conv_3d_ndhwc_dhwcf
conv_3d_ndhwc_dhwcf_q depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wc depthwise_conv_1d_nwc_wcm
depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwc_q depthwise_conv_2d_nhwc_hwcm
depthwise_conv_2d_nhwc_hwcm_q depthwise_conv_3d_ncdhw_cdhw depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ndhwc_dhwcm
pooling_nchw_max pooling_nchw_sum pooling_ncw_max pooling_ncw_sum pooling_ndhwc_max pooling_ndhwc_min pooling_ndhwc_sum
pooling_nhwc_max pooling_nhwc_max_unsigned pooling_nhwc_min pooling_nhwc_min_unsigned pooling_nhwc_sum pooling_nwc_max
pooling_nwc_max_unsigned pooling_nwc_min pooling_nwc_min_unsigned pooling_nwc_sum"""

_MATH = "exp log ceil floor round sqrt rsqrt tanh erf powf"
_FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{name: (f"math.{name}",) for name in _MATH.split()},
    "abs": ("math.absf",),
    "negf": ("arith.negf",),
    "add": ("arith.addf", "arith.addi", "arith.ori", "complex.add"),
    "sub": ("arith.subf", "arith.subi", "", "complex.sub"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi", "complex.mul"),
    "div": ("arith.divf", "arith.divsi", "", "complex.div"),
    "div_unsigned": ("", "arith.divui"),
    "max": ("arith.maximumf", "arith.maxsi", "arith.maxsi"),
    "min": ("arith.minimumf", "arith.minsi", "arith.minsi"),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui"),
    "select": ("arith.select",) * 4,
}
"""The op that each of linalg's functions is on floats, integers, i1 and complex numbers."""

_ELEMENTWISE = [*(name for name in _FUNCTIONS if not name.startswith(("max_", "min_"))), "square", "reciprocal"]
_OTHERS = ("fill", "fill_rng_2d", "copy", "elemwise_unary", "elemwise_binary")
NAMED = tuple(f"linalg.{name}" for name in (*_PRODUCTS, *_WINDOWED.split(), *_ELEMENTWISE, *_OTHERS))
WITH_AXES = tuple(f"linalg.{name}" for name in ("elementwise", "contract", "map", "reduce", "transpose", "broadcast"))


class Body:
    """Builds a block of scalar ops."""

    def __init__(self, types: Sequence[Type], location: Location) -> None:
        self.block = Block([Value(scalar_type(type.element)) for type in types])
        self.location = location

    def op(self, name: str, *operands: Value, type: Type | None = None, **attributes: Any) -> Value:
        return self.block.add(name, operands, [type or operands[-1].type], self.location, **attributes)[0]

    def function(self, name: str, *operands: Value) -> Value:
        if name == "square":
            return self.function("mul", *operands * 2)
        if name == "reciprocal":
            return self.function("div", self.op("arith.constant", type=operands[0].type, value=1.0), *operands)
        element = operands[-1].type.element
        column = 3 if element.is_complex else 2 if element.is_bool else int(element.is_integer)
        if not (found := (*_FUNCTIONS.get(name.removesuffix("_signed"), ()), "", "", "", "")[column]):
            raise Refusal(f"cannot apply {name} to {element}")
        return self.op(found, *operands)

    def cast(self, value: Value, like: Value, is_unsigned: bool = False) -> Value:
        source, to, sign = value.type.element, like.type.element, "ui" if is_unsigned else "si"
        if source is to:
            return value
        if source.is_float:
            name = "extf" if to.is_float else f"fpto{sign}"
        elif dtypes.index in (source, to) and not to.is_float:
            name = "index_cast"
        else:
            name = f"{sign}tofp" if to.is_float else f"ext{sign}"
        # These convert to the result's type, whether it is wider or narrower.
        return self.op(f"arith.{name}", value, type=like.type)

    def finished(self, build: Callable[..., Value]) -> Block:
        self.block.add("linalg.yield", [build(self, *self.block.arguments)], [], self.location)
        return self.block


def _sum_of_products(is_unsigned: bool, body: Body, *arguments: Value) -> Value:
    *inputs, total = (body.cast(value, arguments[-1], is_unsigned) for value in arguments)
    if len(inputs) == 4:
        inputs = [body.function("sub", value, zero) for value, zero in zip(inputs[:2], inputs[2:], strict=True)]
    return body.function("add", total, body.function("mul", *inputs))


def _random(body: Body, low: Value, high: Value, state: Value, old: Value) -> Value:
    """The linear congruential generator that defines fill_rng_2d."""

    def number(value: float, like: Value) -> Value:
        return body.op("arith.constant", type=like.type, value=value)

    for axis in range(2):
        index = body.cast(body.op("linalg.index", type=scalar_type(dtypes.index), dim=axis), state)
        scaled = body.function("mul", body.function("add", index, state), number(1103515245, state))
        state = body.function("add", scaled, number(12345, state))
    scale = body.function("mul", body.function("sub", high, low), number(2.3283064e-10, low))
    shifted = body.function("add", number(2**31 - 1, low), body.cast(state, low))
    return body.cast(body.function("add", body.function("mul", shifted, scale), low), old)


def _builder(name: str, op: Op) -> Callable[..., Value]:
    is_unsigned = op.get("cast") is Cast.cast_unsigned or name.endswith("unsigned")
    if "payload" in op.attributes:
        payload, type = op["payload"], scalar_type(op.operands[-1].type.element)
        named = {key: typed(payload, key, raw) for key, raw in op["payload_attributes"].items()}
        order = (lambda *v: v[:-1]) if name == "map" else (lambda *v: (v[-1], *v[:-1]))
        return lambda body, *values: body.op(payload, *order(*values), type=type, **named)
    if name in ("fill", "copy", "transpose", "broadcast"):
        return lambda body, value, old: body.cast(value, old, is_unsigned)
    if name == "fill_rng_2d":
        return _random
    if name.startswith("pooling"):
        function = name.split("_", 2)[2].replace("sum", "add")
        return lambda body, value, _, old: body.function(function, old, body.cast(value, old, is_unsigned))
    if name.startswith("elemwise"):
        function = op.get("fun", "exp" if name.endswith("unary") else "add")
        return lambda body, *values: body.function(
            function, *(body.cast(v, values[-1], is_unsigned) for v in values[:-1])
        )
    if name == "elementwise" or name in _ELEMENTWISE:
        return lambda body, *values: body.function(op["kind"] if name == "elementwise" else name, *values[:-1])
    return partial(_sum_of_products, is_unsigned)


def _lettered(operands: Sequence[str], windows: dict[str, Expression] | None = None) -> tuple[AffineMap, ...]:
    """Loops are numbered by the output's axes first. `windows` replaces letters of the first operand."""
    letters = list(dict.fromkeys(operands[-1] + "".join(operands)))

    def numbered(expression: Any) -> Any:
        if isinstance(expression, str):
            return "input", letters.index(expression)
        return (expression[0], *map(numbered, expression[1:])) if isinstance(expression, tuple) else expression

    first = [(windows or {}).get(letter, letter) for letter in operands[0]]
    return tuple(AffineMap(len(letters), tuple(map(numbered, axes))) for axes in (first, *operands[1:]))


def _windowed(name: str, op: Op) -> tuple[AffineMap, ...]:
    """The name spells the layouts. A capital letter is an axis of the window."""
    layouts = re.findall(r"_([ngcdhwfm]+)(?=_|$)", name) or ["dhw"[-int(name[-2]) :]] * 2
    spatial = [letter for letter in layouts[0] if letter in "dhw"]
    window = "".join(spatial) if name.startswith("pooling") else layouts[1]
    output = layouts[0].replace("c", "f" if name.startswith("conv") else "cm" if "m" in window else "c")
    strides, dilations = (op.get(key, (1,)) for key in ("strides", "dilations"))
    strides, dilations = (steps * len(spatial) if len(steps) == 1 else steps for steps in (strides, dilations))
    if not len(strides) == len(dilations) == len(spatial):
        raise Refusal(f"needs {len(spatial)} strides and dilations")
    windows: dict[str, Any] = {
        letter: ("+", ("*", letter, stride), ("*", letter.upper(), dilation))
        for letter, stride, dilation in zip(spatial, strides, dilations, strict=True)
    }
    window = "".join(letter.upper() if letter in spatial else letter for letter in window)
    return _lettered([layouts[0], window, *[""] * 2 * name.endswith("_q"), output], windows)


def _maps(name: str, op: Op) -> tuple[AffineMap, ...]:
    if name in _PRODUCTS:
        return _lettered(_PRODUCTS[name].split(" "))
    if "conv" in name or "pooling" in name:
        return _windowed(name, op)
    ranks = [len(operand.type.shape or ()) for operand in op.operands]
    rank = max(ranks)
    if name == "transpose":
        return AffineMap.picking(rank, map(op["permutation"].index, range(rank))), AffineMap.picking(rank, range(rank))
    kept = [axis for axis in range(rank) if axis not in op.get("dimensions", ())]
    return tuple(AffineMap.picking(rank, range(rank) if own == rank else kept if own else ()) for own in ranks)


def generalize(op: Op) -> None:
    """The generic form of a named op has its body, but mostly not its maps; the custom form has neither."""
    if op.name not in NAMED + WITH_AXES:
        return
    name, count = op.name.removeprefix("linalg."), len(op.operands)
    op.segments = op.segments or ((count // 2,) * 2 if name == "reduce" else (count - 1, 1))
    try:
        op.attributes["indexing_maps"] = op.get("indexing_maps") or _maps(name, op)
        op.regions = op.regions or [Body([v.type for v in op.operands], op.location).finished(_builder(name, op))]
    except (TypeError, ValueError, IndexError, KeyError):
        raise Refusal("has the wrong operands or attributes") from None
