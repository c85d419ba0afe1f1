import json

import pytest
from spirv.samples import SHADER_NAMES, assembled, big_endian, compute, newer_than_the_grammar

from spvkit.base.errors import BadValueError, InvalidModuleError
from spvkit.spirv.grammar import core
from spvkit.spirv.reflection import reflect


def by_name(records):
    return {record.name: record for record in records}


@pytest.fixture
def layouts(shader):
    return reflect(shader("layouts.comp"))


def test_the_shaders_cover_every_storage_class_and_execution_model(shader):
    reflections = [reflect(shader(name)) for name in SHADER_NAMES]
    found = {
        "StorageClass": {name for reflection in reflections for name in reflection.storage_classes},
        "ExecutionModel": {entry.model for reflection in reflections for entry in reflection.entry_points},
    }
    for kind, names in found.items():
        assert names == {enumerant.name for enumerant in core().kinds[kind].by_value.values()}


@pytest.mark.parametrize("version", [f"1.{minor}" for minor in range(7)])
def test_every_version_in_either_byte_order(version):
    data = compute(version=version, modes="LocalSize 3 5 7")
    result = reflect(big_endian(data)).to_dict()
    assert result == reflect(data).to_dict()
    assert (result["version"], result["entry_points"][0]["workgroup_size"]) == (version, [3, 5, 7])


def test_the_dict_is_plain_json_with_null_for_what_does_not_apply(layouts):
    result = layouts.to_dict()
    assert json.loads(json.dumps(result)) == result
    assert (result["capabilities"], result["extensions"]) == (["Shader"], [])
    tile = next(variable for variable in result["variables"] if variable["name"] == "tile")
    expected = {"storage_class": "Workgroup", "set": None, "binding": None, "size": 132, "members": None}
    assert {key: tile[key] for key in expected} == expected
    assert result["spec_constants"][1:] == [
        {"id": 1, "name": "TILE", "type": "int32", "default": 16},
        {"id": 2, "name": "GAIN", "type": "float32", "default": 0.1},
        {"id": 3, "name": "NEGATE", "type": "bool", "default": False},
    ]


def test_an_infinite_default_stays_strict_json():
    data = compute(notes="OpDecorate %far SpecId 0", declarations="%far = OpSpecConstant %float 0x1p+128")
    assert '"default": "inf"' in json.dumps(reflect(data).to_dict(), allow_nan=False)


def test_bindings_access_and_use(layouts):
    found = [
        (v.name, v.set, v.binding, v.descriptor, v.readable, v.writable, v.used, v.size, v.runtime_array)
        for v in layouts.variables
        if v.descriptor
    ]
    assert sorted(found, key=lambda row: row[1:3]) == [
        ("source", 0, 0, "storage_buffer", True, False, True, 0, True),
        ("result", 0, 1, "storage_buffer", False, True, True, 16, True),
        ("Spare", 0, 2, "storage_buffer", True, True, False, 0, True),
        ("frame", 1, 0, "uniform_buffer", True, False, True, 160, False),
    ]


def test_a_stride_is_not_a_size(layouts):
    (particles,) = by_name(layouts.variables)["source"].members
    assert (particles.type, particles.array_stride, particles.scalar) == ("Particle[]", 32, "float32")
    assert [(member.offset, member.size) for member in particles.members] == [(0, 12), (16, 12)]


def test_matrices_and_arrays_have_shapes_and_strides(layouts):
    assert [(m.type, m.offset, m.size, m.shape, m.strides) for m in by_name(layouts.variables)["frame"].members] == [
        ("mat4x4<float32>", 0, 64, (4, 4), (16, 4)),
        ("mat2x3<float32>", 64, 48, (2, 3), (4, 16)),
        ("float32[3]", 112, 48, (3,), (16,)),
    ]


def test_a_member_packed_into_an_arrays_padding_ends_the_block():
    data = compute(
        notes="OpDecorate %row ArrayStride 16\nOpMemberDecorate %S 0 Offset 20\nOpMemberDecorate %S 1 Offset 0",
        declarations="""%two = OpConstant %uint 2
            %row = OpTypeArray %float %two
            %S = OpTypeStruct %uint %row
            %pointer = OpTypePointer Uniform %S
            %block = OpVariable %pointer Uniform""",
    )
    (block,) = reflect(data).variables
    assert (block.size, block.scalar) == (24, None)


