import pytest
from spirv.samples import assembled, compute, newer_than_the_grammar


def test_every_file_gets_a_verdict(command):
    files = {"bad.spv": compute(body="OpReturn"), "new.spv": newer_than_the_grammar(), "bon été.spv": compute()}
    status, out, err = command("validate", "absent.spv", *files, files=files)
    assert (status, out) == (1, "bon été.spv: valid for spv1.3\n")
    for verdict in ("cannot read absent.spv", "bad.spv: invalid for spv1.3 at word", "new.spv: too new"):
        assert f"error: {verdict}" in err


def test_target_env(command):
    assert command("validate", "-q", "m.spv", files={"m.spv": assembled("opengl_counter.spvasm")}) == (0, "", "")
    status, _, err = command("validate", "--target-env", "vulkan1.1", "m.spv")
    assert status == 1
    assert "m.spv: invalid for vulkan1.1" in err


def test_a_flag_loosens_a_rule(command):
    files = {"m.spv": compute(modes="LocalSizeId %one %one %one", declarations="%one = OpConstant %uint 1")}
    assert command("validate", "--target-env", "vulkan1.1", "m.spv", files=files).status == 1
    assert command("validate", "--target-env", "vulkan1.1", "--allow-localsizeid", "m.spv").status == 0


@pytest.mark.device
def test_a_device_adds_its_limits(command):
    files = {"small.spv": compute(), "wide.spv": compute(modes="LocalSize 100000 1 1")}
    assert command("validate", *files, files=files).status == 0
    status, out, err = command("validate", "--device", *files)
    device = out.strip().partition(" on ")[2]
    assert status == 1
    assert out.startswith("small.spv: valid for vulkan1.")
    assert f"wide.spv: cannot run on {device}:\n  main needs a workgroup of 100000x1x1, but {device} allows" in err
