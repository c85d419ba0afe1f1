"""What a tensor function can hold that fusion does not look into: launches of kernels, and control flow.

Control flow is the `if` and `while` of kernels, carrying tensors, and `scan`, which is lowered to a `while`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spvkit.base import dtypes
from spvkit.base.target import Target
from spvkit.ir.control_ops import IF, WHILE
from spvkit.ir.core import Attributes, Function, Op, Region, Value
from spvkit.ir.lengths import is_one
from spvkit.ir.opdef import Effect, OpDef, require
from spvkit.ir.types import SAMPLER, MemoryType, TensorType, Type, tensor_type
from spvkit.tensor.indexed_ops import SCATTER
from spvkit.tensor.primitives import EMPTY, UPDATE, as_tensor


@dataclass(frozen=True, eq=False)
class KernelCode:
    """A kernel for one list of argument types. Whoever keeps this object keeps its compiled modules findable."""

    function: Function
    """Its IR for any device, which also tells its parameters and what it writes."""
    for_target: Callable[[Target], Function] | None = None
    """Builds it anew with the same parameters, if it can make use of what a target has."""
    fast_math: bool = False
    module: bytes = b""
    """A saved program's kernel comes compiled. Its `function` then only declares the parameters."""

    def __str__(self) -> str:
        function = self.function
        attributes = {**function.attributes, **({"fast_math": True} if self.fast_math else {})}
        return str(Function(function.name, function.body, attributes)).rstrip().replace("\n", "\n    ")

    @classmethod
    def from_function(cls, function: Function) -> KernelCode:
        """From the text form."""
        return cls(function, None, "fast_math" in function.attributes)


def _launch_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    parameters, arguments = attributes["kernel"].function.body.arguments, attributes["arguments"]
    require(len(arguments) == len(parameters), "needs an operand for each of the kernel's parameters")
    require(all(0 <= at < len(types) for at in (*arguments, *attributes["writes"])), "names an operand that it lacks")
    require(all(0 <= count <= 2**31 for count in attributes["groups"]), "has more groups than an id counts")
    for parameter, position in zip(parameters, arguments, strict=True):
        given = types[position]
        is_scalar = not isinstance(given, TensorType) or is_one(given.size)
        is_bound = isinstance(parameter.type, MemoryType) and parameter.type is not SAMPLER
        fits = isinstance(given, TensorType) if is_bound else is_scalar
        require(fits and given.element is parameter.dtype, f"cannot pass a {given} for {parameter.name}")
    return [as_tensor(types[position]) for position in attributes["writes"]]


def _item_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    require(types[0] is tensor_type(dtypes.bool, ()), "needs a bool of rank 0")
    return (dtypes.bool,)


def _scan_rule(types: Sequence[Type], attributes: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
    (body,), length, carried = regions, attributes["length"], attributes["carried"]
    takes, gives = ([as_tensor(value.type) for value in values] for values in (body.arguments, body.yields))
    require(length >= 0 and 0 <= carried <= len(takes), "needs a length, and the number of values that it carries")
    require(takes[:carried] == gives[:carried], "needs a body that keeps the types of what it carries")
    operands, results = (
        [*own[:carried], *(tensor_type(row.element, (length, *row.shape)) for row in own[carried:])]
        for own in (takes, gives)
    )
    require(list(types) == operands, "needs a body that takes what it carries, and a row of each other operand")
    return results


_LAUNCH = {"kernel": KernelCode, "groups": tuple, "arguments": tuple, "writes": tuple}
_THREADS = {"threads": tuple}
"""How many invocations were asked for, if the kernel may fail."""

LAUNCH = OpDef("tensor.launch", ("*operands",), _launch_rule, _LAUNCH, effect=Effect.READ, hints=_THREADS)
"""Runs a kernel. `arguments` has the position of the operand for each parameter; a tensor of one element may stand
for a scalar. The results are the operands at the positions `writes`, as the kernel leaves them."""
LAUNCH_REPORTING = OpDef(
    "tensor.launch_reporting", ("*operands",), _launch_rule, _LAUNCH, effect=Effect.WRITE, hints=_THREADS
)
"""The same for a kernel that may print or fail, and so runs even if its results are unused."""
ITEM = OpDef("tensor.item", ("truth",), _item_rule, effect=Effect.READ)
"""The condition of an `if` or a `while`. It is all that the host reads while a function runs."""
TARGET_HAS = OpDef("tensor.target_has", (), lambda *_: (tensor_type(dtypes.bool, ()),), {"field": str})
"""Whether a field of the Target is set. It is only ever the condition of an `if`, of which compiling keeps one arm."""

_SCAN = {"length": int, "carried": int, "reverse": bool}
SCAN_LOOP = OpDef("scan", ("*operands",), _scan_rule, _SCAN, regions=("body",), effect=Effect.NESTED)
"""The first `carried` operands pass through the body once for each row of the others. Its other yields are stacked."""

LAUNCHES = (LAUNCH, LAUNCH_REPORTING)
OPAQUE = (*LAUNCHES, IF, WHILE)


def is_empty(value: Value) -> bool:
    return value.op is not None and value.op.definition is EMPTY


def base_of(value: Value) -> Value | None:
    """The tensor of which this is a changed copy, and whose memory it may take over."""
    op, base = value.op, None
    if op and op.definition in (UPDATE, SCATTER):
        base = op.operands[0]
    elif op and op.definition in LAUNCHES:
        base = op.operands[op.attributes["writes"][op.results.index(value)]]
    return None if base is None or is_empty(base) else base


def history(last: Value) -> list[Value]:
    """The tensor, its base, and so on."""
    chain = [last]
    while base := base_of(chain[-1]):
        chain.append(base)
    return chain


def inputs_of(op: Op) -> list[Value]:
    """The tensors that must be in memory for an opaque op: its operands, its condition, and what its regions use."""
    if op.definition in LAUNCHES:
        fresh = {position for position in op.attributes["writes"] if is_empty(op.operands[position])}
        used = [operand for position, operand in enumerate(op.operands) if position not in fresh]
    else:
        used = [truth_of(op.operands[0])] if op.definition is IF else [x for x in op.operands if not is_empty(x)]
        used += [value for region in op.regions for value in outer_tensors(region)]
    return [value for value in dict.fromkeys(used) if isinstance(value.type, TensorType)]


def truth_of(condition: Value) -> Value:
    assert condition.op and condition.op.definition is ITEM
    return condition.op.operands[0]


def outer_tensors(region: Region) -> list[Value]:
    """Those that it uses and does not define."""
    regions = [region, *(inner for op in region.walk() for inner in op.regions)]
    own = {value for each in regions for value in (*each.arguments, *(r for op in each.ops for r in op.results))}
    used = (value for each in regions for value in (*(v for op in each.ops for v in op.operands), *each.yields))
    return [value for value in dict.fromkeys(used) if isinstance(value.type, TensorType) and value not in own]
