"""Images in the interpreter, with the filtering of the Vulkan specification's chapter on textures."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from spvkit.base.images import ADDRESS_MODES, BORDERS, FACES, Dimension, Format, ImageView, SamplerState
from spvkit.interpreter import atomics
from spvkit.interpreter.frames import Access, Frame, Memory, Pointer
from spvkit.interpreter.invocations import Array
from spvkit.interpreter.races import Kind
from spvkit.ir import texels
from spvkit.ir.core import Op
from spvkit.ir.image_ops import CHANNELS, GATHER, SAMPLE
from spvkit.ir.memory_ops import split_bounds
from spvkit.ir.opdef import REGISTRY

if TYPE_CHECKING:
    from spvkit.interpreter.machine import Machine

_BORDER_COLOURS = dict(zip(BORDERS, ((0, 0, 0, 0), (0, 0, 0, 1), (1, 1, 1, 1)), strict=True))
_FACE_AXES = np.array([
    [(0, 0, -1), (0, -1, 0), (1, 0, 0)], [(0, 0, 1), (0, -1, 0), (-1, 0, 0)],
    [(1, 0, 0), (0, 0, 1), (0, 1, 0)], [(1, 0, 0), (0, 0, -1), (0, -1, 0)],
    [(1, 0, 0), (0, -1, 0), (0, 0, 1)], [(-1, 0, 0), (0, -1, 0), (0, 0, -1)],
])  # fmt: skip
"""For each face of a cube, the directions of its x, its y and its centre."""


class Texels:
    """All the levels of one image, end to end. Each element of its memory is a texel."""

    def __init__(self, format: Format, levels: Sequence[Array], sizes: Sequence[tuple[int, ...]]) -> None:
        """`sizes` counts layers as the axis after a layer's own."""
        self.format, self.sizes = format, np.array(sizes)
        self.stored = np.concatenate([level.reshape(-1, format.width) for level in levels])
        self.starts = np.cumsum([0, *map(prod, sizes)])
        self.memory = Memory(self.stored.view(f"V{self.stored[0].nbytes}")[:, 0], len(self.stored))


class BoundImage:
    """What a value of an image's type holds."""

    def __init__(self, image: Texels, view: ImageView, dimension: Dimension, name: str, is_storage: bool) -> None:
        self.image, self.view, self.dimension, self.name, self.memory = image, view, dimension, name, image.memory
        self.format = image.format.without_srgb if is_storage else image.format

    def places(self, indices: Sequence[Array], level: Array) -> Array:
        level = level + self.view.first_level
        (width, height, _), (x, y, z) = self.image.sizes[level].T, (*indices, 0, 0)[:3]
        return self.image.starts[level] + (z * height + y) * width + x

    def access(self, frame: Frame, places: Array) -> Access:
        return Access(Pointer(self.memory, self.memory.elements, self.memory.length, self.name), frame, places)

    def read(self, places: Array) -> Array:
        return texels.decoded(self.image.stored[places], self.format)


def _access(machine: Machine, op: Op, frame: Frame, kind: Kind) -> tuple[BoundImage, Access]:
    image, frame = frame[op.operands[0]], machine.within_bounds(op, frame)
    *indices, level = map(frame.lanes, op.operands[1:5])
    machine.note_access(op, access := image.access(frame, image.places(indices, level)), kind)
    return image, access


def on_image_load(machine: Machine, op: Op, frame: Frame) -> list[Any]:
    image, access = _access(machine, op, frame, "read")
    return [machine.widened(op, frame, access, channel) for channel in image.read(access.places).T]


def on_image_store(machine: Machine, op: Op, frame: Frame) -> list[Any]:
    image, access = _access(machine, op, frame, "write")
    rgba = np.stack(list(map(access.frame.lanes, op.operands[5 : 5 + CHANNELS])), -1)
    image.image.stored[access.places] = texels.encoded(rgba, image.format)
    return []


def on_image_atomic(machine: Machine, op: Op, frame: Frame) -> list[Any]:
    (image, access), kind = _access(machine, op, frame, "atomic"), op.attributes.get("kind")
    combine = getattr(atomics, kind or "compare_exchange", None) or REGISTRY[str(kind)].numpy
    operands = map(access.frame.lanes, split_bounds(op.definition, op.operands)[0][5:])
    assert combine
    old = atomics.update(image.image.stored[:, 0], access.places, combine, *operands)
    return [machine.widened(op, frame, access, old)]


def on_sample(machine: Machine, op: Op, frame: Frame) -> list[Any]:
    sampling = _Sampling(machine, op, frame)
    if op.definition is GATHER:
        corners = [texel for _, texel in sampling.footprint(np.zeros(len(frame.numbers), int), is_linear=True)]
        return [corners[at][:, op.attributes["channel"]].astype(op.results[0].dtype.dtype) for at in (1, 3, 2, 0)]
    wanted = frame.lanes(op.operands[2]) if op.definition is SAMPLE else sampling.level_of_gradients()
    state, level = sampling.state, np.clip(np.nan_to_num(wanted), 0, sampling.image.view.levels - 1)
    lower = np.floor(level) if state.mip_filter else np.ceil(level + 0.5) - 1
    found = sampling.at(lower.astype(int))
    if state.mip_filter and (level > lower).any():
        found += (sampling.at(np.ceil(level).astype(int)) - found) * (level - lower)[:, None]
    return list(found.T.astype(op.results[0].dtype.dtype))


