import functools
import shutil
import subprocess

import pytest
from spirv.samples import SHADERS, assembled


@pytest.fixture(scope="session")
def needs(unavailable):
    def check(program):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")

    return check


@pytest.fixture(scope="session")
def shader(needs, tmp_path_factory):
    """Gives the binary of a file in shaders/; any options go to glslang."""
    output = tmp_path_factory.mktemp("shaders") / "module.spv"

    @functools.cache
    def build(name, *options):
        if name.endswith(".spvasm"):
            return assembled(name)
        needs("glslangValidator")
        command = ["glslangValidator", "-V", "--target-env", "vulkan1.2", *options, name, "-o", output]
        subprocess.run(command, cwd=SHADERS, check=True)
        return output.read_bytes()

    return build
