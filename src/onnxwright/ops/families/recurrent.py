"""`RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order
from onnxwright.ops.call import Call
from onnxwright.ops.families import activations
from onnxwright.ops.families.products import matmul
from onnxwright.ops.kernels import kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import PRODUCTS, declare

declare("GRU LSTM RNN", PRODUCTS)


Activation = Callable[[Array], Array]
States = tuple[Array, ...]

_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "elu": (activations.elu, {"alpha": 1.0}),
    "hardsigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (activations.leaky_relu, {"alpha": 0.01}),
    "relu": (activations.relu, {}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "sigmoid": (activations.sigmoid, {}),
    "softplus": (activations.softplus, {}),
    "softsign": (activations.softsign, {}),
    "tanh": (np.tanh, {}),
    "thresholdedrelu": (activations.thresholded_relu, {"alpha": 1.0}),
}


# Shapes and axes


@shape_rule("GRU", "LSTM", "RNN")
def infer_recurrent(call: Call) -> list[Type]:
    first, second, _ = call.shape(0, 3)
    directions = 2 if call.attrs.get("direction") == "bidirectional" else 1
    hidden = call.attrs.get("hidden_size") or call.shape(2, 3)[2]
    steps: Shape
    state: Shape
    if call.attrs.get("layout"):
        steps, state = (first, second, directions, hidden), (first, directions, hidden)
    else:
        steps, state = (first, directions, second, hidden), (directions, second, hidden)
    return [tensor_type(call.elem_type, shape) for shape in (steps, state, state)]


@axis_rule("GRU", "LSTM", "RNN")
def recurrent_axes(call: Call, output: Shape) -> Axes:
    batch, states = (0, (0, None, None)) if call.attrs.get("layout") else (2, (None, 2, None))
    inputs = {index: (batch,) if index == 4 else states for index in (0, 4, 5, 6) if call.has(index)}
    return in_fixed_order(inputs, outputs={1: states, 2: states}, rounds=True)


# Kernels


def _activations(names: Any, alphas: Any, betas: Any, clip: float | None) -> Iterator[Activation]:
    """Each function takes the next `alpha` and `beta` only if it has such a parameter."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        bound = partial(function, **{key: next(given[key], value) for key, value in defaults.items()})
        yield bound if clip is None else partial(lambda inner, x: inner(x.clip(-clip, clip)), bound)


def _rnn_cell(gates: Array, states: States, r: Array, bias: Array, functions: list[Activation], **_: Any) -> States:
    return (functions[0](gates + states[0] @ r + bias),)


def _gru_cell(
    gates: Array, states: States, r: Array, bias: Array, functions: list[Activation], *, reset_last: int, **_: Any
) -> States:
    (hidden,), (f, g), size = states, functions, len(r)
    opened = f(gates[:, :-size] + hidden @ r[:, :-size] + bias[:-size])
    update, reset = opened[:, :size], opened[:, size:]
    if reset_last:
        carried = reset * (hidden @ r[:, -size:] + bias[-size:])
    else:
        carried = (reset * hidden) @ r[:, -size:] + bias[-size:]
    return ((1 - update) * g(gates[:, -size:] + carried) + update * hidden,)


def _lstm_cell(
    gates: Array,
    states: States,
    r: Array,
    bias: Array,
    functions: list[Activation],
    peepholes: Any,
    coupled: int,
    **_: Any,
) -> States:
    (hidden, cell), (f, g, h) = states, functions
    take, show, keep, news = (gates + hidden @ r + bias).reshape(len(gates), 4, len(r)).swapaxes(0, 1)
    if peepholes is not None:
        take, keep = take + peepholes[0] * cell, keep + peepholes[2] * cell
    take = f(take)
    cell = (1 - take if coupled else f(keep)) * cell + take * g(news)
    return f(show if peepholes is None else show + peepholes[1] * cell) * h(cell), cell


def _register(op: str, cell: Callable[..., States], default_activations: tuple[str, ...]) -> None:
    @kernel(op, wide=True)
    def layer(
        x: Array,
        w: Array,
        r: Array,
        b: Array | None = None,
        lengths: Array | None = None,
        initial_h: Array | None = None,
        initial_c: Array | None = None,
        p: Array | None = None,
        *,
        direction: str,
        activations: Any = None,
        activation_alpha: Any = (),
        activation_beta: Any = (),
        clip: float | None = None,
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Array, ...]:
        x = x.swapaxes(0, 1) if layout else x
        (steps, batch, _), (directions, width, size), count = x.shape, r.shape, len(default_activations)
        names = activations or default_activations * directions
        functions = list(_activations(names, activation_alpha, activation_beta, clip))
        if op == "LSTM":  # onnxruntime clips the gates, but not the cell state
            functions[2::3] = list(_activations(names, activation_alpha, activation_beta, None))[2::3]
        b = np.zeros((directions, 2 * width), x.dtype) if b is None else b
        finals = [
            np.zeros((directions, batch, size), x.dtype) if given is None else given.swapaxes(0, layout).copy()
            for given in (initial_h, initial_c)[: 2 if op == "LSTM" else 1]
        ]
        y = np.empty((steps, directions, batch, size), x.dtype)
        for way in range(directions):
            gates, states = matmul(x, w[way].T) + b[way, :width], tuple(final[way] for final in finals)
            advance = partial(
                cell,
                r=r[way].T,
                bias=b[way, width:],
                functions=functions[way * count : (way + 1) * count],
                peepholes=None if p is None else p[way].reshape(3, size),
                coupled=input_forget,
                reset_last=linear_before_reset,
            )
            for step in range(steps)[:: -1 if way or direction == "reverse" else 1]:
                after = advance(gates[step], states)
                y[step, way] = after[0]
                if lengths is not None and (ended := step >= lengths).any():
                    y[step, way, ended] = 0
                    after = tuple(np.where(ended[:, None], old, new) for old, new in zip(states, after))
                states = after
            for final, state in zip(finals, states):
                final[way] = state if lengths is None else np.where(lengths[:, None] > 0, state, 0)
        return y.transpose(2, 0, 1, 3) if layout else y, *[final.swapaxes(0, layout) for final in finals]


_register("RNN", _rnn_cell, ("Tanh",))
_register("GRU", _gru_cell, ("Sigmoid", "Tanh"))
_register("LSTM", _lstm_cell, ("Sigmoid", "Tanh", "Tanh"))