def test_specialization_reaches_workgroup_sizes_and_array_lengths(layouts):
    entry = layouts.entry_point()
    assert (entry.workgroup_size, entry.workgroup_size_spec_ids) == ((32, 2, 1), (0, None, None))
    assert (entry.push_constant_bytes, entry.shared_bytes) == (12, 12 + 4 * 33)
    entry = layouts.specialize({0: 8, "TILE": 100}).entry_point()
    assert (entry.workgroup_size, entry.shared_bytes) == ((8, 2, 1), 12 + 4 * 201)
    with pytest.raises(BadValueError, match="no specialization constant 'tile'; the module has 0, TILE, GAIN"):
        layouts.specialize({"tile": 1})


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("SDiv %minus7 %two", -3),
        ("SRem %minus7 %two", -1),
        ("SMod %minus7 %two", 1),
        ("UDiv %minus7 %two", 2147483644),
        ("ShiftRightArithmetic %minus7 %two", -2),
        ("ShiftRightLogical %minus7 %two", 1073741822),
        ("Select %less %two %minus7", 2),
        ("CompositeExtract %pair 1", 2),
        ("UDiv %two %zero", None),
    ],
)
def test_constant_expressions(expression, value):
    data = compute(
        modes="LocalSizeId %result %two %two",
        declarations=f"""%minus7 = OpSpecConstant %int -7
            %two = OpConstant %int 2
            %int2 = OpTypeVector %int 2
            %pair = OpSpecConstantComposite %int2 %minus7 %two
            %less = OpSpecConstantOp %bool SLessThan %minus7 %two
            %result = OpSpecConstantOp %int {expression}""",
    )
    assert reflect(data).entry_point().workgroup_size == (value, 2, 2)


def test_the_builtin_overrides_local_size():
    assert reflect(assembled("nv_mesh.spvasm")).entry_point("mesh").workgroup_size == (32, 1, 1)


def test_each_entry_point_has_its_own_size_and_variables():
    reflection = reflect(assembled("two_entry_points.spvasm"))
    fill, copy = reflection.entry_points
    assert (fill.workgroup_size, fill.shared_bytes) == ((8, 4, 2), 0)
    assert (copy.workgroup_size_spec_ids, copy.shared_bytes) == ((7, None, None), 64)
    assert [(v.name, v.set) for v in reflection.variables_of(fill)] == [("filled", 0)]
    assert [v.name for v in reflection.variables_of(copy)] == ["filled", "copied", "staging"]
    for name in (None, "main"):
        with pytest.raises(BadValueError, match="the module has fill, copy"):
            reflection.entry_point(name)


def test_a_literal_that_equals_an_id_is_no_use():
    data = compute(
        declarations="%pointer = OpTypePointer Private %uint\n%1 = OpVariable %pointer Private",
        body="%part = OpCompositeExtract %uint %zero 1",
    )
    assert [(variable.id, variable.used) for variable in reflect(data).variables] == [(1, False)]


def test_kinds_of_descriptor(shader):
    variables = reflect(shader("textured.frag")).variables
    assert {v.name: (v.descriptor, v.descriptor_count) for v in variables if v.descriptor} == {
        "albedo": ("combined_image_sampler", 1),
        "nearest": ("sampler", 1),
        "layers": ("sampled_image", 4),
        "hits": ("storage_image", 1),
        "palette": ("uniform_texel_buffer", 1),
        "history": ("storage_texel_buffer", 1),
        "behind": ("input_attachment", 1),
        "materials": ("storage_buffer", 0),
    }
    assert (by_name(variables)["materials"].size, by_name(variables)["colour"].location) == (16, 0)


def test_a_buffer_block_is_a_writable_storage_buffer():
    ticket = by_name(reflect(assembled("opengl_counter.spvasm")).variables)["ticket"]
    assert (ticket.storage_class, ticket.descriptor, ticket.writable) == ("Uniform", "storage_buffer", True)


def test_a_type_that_points_to_itself(shader):
    reflection = reflect(shader("linked_list.comp"))
    (node,) = reflection.pointees
    assert [(member.type, member.offset, member.size) for member in node.members] == [
        ("ptr<PhysicalStorageBuffer, Node>", 0, 8),
        ("float32", 8, 4),
    ]
    assert reflection.entry_point().push_constant_bytes == 12


def test_opencl_pads_three_component_vectors():
    assert by_name(reflect(assembled("opencl_spaces.spvasm")).variables)["scratch"].size == 16


def test_what_the_grammar_lacks_shows_as_numbers():
    reflection = reflect(newer_than_the_grammar())
    (heap,) = reflection.variables
    assert reflection.capabilities == ("Shader", "60001")
    assert (heap.name, heap.storage_class, heap.type, heap.size, heap.used) == ("heap", "60004", "%901", None, True)


def nested(levels, members):
    structures = [f"%s{n + 1} = OpTypeStruct" + f" %s{n}" * members for n in range(levels)]
    variable = [f"%pointer = OpTypePointer Private %s{levels}", "%deep = OpVariable %pointer Private"]
    return compute(declarations="\n".join(["%s0 = OpTypeInt 8 0", *structures, *variable]))


def test_the_nesting_limit():
    assert json.dumps(reflect(nested(255, 1)).to_dict(), indent=1).count('"members"') == 256
    with pytest.raises(InvalidModuleError, match=r"at word \d+, types nest beyond the limit of 255"):
        reflect(nested(256, 1))


def test_types_that_double_at_each_level_are_refused():
    with pytest.raises(InvalidModuleError, match="limit of 250,000"):
        reflect(nested(60, 2))


def test_a_structure_that_holds_itself_has_no_size():
    data = compute(declarations="%9 = OpTypeStruct %9\n%p = OpTypePointer Private %9\n%v = OpVariable %p Private")
    (variable,) = reflect(data).variables
    assert (variable.size, variable.members[0].type) == (None, "%9")
