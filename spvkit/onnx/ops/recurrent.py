"""RNN, GRU and LSTM: one loop over time, around a cell."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.onnx.ops.control import repeat
from spvkit.onnx.ops.elementwise import ACTIVATIONS
from spvkit.onnx.ops.indexing import reverse_sequence, sequence_lengths, take
from spvkit.onnx.ops.quantized import centred, dequantize, dynamic_quantize
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.values import converted, widened

Activation = Callable[[Array], Array]

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Cell(NamedTuple):
    """One direction's parameters. Its methods take the input's share of the gates and the state."""

    weights: Array
    bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]
    limit: float | None
    couples_gates: int
    resets_last: int
    rounded: Activation
    """What happens to an LSTM's state before it meets the weights."""

    def gate(self, activation: int, x: Array) -> Array:
        return self.activations[activation](x if self.limit is None else sk.clip(x, -self.limit, self.limit))

    def plain(self, x: Array, hidden: Array) -> list[Array]:
        return [self.gate(0, x + hidden @ self.weights.T + self.bias)]

    def gated(self, x: Array, hidden: Array) -> list[Array]:
        size = hidden.shape[1]
        both = self.gate(0, x[:, :-size] + hidden @ self.weights[:-size].T + self.bias[:-size])
        update, reset, weights, bias = both[:, :size], both[:, size:], self.weights[-size:].T, self.bias[-size:]
        recalled = reset * (hidden @ weights + bias) if self.resets_last else (reset * hidden) @ weights + bias
        return [(1 - update) * self.gate(1, x[:, -size:] + recalled) + update * hidden]

    def long_term(self, x: Array, hidden: Array, memory: Array) -> list[Array]:
        gates = (x + self.rounded(hidden) @ self.weights.T + self.bias).reshape(x.shape[0], 4, hidden.shape[1])

        def gate(at: int, seen: Array) -> Array:
            share = gates[:, at]
            return self.gate(0, share if self.peepholes is None else share + self.peepholes.reshape(3, -1)[at] * seen)

        enters = gate(0, memory)
        memory = (1 - enters if self.couples_gates else gate(2, memory)) * memory + enters * self.gate(1, gates[:, 3])
        return [gate(1, memory) * self.activations[2](memory), memory]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Activation]:
    """Each takes the next alpha and beta only if it has such a parameter."""
    remaining = {"alpha": list(alphas), "beta": list(betas)}
    for name in names:
        function = chosen(ACTIVATIONS, name.lower(), "the activation")
        taken = [key for key in inspect.signature(function).parameters if remaining.get(key)]
        yield partial(function, **{key: remaining[key].pop(0) for key in taken})


def _unrolled(
    advance: Callable[..., list[Array]], shares: Array, lengths: Array | None, state: list[Array]
) -> list[Array]:
    def step(iteration: Array, state: list[Array]) -> list[Array]:
        after = advance(take(shares, iteration, 0), *state)
        if lengths is None:
            return [*after, after[0]]
        goes_on = iteration < lengths[:, None]
        return [*(sk.where(goes_on, *pair) for pair in zip(after, state, strict=True)), sk.where(goes_on, after[0], 0)]

    *last, series = repeat(shares.shape[0], step, state)
    return [series, *(last if lengths is None else [sk.where(lengths[:, None] > 0, x, 0) for x in last])]


def _recurrence(
    advance: Callable[..., list[Array]], defaults: tuple[str, ...], states: int, rounded: Activation = lambda x: x
) -> Callable[..., list[Any]]:
    def run(
        x: Array,
        w: Array,
        r: Array,
        biases: Array | None = None,
        lengths: Array | None = None,
        hidden: Array | None = None,
        memory: Array | None = None,
        peepholes: Array | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Any]:
        def time_first(x: Array) -> Any:
            return widened(sk.swapaxes(x, 0, 1) if layout else x)

        def reversed_in_time(x: Array) -> Array:
            return x[::-1] if lengths is None else reverse_sequence(x, lengths)

        series, passes = time_first(x), []
        lengths = None if lengths is None else sequence_lengths(lengths, series.shape[0])
        functions = list(_activations(activations or defaults * 2, activation_alpha, activation_beta))
        for at, backwards in enumerate(chosen(_DIRECTIONS, direction, "the direction")):
            bias = sk.zeros((2, r.shape[1]), series.dtype) if biases is None else widened(biases[at]).reshape(2, -1)
            own = None if peepholes is None else peepholes[at], functions[at * len(defaults) :]
            cell = _Cell(widened(r[at]), bias[1], *own, clip, input_forget, linear_before_reset, rounded)
            blank = sk.zeros((series.shape[1], r.shape[2]), series.dtype)
            state = [blank if given is None else time_first(given)[at] for given in (hidden, memory)[:states]]
            shares = rounded(reversed_in_time(series) if backwards else series) @ widened(w[at]).T + bias[0]
            outputs, *last = _unrolled(partial(advance, cell), shares, lengths, state)
            passes.append([reversed_in_time(outputs) if backwards else outputs, *last])
        stacks = [converted(sk.stack(parts, axis=-3), x.dtype) for parts in zip(*passes, strict=True)]
        return [sk.moveaxis(stack, -2, 0) for stack in stacks] if layout else stacks

    return run


_LSTM = _Cell.long_term, ("sigmoid", "tanh", "tanh"), 2
op("RNN")(_recurrence(_Cell.plain, ("tanh",), states=1))
op("GRU")(_recurrence(_Cell.gated, ("sigmoid", "tanh"), states=1))
op("LSTM")(_recurrence(*_LSTM))
_lstm_on_bytes = _recurrence(*_LSTM, rounded=lambda x: dequantize(*dynamic_quantize(x)))


@op("com.microsoft.DynamicQuantizeLSTM", forwards_to=[_lstm_on_bytes])
def quantized_lstm(x: Array, w: Array, r: Array, *rest: Array, **attributes: Any) -> list[Any]:
    """Its weights are stored transposed, with a scale and a zero point for each direction, or each row of it."""
    *states, w_scale, w_zero, r_scale, r_zero = rest

    def decoded(steps: Array, scale: Array, zero: Array) -> Array:
        return centred(steps.mT, zero.reshape(len(steps), -1, 1)) * scale.reshape(len(steps), -1, 1)

    return _lstm_on_bytes(x, decoded(w, w_scale, w_zero), decoded(r, r_scale, r_zero), *states, **attributes)
