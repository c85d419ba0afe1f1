"""Turns fusion groups, copies and launches into the steps of a plan, and collects their kernels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple, TypeAlias

from spvkit.base.dtypes import Number
from spvkit.base.images import ImageView
from spvkit.base.location import UNKNOWN, Location
from spvkit.base.target import Target
from spvkit.compiler import grid
from spvkit.compiler.natives import natives_of
from spvkit.compiler.options import Options
from spvkit.compiler.proofs import Proof
from spvkit.compiler.tensor.buffers import nbytes
from spvkit.compiler.tensor.fusion import Group, extents_of
from spvkit.compiler.tensor.launched import Launched
from spvkit.compiler.tensor.pieces import pieces
from spvkit.compiler.tensor.plan import Input, Plan, Scalar, Step
from spvkit.compiler.tensor.recipe import Recipe
from spvkit.compiler.tensor.scalar_code import Place
from spvkit.compiler.tensor.scheduling import Variant, variants
from spvkit.compiler.tensor.traits import EXPENSIVE
from spvkit.ir.affine import variable
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, LengthValue, Op, Value
from spvkit.ir.lengths import fixed, may_be_empty, minimum, nonempty, varies
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.scalar_ops import FLOAT_FUNCTIONS, POW
from spvkit.ir.types import ImageType, MemoryType, SamplerType, TensorType
from spvkit.kernels.report_layout import THREADS, Site
from spvkit.kernels.schedules.registry import family_for
from spvkit.tensor.indexed_ops import SCAN, SCATTER
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import CONTRACTIONS, MAP, REDUCE, VIEW, depth_of, tensor_of
from spvkit.tensor.shapes import require_int32

Kernel: TypeAlias = tuple[Recipe | Launched, Options]


class Trial(NamedTuple):
    """One way to run a group by itself. The last of the plan's inputs is what it writes."""

    plan: Plan
    kernels: list[Kernel]


Tuner: TypeAlias = Callable[[str, Callable[[], Trial], Mapping[str, Trial]], str]
"""Takes a name, the plain variant, and the variants by label with the usual one first. Gives the best one's label."""

LEAST_TO_TUNE = 1 << 20
"""In operations and bytes. Below it, a kernel's time is mostly that of its launch."""


