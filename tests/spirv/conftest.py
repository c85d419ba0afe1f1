import shutil

import pytest
from spirv.samples import assembled, compiled


@pytest.fixture(scope="session")
def needs(unavailable):
    def check(program):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")

    return check


@pytest.fixture(scope="session")
def shader(needs):
    """Gives the binary of a file in shaders/; any options go to glslang."""

    def build(name, *options):
        if name.endswith(".spvasm"):
            return assembled(name)
        needs("glslangValidator")
        return compiled(name, *options)

    return build
