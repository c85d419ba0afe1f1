"""A compiled tensor function, as data: dispatches over numbered buffer slots."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from spvkit.base.dtypes import DType, Number
from spvkit.base.images import ImageView
from spvkit.base.location import Location
from spvkit.compiler.grid import Grid
from spvkit.ir.lengths import value_of
from spvkit.kernels.report_layout import Site


@dataclass(frozen=True)
class Varying:
    """It stands in a plan for a size or a constant that differs from call to call."""

    position: int
    """Among a call's lengths."""
    example: int
    """In the call that was compiled. Any other takes as many bindings."""
    most: int = 2**31 - 1
    """A bound, for estimates."""


def example_of(size: int | Varying) -> int:
    return size.example if isinstance(size, Varying) else size


def with_examples(item: Any) -> Any:
    """A plan or a part of one, as it is in the call that was compiled."""
    if type(item) is dict:
        return {key: with_examples(value) for key, value in item.items()}
    if isinstance(item, tuple):
        return tuple.__new__(type(item), map(with_examples, item))
    return item.example if isinstance(item, Varying) else value_of(item)


class Input(NamedTuple):
    """An array that the caller binds. Inputs have the first slots."""

    name: str
    dtype: DType
    elements: int
    """Those from the first that it reaches to the last."""
    written: bool = False
    base_offset: int | None = None
    """The scalar that gives its distance from the start of its binding, in units of `alignment` elements."""
    alignment: int = 1


class Scalar(NamedTuple):
    name: str
    dtype: DType


class Step(NamedTuple):
    """One dispatch. Each must see all that earlier ones wrote."""

    kernel: int
    slots: tuple[int, ...]
    """In binding order."""
    groups: Grid
    constants: dict[str, Number]
    """The push constants whose values are fixed, by member name. The module may lack some."""
    scalars: dict[str, int]
    """The other push constants: for each member, the position of the plan's scalar that it takes."""
    operations: int = 0
    traffic: int = 0
    """The bytes of the tensors that it reads and writes."""
    lines: tuple[Location, ...] = ()
    pages: tuple[int, ...] = ()
    """If a slot is larger than one binding: for each slot, how many consecutive pages of it are bound."""
    is_hand_written: bool = False
    """Then `operations` counts only its invocations."""
    sites: tuple[Site, ...] = ()
    """In place of the module's own, which have no paths, and know nothing of this use of it."""
    views: tuple[tuple[int, ImageView | int], ...] = ()
    """By binding: what an image's slot shows, or an encoded sampler, which has no slot."""
    starts: tuple[int, ...] = ()
    """If it binds only windows of its slots: for each, the bytes that are skipped."""


class Branch(NamedTuple):
    truth: int
    """The slot whose first byte decides."""
    then: Flow
    otherwise: Flow


class Loop(NamedTuple):
    test: Flow
    truth: int
    body: Flow
    swaps: tuple[tuple[int, int], ...]
    """Pairs of temporaries of one size that change places after each iteration, which saves copying what it carries."""
    iterations: int | None = None
    """If it is known, the test need not run, and nothing waits for the device."""


Flow: TypeAlias = tuple[int | Branch | Loop, ...]
"""A number stands for that step."""


class Plan(NamedTuple):
    inputs: tuple[Input, ...]
    scalars: tuple[Scalar, ...]
    buffers: tuple[int, ...]
    """The bytes of each slot after the inputs. A call allocates these; a temporary's is reused once it is dead."""
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    """Their slots, each holding one contiguous tensor and nothing else during the call."""
    flow: Flow | None = None
    """None where the steps just run in order."""
    page_bytes: int = 1 << 32
    """No binding is longer."""
    open_ended: tuple[int, ...] = ()
    """The kernels with a `while` of the user's own, whose iterations nothing bounds."""
    prefix: str = ""
    """The function's name, if its generated modules lack it since other functions share them."""

    @property
    def sizes(self) -> list[int]:
        """The bytes of every slot, in the call that was compiled."""
        inputs = (example_of(input.elements) * input.dtype.itemsize for input in self.inputs)
        return [*inputs, *map(example_of, self.buffers)]