class Steps:
    """Each method adds dispatches, and gives their numbers."""

    def __init__(
        self, name: str, scalars: Sequence[Value], target: Target, options: Options, tuner: Tuner | None = None
    ) -> None:
        self.name, self.target, self.options, self.tuner = name, target, options, tuner
        self.family = family_for(target, options.schedule)
        self.scalars = {scalar: position for position, scalar in enumerate(scalars)}
        self.kernels: dict[Kernel, int] = {}
        self.steps: list[Step] = []
        self._named: dict[Recipe, Recipe] = {}

    def group(self, group: Group, places: Mapping[Value, Place]) -> range:
        if extents := may_be_empty(extents_of(*group.ops, *filter(None, [group.root.op]))):
            return self._unless_empty(group, places, extents)
        first = len(self.steps)
        for piece, own in pieces(group, places, self.target, only_if_needed=bool(self.tuner)):
            self._piece(piece, own, is_cut=own is not places)
        return range(first, len(self.steps))

    def _piece(self, group: Group, places: Mapping[Value, Place], is_cut: bool) -> range:
        # A GPU's scans have rows too long for the plain schedule, which is hardly shorter.
        is_shared_scan = self.family == "gpu" and group.rooted_in(SCAN)
        family = "plain" if self._is_bulky(group) and not is_shared_scan else self.family
        found = variants(group, places, self.target, family, self.options.dynamic_sizes)
        chosen = next(found)
        # The order of a scatter's writes differs from run to run, so its variants cannot be compared.
        is_fixed = is_cut or family == "plain" or chosen.code.is_general or group.rooted_in(SCATTER)
        if self.tuner and not is_fixed and _operations(group) + _traffic(group) >= LEAST_TO_TUNE:
            label = self._tuned(self.tuner, group, places, family)
            chosen = next(variant for variant in (chosen, *found) if variant.label == label)
        return self._scheduled(chosen, family, is_cut)

    def _unless_empty(self, group: Group, places: Mapping[Value, Place], extents: Sequence[Any]) -> range:
        """No schedule need know of the length 0, since its dispatch then has no workgroups."""
        with nonempty(extents):
            numbers = self.group(group, places)
        runs = reduce(minimum, {id(extent): extent for extent in extents}.values(), 1)
        for at in numbers:
            x, y, z = self.steps[at].groups
            y, z = (count * runs if varies(count) else count for count in (y, z))
            self.steps[at] = self.steps[at]._replace(groups=(x * runs, y, z))
        return numbers

    def _tuned(self, tuner: Tuner, group: Group, places: Mapping[Value, Place], family: str) -> str:
        tensors = [*group.loads, group.root]
        apart = {tensor: Place(slot, "", pages=places[tensor].pages) for slot, tensor in enumerate(tensors)}
        inputs = tuple(Input("", tensor.dtype, tensor_of(tensor).size, tensor is group.root) for tensor in tensors)
        scalars = tuple(Scalar(scalar.name, scalar.dtype) for scalar in self.scalars)

        def trials(family: str) -> Iterator[tuple[str, Trial]]:
            for variant in variants(group, apart, self.target, family, self.options.dynamic_sizes):
                alone = Steps("trial", list(self.scalars), self.target, self.options._replace(reports_faults=False))
                alone._scheduled(variant, family)
                plan = Plan(inputs, scalars, (), tuple(alone.steps), (), page_bytes=self.target.page_bytes)
                yield variant.label, Trial(plan, list(alone.kernels))

        usual, *others = by_label = dict(trials(family))
        name = f"{self.name}_{usual.partition(',')[0]}"
        return tuner(name, lambda: next(trials("plain"))[1], by_label) if others else usual

    def _scheduled(self, variant: Variant, family: str, is_cut: bool = False) -> range:
        _, dispatch, code, hooks = variant
        group, places = code.group, code.places
        output = places[group.root].slot
        names = [
            name or ("out" if slot == output else f"in{at}")
            for at, (slot, (name, _)) in enumerate(code.buffers.items())
        ]
        recipe = Recipe(
            f"{self.name}_{variant.name}",
            dispatch.function,
            tuple((hooks | fixed(dispatch.parameters)).items()),
            int(dispatch.workgroup_size),
            None if self.options.dynamic_sizes or varies(dispatch.groups) else dispatch.groups,
            tuple(zip(names, (dtype for _, dtype in code.buffers.values()), strict=True)),
            tuple((name, dtype) for name, dtype, _ in code.scalars),
            tuple(code.nodes),
            code.by_address(self.target) and family == "software",
        )
        # Equal layers of a network differ only in the names of their weights, and share the first one's kernel.
        recipe = self._named.setdefault(recipe._replace(buffers=tuple(("", t) for _, t in recipe.buffers)), recipe)
        by_slot = {places[tensor].slot: places[tensor] for tensor in (*group.loads, group.root)}
        starts = tuple(by_slot[slot].first_element * dtype.itemsize for slot, (_, dtype) in code.buffers.items())
        return self._add(
            (recipe, self.options._replace(source=False, strip=False)),
            [by_slot[slot] for slot in code.buffers],
            {name: source for name, _, source in code.scalars},
            dispatch.groups,
            [op.location for op in group.ops],
            operations=_operations(group),
            traffic=_traffic(group),
            sites=tuple(map(self._site, code.checks)),
            starts=starts * is_cut,
        )

    def _site(self, check: Op) -> Site:
        place = None if self.options.strip or check.location == UNKNOWN else check.location
        return Site("check", check.attributes["text"], (check.results[0].dtype,) * 2, place, check.attributes["error"])

    def copy(self, tensor: Value, source: Place, target: Place) -> range:
        size = tensor_of(tensor).size
        if not size:
            return range(0)
        root = Builder()(VIEW, tensor, **contiguous((size,))._asdict())
        group = Group(root, size, variable(0, 0, size - 1), loads={tensor: set()})
        return self.group(group, {tensor: source, root: target})

    def launch(self, op: Op, operands: Sequence[Value], places: Mapping[Value, Place]) -> range:
        """`operands` has the results in place of the tensors that it writes."""
        code, groups = op.attributes["kernel"], op.attributes["groups"]
        buffers: list[Value] = []
        compiled_in, loaded, views, samplers = [], [], [], list[int]()
        scalars: dict[str, Value | Number] = {}
        pairs = zip(code.function.body.arguments, op.attributes["arguments"], strict=True)
        for position, (parameter, given) in enumerate((parameter, operands[at]) for parameter, at in pairs):
            if isinstance(parameter.type, ImageType | SamplerType):
                bound = sum(places[buffer].pages for buffer in buffers) + len(samplers)
                views.append(
                    (bound, _view(parameter.type, [operands[at] for at in op.attributes["arguments"][position:]]))
                )
            if isinstance(parameter.type, SamplerType):
                samplers.append(len(buffers) + len(samplers))
            elif isinstance(given.type, TensorType):
                buffers.append(given)
                loaded += [position] * (not isinstance(parameter.type, MemoryType))
            elif isinstance(given, LengthValue):
                scalars[parameter.name] = given.number
            elif not isinstance(given, Constant):
                scalars[parameter.name] = given
            elif self._is_compiled_in(parameter, given, "has_tiles" in code.function.attributes):
                compiled_in.append((position, given.bits))
            else:
                scalars[parameter.name] = given.dtype.passed(given.number)
        for buffer in buffers:
            require_int32(tensor_of(buffer).size, f"the kernel {code.function.name}", op.location)
        options = self.options._replace(fast_math=code.fast_math, schedule=None, dynamic_sizes=False)
        scalars.update(zip(THREADS, op.attributes.get("threads", ()), strict=False))
        (proof, reads_grid_size), is_indirect = _analysed(code.function), grid.is_indirect(code.function)
        constants = zip(code.function.body.arguments, (operands[at] for at in op.attributes["arguments"]), strict=True)
        known = {parameter: given.number for parameter, given in constants if isinstance(given, Constant)}
        is_open = is_indirect or varies(groups, op.attributes.get("threads"))
        may_fail = proof.is_needed and (is_open or not proof.holds(groups, op.attributes["threads"], known))
        options = options._replace(split_grid=reads_grid_size, reports_faults=may_fail)
        return self._add(
            (Launched(code, tuple(compiled_in), tuple(loaded)), options),
            [places[buffer] for buffer in buffers],
            scalars,
            groups,
            [op.location],
            operations=prod(groups) * prod(code.function.attributes["workgroup_size"]),
            traffic=sum(map(nbytes, set(buffers))),
            samplers=samplers,
            is_hand_written=True,
            views=tuple(views),
        )

    def _is_compiled_in(self, parameter: Value, given: Constant, has_tiles: bool) -> bool:
        """An array that is known to start its binding can have wide accesses. A saved constant is one word."""
        is_start = parameter.name.endswith(".offset") and not given.number
        # Tiles need the lengths and strides too.
        is_layout = has_tiles and re.search(r"\.(offset|shape\d+|stride\d+)$", parameter.name) is not None
        return is_start or ((is_layout or not given.dtype.is_basic) and not self.options.dynamic_sizes)

    def _add(
        self,
        kernel: Kernel,
        places: Sequence[Place],
        members: Mapping[str, Value | Number],
        groups: grid.Grid,
        locations: Sequence[Location],
        operations: int,
        traffic: int,
        samplers: Sequence[int] = (),
        **fields: Any,
    ) -> range:
        splits = kernel[1].split_grid or grid.exceeds(groups, self.target)
        pages = tuple(place.pages for place in places)
        pages *= max(pages, default=0) > 1
        by_parameter = list(pages)
        for position in samplers if pages else ():
            by_parameter.insert(position, 1)
        options = kernel[1]._replace(split_grid=splits, pages=tuple(by_parameter))
        number = self.kernels.setdefault((kernel[0], options), len(self.kernels))
        constants = {name: source for name, source in members.items() if not isinstance(source, Value)}
        scalars = {name: self.scalars[source] for name, source in members.items() if isinstance(source, Value)}
        slots, first = tuple(place.slot for place in places), len(self.steps)
        lines = () if self.options.strip else tuple(sorted(set(locations) - {UNKNOWN}, key=lambda place: place[:3]))
        for piece, more in grid.pieces(groups, self.target) if splits else [(groups, {})]:
            work = [n if piece is groups else grid.share(n, piece, groups) for n in (operations, traffic)]
            self.steps.append(
                Step(number, slots, piece, constants | more, scalars, work[0], work[1], lines, pages, **fields)
            )
        return range(first, len(self.steps))

    def _is_bulky(self, group: Group) -> bool:
        """Whether its ops become so much code that a schedule's unrolled copies would take too long to compile."""
        natives = natives_of(self.target, self.options)
        for op in group.ops:
            for dtype in {value.dtype.part for value in (*op.operands, *op.results)}:
                is_function = op.definition is MAP and REGISTRY[op.attributes["op"]] in (*FLOAT_FUNCTIONS, POW)
                is_long = not natives.has(dtype) and (dtype.is_float or op.attributes.get("op") in EXPENSIVE)
                if dtype.bits == 64 and op.definition is not VIEW and (is_function or is_long):
                    return True
        return any(op.results[0].dtype.is_complex and op.definition is not VIEW for op in group.ops)


