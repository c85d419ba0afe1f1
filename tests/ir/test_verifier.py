"""An incomplete op cannot be built, and the verifier finds what a faulty pass could break afterwards."""

import pytest

from spvkit.base.dtypes import float32, int32
from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.core import Region, Value, constant
from spvkit.ir.memory_ops import LOAD, STORE
from spvkit.ir.parallel_ops import ID
from spvkit.ir.parser import parse_function
from spvkit.ir.types import memory_type
from spvkit.ir.verifier import verify

ONE, HALF, BUFFER = constant(1, int32), constant(0.5, float32), Value(memory_type("buffer", int32))


@pytest.mark.parametrize(
    ("definition", "operands", "attributes", "regions", "problem"),
    [
        (STORE, [BUFFER], {}, [], "store lacks the operand address, value"),
        (ops.ABS, [ONE, ONE], {}, [], "abs takes 1 operands, not 2"),
        (ID, [], {"axis": 0}, [], "id lacks the attribute kind"),
        (ID, [], {"axis": True, "kind": "local_id"}, [], "id needs an attribute axis of type int, not True"),
        (ops.ABS, [ONE], {"fast": True}, [], "abs has no attribute fast"),
        (IF, [ONE], {}, [Region()], "if takes the regions (then, else), but has 1"),
        (IF, [ONE], {}, [Region(), Region()], "if needs a bool condition"),
        (FOR, [ONE, HALF], {}, [Region([Value(int32)])], "for needs a body that takes (int32, float32), not (int32)"),
        (ops.ADD, [ONE, HALF], {}, [], "add needs operands of one type, not int32 and float32"),
        (ops.DIVIDE, [ONE, ONE], {}, [], "divide does not take int32"),
        (LOAD, [BUFFER, ONE, ONE], {}, [], "load needs pairs of int32 bounds"),
        (STORE, [BUFFER, ONE, HALF], {}, [], "store needs a value of the memory's element type"),
    ],
)
def test_an_op_that_breaks_its_definition_cannot_be_built(definition, operands, attributes, regions, problem):
    builder = Builder(location=Location("kernel.py", 7))
    with pytest.raises(CompileError) as caught:
        builder.create(definition, operands, attributes, regions)
    assert (caught.value.message, caught.value.location, builder.region.ops) == (problem, builder.location, [])


def use_before_definition(body):
    body.ops.reverse()


def use_outside_the_region(body):
    body.yields = body.ops[1].regions[0].yields


def use_in_the_other_branch(body):
    body.ops[1].regions[1].yields = body.ops[1].regions[0].yields


def an_op_in_two_places(body):
    body.ops.append(body.ops[0])


def a_changed_operand(body):
    body.ops[0].operands = (ONE, HALF)


def a_changed_result(body):
    body.ops[1].results[0].type = float32


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (use_before_definition, "if uses <c: bool> where it is not defined"),
        (use_outside_the_region, "yield uses <y: int32> where it is not defined"),
        (use_in_the_other_branch, "yield uses <y: int32> where it is not defined"),
        (an_op_in_two_places, "<c: bool> is defined twice"),
        (a_changed_operand, "less needs operands of one type"),
        (a_changed_result, r"if must give \(int32\)"),
    ],
)
def test_the_verifier_finds(damage, problem):
    function = parse_function("""func f (%x: int32) {
        %c: bool = less(%x, 0:int32)
        %r: int32 = if(%c) then { %y: int32 = negative(%x) yield(%y) } else { yield(%x) }
        yield(%r) }""")
    verify(function)
    damage(function.body)
    with pytest.raises(CompileError, match=f"invalid IR: {problem}"):
        verify(function)