class _Sampling:
    def __init__(self, machine: Machine, op: Op, frame: Frame) -> None:
        self.machine, self.op, self.frame = machine, op, frame
        self.image: BoundImage = frame[op.operands[0]]
        self.state: SamplerState = frame[op.operands[1]]
        dimension = self.dimension = self.image.dimension
        given = [np.nan_to_num(frame.lanes(value)).astype(float) for value in op.operands[-dimension.coordinates :]]
        layers = (
            self.image.image.sizes[0][dimension.rank] // (FACES if dimension.is_cube else 1)
            if dimension.is_array
            else 1
        )
        self.layer = np.clip(np.rint(given.pop()), 0, layers - 1).astype(int) if dimension.is_array else 0
        self.given = given
        self.face: Array = None
        self.face, self.coordinates = _on_cube(np.stack(given, -1)) if dimension.is_cube else (None, given)

    def level_of_gradients(self) -> Array:
        """That at which the longer of the two is one texel."""
        floats = [self.frame.lanes(value) for value in self.op.operands[2 : -self.dimension.coordinates]]
        gradients = np.array(floats, float).reshape(2, self.dimension.gradients, -1)
        size = self.image.image.sizes[self.image.view.first_level][: self.dimension.rank, None]
        with np.errstate(all="ignore"):
            if self.dimension.is_cube:
                axes = _FACE_AXES[self.face]
                place, change = np.einsum("nad,dn->an", axes, self.given), np.einsum("nad,gdn->gan", axes, gradients)
                gradients = (change[:, :2] * place[2] - place[:2] * change[:, 2:]) / (2 * place[2] ** 2)
            return np.log2(np.linalg.norm(gradients * size, axis=1).max(0))

    def at(self, level: Array) -> Array:
        weighted = self.footprint(level, bool(self.state.filter))
        # A texel with no weight has no part, even if it is infinite.
        return sum(np.where(weight[:, None] > 0, weight[:, None] * texel, 0) for weight, texel in weighted)

    def footprint(self, level: Array, is_linear: bool) -> list[tuple[Array, Array]]:
        """The weights and the texels, with the last axis changing fastest."""
        size = self.image.image.sizes[level + self.image.view.first_level].T[: self.dimension.rank]
        scaled = np.clip(np.array(self.coordinates) * size - 0.5 * is_linear, -(2**31), 2**31)
        first = np.floor(scaled)
        found = []
        for steps in product(range(1 + is_linear), repeat=len(size)):
            step = np.array(steps)[:, None]
            weight = np.where(step, scaled - first, 1 - (scaled - first) * is_linear).prod(0)
            indices = first.astype(int) + step + np.array(self.op.attributes["offset"] or [0])[:, None]
            if self.dimension.is_cube:
                texel = self._on_faces(indices if is_linear else np.minimum(indices, size - 1), size, level)
            else:
                texel = self._wrapped(indices, size, level)
            found.append((weight, texel))
        return found

    def _read(self, indices: Sequence[Array], level: Array) -> Array:
        places = self.image.places(indices, level)
        self.machine.note_access(self.op, self.image.access(self.frame, places), "read")
        return self.image.read(places)

    def _wrapped(self, indices: Array, size: Array, level: Array) -> Array:
        inside, is_border = [], np.zeros(len(level), bool)
        for index, length, number in zip(indices, size, self.state[2:5], strict=False):
            mode = ADDRESS_MODES[number]
            if mode == "mirror":
                index = np.minimum(index % (2 * length), (-1 - index) % (2 * length))
            inside.append(index % length if mode == "repeat" else np.clip(index, 0, length - 1))
            is_border |= (mode == "border") & (inside[-1] != index)
        texel, format = self._read([*inside, self.layer], level), self.image.format
        for channel in map("rgba".index, format.channels):
            texel[is_border, channel] = _BORDER_COLOURS[BORDERS[self.state.border]][channel]
        return texel

    def _on_faces(self, indices: Array, size: Array, level: Array) -> Array:
        """A texel past an edge is on the next face. One past a corner is the mean of the three that meet there."""

        def read(x: Array, y: Array) -> Array:
            centre = np.stack([*((2 * np.array([x, y]) + 1) / size - 1), np.ones(len(x))], -1)
            face, coordinates = _on_cube(np.einsum("na,nad->nd", centre, _FACE_AXES[self.face]))
            own = np.clip((np.array(coordinates) * size).astype(int), 0, size - 1)
            return self._read([*own, self.layer * FACES + face], level)

        (x, y), (near_x, near_y) = indices, np.clip(indices, 0, size - 1)
        if not (is_corner := (x != near_x) & (y != near_y)).any():
            return read(x, y)
        mean = (read(near_x, near_y) + read(x, near_y) + read(near_x, y)) / 3
        return np.where(is_corner[:, None], mean, read(x, y))


def _on_cube(directions: Array) -> tuple[Array, list[Array]]:
    """The face that each points at, and the place on it. Of equal components, the last wins."""
    axis = 2 - np.abs(directions[:, ::-1]).argmax(1)
    face = 2 * axis + (directions[np.arange(len(axis)), axis] < 0)
    x, y, major = np.einsum("nad,nd->an", _FACE_AXES[face], directions)
    return face, [np.nan_to_num(part / major) / 2 + 0.5 for part in (x, y)]