@lru_cache(maxsize=256)
def _analysed(kernel: Function) -> tuple[Proof, bool]:
    """A factorization launches one kernel a thousand times."""
    return Proof(kernel), grid.reads_grid_size(kernel)


def _view(type: ImageType | SamplerType, arguments: Sequence[Any]) -> ImageView | int:
    """From the arguments that start with its own. An image's first level and its number of levels follow it."""
    if isinstance(type, SamplerType):
        return int(arguments[0].number)
    return ImageView(type.dimension, arguments[1].number, arguments[2].number)


def _traffic(group: Group) -> int:
    return group.size * group.root.dtype.itemsize + _share(group, sum(map(nbytes, group.loads)))


def _share(group: Group, amount: int) -> int:
    return grid.share(amount, group.piece.shape, group.piece.whole) if group.piece else amount


def _operations(group: Group) -> int:
    """Arithmetic on elements, counting a multiply-add as two."""
    total = 0
    for op in group.ops:
        if op.definition in CONTRACTIONS:
            total += 2 * tensor_of(op.results[0]).size * depth_of(op)
        elif op.definition in (MAP, REDUCE, SCAN):
            total += tensor_of(op.operands[0]).size
        elif op.definition is SCATTER and op.attributes["combine"]:
            total += tensor_of(op.operands[1]).size
    return _share(group, total)
