"""The binary reader, and every view that is built on it."""

from __future__ import annotations

import json
import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import atheris

from spvkit.api.modules.module import Module
from spvkit.api.modules.slots import arguments_of
from spvkit.api.programs.saved.interfaces import interface_of
from spvkit.base.target import named_target
from spvkit.spirv import binary
from spvkit.spirv.grammar import core
from spvkit.spirv.graph import control_flow_graph
from spvkit.spirv.listing import Listing
from spvkit.spirv.operands import shape
from spvkit.spirv.reflection import Reflection
from spvkit.spirv.requirements import problems
from spvkit.spirv.rewrite import allow_aliasing, for_driver
from spvkit.spirv.summary import summary
from spvkit.spirv.tools import assemble, first_unknown

SHADERS = Path(__file__).resolve().parents[2] / "shaders"
EDGES = (0, 1, 2, 3, 8, 16, 32, 64, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
OPCODES = tuple(core().by_opcode)


def seeds() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in sorted(SHADERS.parent.glob("tests/api/saved_v1/*.spv")))
    for path in sorted(SHADERS.iterdir()):
        if path.suffix == ".spvasm":
            yield assemble(path.read_text(encoding="utf-8"))
        elif path.suffix != ".md" and shutil.which("glslangValidator"):
            for debug in ((), ("-g",), ("-gVS",)):
                with tempfile.TemporaryDirectory() as folder:
                    output = Path(folder, "seed.spv")
                    command = ["glslangValidator", "-V", *debug, "--target-env", "vulkan1.2", path, "-o", output]
                    if subprocess.run(command, capture_output=True, check=False).returncode == 0:
                        yield output.read_bytes()


def run(data: bytes) -> None:
    module = binary.read(data)
    text = "\n".join([*Listing(module).lines(with_source=True), *control_flow_graph(module, with_source=True)])
    text += "\n".join(summary(module, "fuzzed"))
    assert b"\x1b" not in text.encode(), "text from a module reached the terminal unescaped"
    reflection = Reflection(module)
    json.dumps(reflection.to_dict(), allow_nan=False)
    problems(reflection, named_target("vulkan1.1"), None, {constant.id: 3 for constant in reflection.spec_constants})
    first_unknown(module)
    allow_aliasing(data)
    for_driver(data)
    for entry in reflection.entry_points[:2]:
        arguments_of(reflection, reflection.narrowed(entry))
    interface_of(Module(data))


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly edits whole instructions: a changed byte usually breaks a word count, and nothing after it is read."""
    chance = random.Random(seed)
    module = binary.read(data) if binary.is_spirv(data) and len(data) >= 20 else None
    if module is None or not module.ops or chance.random() < 0.25:
        return bytes(atheris.Mutate(data, max_size))
    ops = module.ops
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(ops))
        opcode, words = ops[at].opcode, list(ops[at].words)
        word = chance.choice((*EDGES, *chance.choice(ops).words, chance.randrange(200), chance.randrange(200)))
        match chance.randrange(7):
            case 0:
                ops.insert(chance.randrange(len(ops)), ops[at])
                continue
            case 1:
                opcode = chance.choice((chance.choice(OPCODES), chance.randrange(80)))
                words += [word] * (shape(opcode).required - len(words))
            case 2:
                words.append(word)
            case 3:
                words = words[:-1]
            case _ if words:
                words[chance.randrange(len(words))] = word
        ops[at] = ops[at]._replace(opcode=opcode, words=tuple(words))
    return binary.write(module.header, ops)[:max_size]
