"""A short notation for the example graphs of patterns, before and after.

    x: T[n,3]                      an input; T is the element type under test, or name one
    w: const float[3,4]            a random constant; `const+` keeps it positive
    t = MatMul(x, w)               calls as in the builder, which also picks the opset's spelling
    y = Mul(t, 2)                  each name that starts with y is an output

`int32([1])` and the like make typed constants; `FLOAT` and the like are element types, and `T` is the one under test.
A graph with subgraphs is written in ONNX's text syntax instead, starting with `main (`.
"""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from support import parse

from onnxwright import GraphBuilder
from onnxwright.analysis.parameters import parameter
from onnxwright.ir import Tensor, dtype_of
from onnxwright.ops.spelling import MOVED, attribute, input_index

_TYPES = {name.lower(): number for name, number in onnx.TensorProto.DataType.items() if number}
_DECLARATION = re.compile(r"(\w+): (const\+? )?(\w+)\[(.*)\]")


class Example(NamedTuple):
    place: str
    pattern: str
    options: dict
    before: str
    after: str

    def listed(self, option, default):
        return self.options[option].split(",") if option in self.options else default


def read_examples():
    for path in sorted((Path(__file__).parent / "rules" / "examples").glob("*.txt")):
        text = path.read_text(encoding="utf-8")
        for found in re.finditer(r"^== (\w+)(.*)\n((?:.*\n)*?)--\n((?:(?!== ).*\n)*)", text, re.M):
            pattern, options, *graphs = found.groups()
            before, after = (re.sub(r"^#.*\n", "", graph, flags=re.M).strip() for graph in graphs)
            place = f"{path.stem}:{text.count(chr(10), 0, found.start()) + 1}"
            yield Example(place, pattern, dict(option.split("=") for option in options.split()), before, after)


class _Names(dict):
    def __init__(self, builder, elem_type):
        super().__init__({name: partial(np.array, dtype=dtype_of(number)) for name, number in _TYPES.items()})
        self.update(onnx.TensorProto.DataType.items(), T=elem_type, np=np, inf=np.inf, nan=np.nan, MAX=2**63 - 1)
        self._builder = builder

    def __missing__(self, name):
        if not name[0].isupper():
            raise KeyError(name)
        return getattr(self._builder.op, name)


def build(text, opset=18, type_name="float"):
    if text.lstrip().startswith(("main", "<")):
        return parse(re.sub(r"\bT\b", type_name, text), opset, 10)
    builder, rng = GraphBuilder(opsets={"": opset}), np.random.default_rng(0)
    names, code = _Names(builder, _TYPES[type_name]), []
    for line in text.splitlines():
        if not (found := _DECLARATION.fullmatch(line)):
            code.append(line)
            continue
        name, const, written, sizes = found.groups()
        elem_type = _TYPES[type_name if written == "T" else written]
        shape = [int(size) if size.isdigit() else size for size in re.findall(r"\w+", sizes)]
        if const:
            dtype = dtype_of(elem_type)
            values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 4, shape)
            names[name] = builder.init(np.asarray(abs(values) + 1 if "+" in const else values).astype(dtype), name)
        else:
            names[name] = builder.inp(name, elem_type, shape)
    exec("\n".join(code), {}, names)
    for name in [name for name in names if name.startswith("y")]:
        value = builder.value(names[name])
        if value.is_output or value.producer is None:
            value = builder.value(builder.op.Identity(value.name))
        builder.model.claim_name(value, name)
        builder.out(name, shape=None if value.type.shape is not None or value.type.element else [None])
    model = builder.to_onnx()
    del model.graph.value_info[:]
    return model


def render(model):
    """A line for each output, as one nested call. Only the names of inputs and of declared constants appear."""
    builder = GraphBuilder(model)
    builder.refresh_shapes()
    return "\n".join(f"{value.name} = {_expression(value, builder.model.opset)}" for value in builder.graph.outputs)


def _expression(value, opset):
    if value is None:
        return "None"
    node = value.producer
    if value.const is not None and (value.const.array().size <= 8 and len(value.const.shape) <= 1):
        return _literal(value.const)
    if value.const is not None:
        return f"const{_literal(value.const.shape)}"
    if node is None:
        return value.name
    moved = {input_index(node.op, name, opset): name for name in MOVED.get(node.op, ())}
    arguments = [_expression(item, opset) for index, item in enumerate(node.inputs) if index not in moved]
    for name in sorted({*node.attrs, *MOVED.get(node.op, ())}):
        found = parameter(node, name, opset)
        is_default = name in node.attrs and node.attrs[name] == attribute(node.op, {}, name, opset)
        if found is not None and (name == "axis" or not is_default):
            arguments.append(f"{name}={_expression(found, opset) if hasattr(found, 'uses') else _literal(found)}")
    for body in node.bodies:
        arguments.append(f"{body.attribute}=({', '.join(_expression(output, opset) for output in body.outputs)})")
    call = f"{node.op}({', '.join(arguments)})"
    return call if len(node.outputs) == 1 else f"{call}[{list(node.outputs).index(value)}]"


def _literal(value):
    if isinstance(value, Tensor):
        value = value.array().tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if value == 2**63 - 1:
        return "MAX"
    return f"{value:.3g}" if isinstance(value, float) else repr(value)
