"""The public names and signatures are those of public_names.txt. SPVKIT_UPDATE_SNAPSHOTS=1 rewrites it.

A line that goes from that file, or changes but for a new optional parameter, breaks somebody's program.
"""

import inspect
import os
import pkgutil
import re
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import spvkit as sk

PINNED = Path(__file__).with_name("public_names.txt")
REFERENCE = "".join(page.read_text(encoding="utf-8") for page in PINNED.parents[1].glob("docs/reference/*.rst"))
DOCUMENTED = {
    attrgetter(name)(sk): re.findall(r"\w+", members)
    for name, members in re.findall(r"autoclass:: spvkit\.([\w.]+).*\n +:members:([\w,\s]+)", REFERENCE)
}
"""A class's other members are for spvkit's own use."""


def signature(function):
    try:
        found = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def lines(name, value):
    if sk._homes().get(name[3:]) == "numpy":
        yield name
    elif isinstance(value, ModuleType):
        for member in sorted(value.__all__):
            yield from lines(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value) and not issubclass(value, BaseException):
        yield f"class {name}"
        own = [base for base in reversed(value.__mro__) if base.__module__.startswith("spvkit")]
        for member, part in sorted({key: part for base in own for key, part in vars(base).items()}.items()):
            if member in DOCUMENTED.get(value, ()):
                yield f"{name}.{member}{signature(getattr(value, member)) if not isinstance(part, property) else ''}"
    else:
        yield name + (signature(value) if inspect.isfunction(value) else "")


def test_the_public_names_are_pinned():
    roots = {"sk": sk, "sk.onnx": sk.onnx, "sk.mlir": sk.mlir}
    actual = [line for name, module in roots.items() for line in lines(name, module)]
    if os.environ.get("SPVKIT_UPDATE_SNAPSHOTS"):
        PINNED.write_text("\n".join(actual) + "\n", encoding="utf-8")
    assert actual == PINNED.read_text(encoding="utf-8").splitlines()


def test_no_subpackage_takes_the_name_of_a_public_function():
    """Importing it would replace the function."""
    inner = {module.name for module in pkgutil.iter_modules(sk.__path__)}
    assert {name for name in inner & set(sk.__all__) if sk._homes()[name] != "spvkit"} == set()
