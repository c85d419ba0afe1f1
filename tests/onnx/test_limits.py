"""Models that expand, and arithmetic at the ends of its types."""

import numpy as np
import pytest
from onnx_checks import check, expected_of, parsed

import spvkit as sk
import spvkit.onnx
from spvkit.onnx.walk import Walker

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def calling_twice(depth):
    chain = [f"{FUNCTION} f{at} (a) => (b) {{ t = local.f{at + 1}(a) b = local.f{at + 1}(t) }}" for at in range(depth)]
    last = f"{FUNCTION} f{depth} (a) => (b) {{ b = Add(a, a) }}"
    return parsed(f"(float[2] x) => (float[2] y) {{ y = local.f0(x) }} {' '.join(chain)} {last}")


def passing_a_graph_on(depth):
    def scan(made, given):
        return f"{made} = Scan<num_scan_inputs = 1, body: graph = @g>({given})"

    repeated = f"again (float p) => (float q) {{ {scan('m', 'p')} {scan('n', 'm')} {scan('o', 'n')} {scan('q', 'o')} }}"
    chain = [f"{FUNCTION} f{at} <g> (a) => (b) {{ b = local.f{at + 1}<g = {repeated}>(a) }}" for at in range(depth)]
    last = f"{FUNCTION} f{depth} <g> (a) => (b) {{ {scan('b', 'a')} }}"
    call = "y = local.f0<g = once (float p) => (float q) { q = Neg(p) }>(x)"
    return parsed(f"(float[2] x) => (float[2] y) {{ {call} }} {' '.join(chain)} {last}")


@pytest.mark.parametrize("model", [calling_twice(29), passing_a_graph_on(10)])
def test_a_model_that_expands_too_far_is_refused_at_load(model):
    with pytest.raises(sk.InvalidModuleError, match="more than 200,000 nodes"):
        spvkit.onnx.load(model)


def looping(count, condition):
    body = f"body (int64 i, bool c, float[1] a) => (bool d, float[1] b) {{ {condition} b = Neg(a) }}"
    return f"y = Loop<body = {body}>({count}, yes, x)"


def expanding(nodes):
    return parsed(
        "(float[1] x) => (float[] y) <int64 huge = {1000000000000}, int64 two = {2}, bool yes = {1},"
        f"int64[3] long = {{20000000, 1, 1}}, float[1, 1, 1] w = {{1}}> {{ series = Expand(x, long) {nodes} }}"
    )


@pytest.mark.device
@pytest.mark.parametrize(
    "nodes",
    [
        looping("huge", "d = Identity(c)"),
        looping('""', "d = And(c, yes)"),
        "y = Scan<num_scan_inputs = 1, body = body (float[1, 1] a) => (float[1, 1] b) { b = Neg(a) }>(series)",
        "y = RNN<hidden_size = 1>(series, w, w)",
    ],
)
def test_a_loop_that_would_take_hours_is_refused(nodes):
    with pytest.raises(sk.Error, match="more than 16,777,216 iterations"):
        spvkit.onnx.load(expanding(nodes))(np.float32([1]))


@pytest.mark.device
def test_a_loop_that_its_condition_ends_may_have_any_count():
    assert spvkit.onnx.load(expanding(looping("huge", "d = Less(i, two)")))(np.float32([1]))["y"].tolist() == [-1]


@pytest.mark.device
def test_equal_calls_share_a_body():
    model = check(calling_twice(5), {"x": np.float32([1, -3])})
    assert len(model._functions._bodies) == 6


@pytest.mark.device
def test_nested_loops_are_not_traced_twice_at_each_level(monkeypatch):
    def body(level):
        step = f"Loop<body = {body(level - 1)}>(one, yes, s{level})" if level else "Neg(s0)"
        inputs = f"int64 i{level}, bool c{level}, float[2] s{level}"
        outputs = f"bool k{level}, float[2] r{level}"
        return f"b{level} ({inputs}) => ({outputs}) {{ k{level} = Identity(c{level}) r{level} = {step} }}"

    applied, apply = [], Walker.apply
    monkeypatch.setattr(Walker, "apply", lambda self, node, *rest: applied.append(node.op) or apply(self, node, *rest))
    nodes = (
        f"one = Constant<value_int = 1>() yes = Constant<value = bool {{1}}>() y = Loop<body = {body(11)}>(one, yes, x)"
    )
    model = spvkit.onnx.load(parsed(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))
    assert model([1, 2])["y"].tolist() == [-1, -2] and applied.count("Neg") == 13


def test_constants_that_broadcast_to_a_large_result_are_not_folded():
    weights = {f"w{at}": np.arange(32, dtype="f4").reshape(32, *[1] * at) for at in range(8)}
    model = spvkit.onnx.load(parsed(f"() => (float y) {{ y = Sum({', '.join(weights)}) }}", weights=weights))
    with pytest.raises(sk.Error, match="too large"):
        model.compile(target="vulkan1.1")


