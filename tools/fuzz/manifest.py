"""A saved program's manifest. One that is accepted must survive being printed, bound to arguments and saved again."""

from __future__ import annotations

import json
import random
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import atheris
import numpy as np

from spvkit.api.array.trees import unflatten
from spvkit.api.programs.parameters import Fixed
from spvkit.api.programs.saved.folder import MANIFEST, digest_of
from spvkit.api.programs.saved.reader import read_program
from spvkit.api.programs.saved.writer import save
from spvkit.base.errors import Error
from spvkit.base.target import named_target
from spvkit.runtime.storage import Operand

ROOT = Path(__file__).resolve().parents[2]
SAMPLE, SCRATCH = ROOT / "tests" / "api" / "saved_v1", ROOT / "build" / "fuzz" / "manifest"
FOLDER = Path(shutil.copytree(SAMPLE, SCRATCH / "program", dirs_exist_ok=True))
TARGET = named_target("vulkan1.1")
EDGES = (0, 1, -1, 2**31, 2**32 - 1, 2**64, 0.5, float("nan"), True, None, "", "\x1b\ud800", "..", [], {})
WORDS = ("scalar", "tuple", "list", "float", "bytes", "dtype", "numpy.int8", "uint32", "fields", "name", "word")


def seeds() -> Iterator[bytes]:
    yield (SAMPLE / MANIFEST).read_bytes()


def run(data: bytes) -> None:
    (FOLDER / MANIFEST).write_bytes(data)
    try:
        compiled, modules, parameters, needs = read_program(FOLDER, lambda: TARGET)
    except Error as error:
        assert b"\x1b" not in error.message.encode(), "text from a manifest reached the terminal unescaped"
        raise
    values = iter([_example(leaf.kind) for leaf in parameters.leaves])
    parameters.bind((), {name: unflatten(structure, values) for name, structure, _ in parameters.parameters})
    unflatten(compiled.routing.structure, iter(compiled.routing.results))
    save(SCRATCH / "again", compiled, modules, parameters, needs)
    try:
        again = read_program(SCRATCH / "again", lambda: TARGET)
    except Error as error:
        raise AssertionError(error.message) from error
    assert again.compiled.plan.steps == compiled.plan.steps or "nan" in repr(compiled.plan.steps)


def _example(kind: Any) -> Any:
    if isinstance(kind, Operand):
        return np.broadcast_to(kind.dtype(0), kind.layout.shape)
    return kind if isinstance(kind, Fixed) else False


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly edits whole values and mends the digest, as an attacker would."""
    chance = random.Random(seed)
    if chance.random() < 0.1:
        return bytes(atheris.Mutate(data, max_size))
    try:
        manifest = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        manifest = {}
    manifest = manifest or json.loads(next(seeds()))
    places = list(_places(manifest))
    holder, key = chance.choice(places)
    alike = [(h, k) for h, k in places if k == key or chance.random() < 0.01]
    source, source_key = chance.choice(alike)
    value = json.loads(json.dumps(chance.choice((source[source_key],) * 3 + (chance.choice((*EDGES, *WORDS)),) * 2)))
    match chance.randrange(8):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.insert(key, value)
        case 1:
            holder[chance.choice(WORDS)] = value
        case _:
            holder[key] = value
    return json.dumps(manifest | {"digest": digest_of(manifest)}).encode()[:max_size]


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