@pytest.mark.device
@pytest.mark.parametrize(
    ("op", "dtype", "values", "expected"),
    [
        ("ReduceMean", "int32", [2**30, 2**30], 2**30),
        ("ReduceMean", "int32", [-(2**31), -(2**31) + 1], -(2**31) + 1),
        ("ReduceMean", "int64", [2**63 - 1, 2**63 - 4, 2**63 - 4], 2**63 - 3),
        ("ReduceMean", "int64", [-(2**63), -(2**63) + 1], -(2**63) + 1),
        ("ReduceL2", "int32", [300_000_003, 400_000_004], 500_000_005),
        ("ReduceLogSum", "int32", [2**30] * 4, 22),
        ("ReduceLogSumExp", "int32", [2**30 + 1, 0], 2**30 + 1),
    ],
)
def test_a_reduction_of_integers_does_not_overflow_on_the_way(op, dtype, values, expected):
    values = np.array(values, dtype)
    node = f"{{ y = {op}<keepdims = 0>(x) }}"
    given = spvkit.onnx.load(parsed(f"({dtype}[n] x) => ({dtype} y) {node}"))(values)
    folded = spvkit.onnx.load(parsed(f"() => ({dtype} y) {node}", weights={"x": values}))()
    assert [(y["y"].item(), y["y"].dtype) for y in (given, folded)] == [(expected, dtype)] * 2


@pytest.mark.device
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
def test_a_nearest_resize_breaks_ties_as_onnxruntime_does(coordinates, rounding):
    options = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
    proto = parsed(f'(float[n] x, int64[1] size) => (float[m] y) {{ y = Resize<{options}>(x, "", "", size) }}')
    pairs = (14, 19), (14, 39), (7, 38), (7, 4), (3, 11), (40, 24)
    check(proto, *({"x": np.arange(old, dtype="f4"), "size": np.array([new])} for old, new in pairs))


@pytest.mark.device
@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Pow", [np.float32([-1, 2]), np.int64([16_777_217, -3])]),
        ("Pow", [np.float16([-1]), np.int32([70_001])]),
        ("Pow", [np.int32([2, 1, -1]), np.int32([-1, -1, -3])]),
        ("Pow", [np.float32([-1, -1]), np.float64([16_777_217, 16_777_216])]),
        ("Clip", [np.float32([-np.inf, 1, np.inf, np.nan])]),
        ("Clip", [np.float64([-np.inf, 1, np.inf]), np.array(2.0)]),
        ("MeanVarianceNormalization", [np.float32([[[[10_000, 10_001, 10_002]]]])]),
    ],
)
def test_extreme_operands_give_onnxruntimes_answer_folded_or_not(op, operands):
    inputs = dict(zip("ab", operands, strict=False))
    for proto, given in one_node(op, inputs):
        check(proto, given)


@pytest.mark.device
@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod = 1>"])
def test_an_integer_divided_by_zero_raises(op):
    for proto, given in one_node(op, {"a": np.int64([7, 8]), "b": np.int64([2, 0])}):
        with pytest.raises(ValueError, match="divided by zero"):
            spvkit.onnx.load(proto)(**given)["y"].tolist()


@pytest.mark.device
@pytest.mark.parametrize("op", ["Clip", "Clip<min = 0.5>", "Clip<max = 0.5>"])
def test_clip_before_opset_11_has_default_bounds(op):
    for proto, given in one_node(op, {"a": np.float32([-np.inf, 1, np.inf])}, opset=9):
        assert spvkit.onnx.load(proto)(**given)["y"].tolist() == expected_of(proto, given)[0].tolist()


def one_node(op, inputs, opset=21):
    """A model that takes the inputs and one that holds them, each with what to call it with."""
    types = {
        name: f"{x.dtype.name.replace('float32', 'float').replace('float64', 'double')}{list(x.shape)}"
        for name, x in inputs.items()
    }
    declared = ", ".join(f"{type} {name}" for name, type in types.items())
    rest = f"=> ({types['a']} y) {{ y = {op}({', '.join(inputs)}) }}"
    return (parsed(f"({declared}) {rest}", opset), inputs), (parsed(f"() {rest}", opset, inputs), {})


@pytest.mark.parametrize(
    "nodes",
    [
        "x = ConstantOfShape(n) q = SplitToSequence(x) y = ConcatFromSequence<axis = 0>(q)",
        f'x = ConstantOfShape(n) y = Einsum<equation = "{",".join("i" * 400)}->i">({",".join("x" * 400)})',
    ],
    ids=["sequence", "einsum"],
)
def test_one_node_that_stands_for_too_much_is_refused(nodes):
    model = spvkit.onnx.load(parsed(f"() => (float[m] y) {{ {nodes} }}", weights={"n": np.int64([10**8])}))
    with pytest.raises(sk.Error, match=r"200,000 items|at most 64"):
        model.compile(target="vulkan1.1")
