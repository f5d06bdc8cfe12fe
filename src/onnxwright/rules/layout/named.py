"""Named layouts, for those who write converters.

A conversion is a `Transpose` whose doc string says what it converts, so a model is plain ONNX at every moment.
"""

from __future__ import annotations

from enum import Enum

import numpy as np
from onnx import NodeProto

from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import BuildError
from onnxwright.ir import Array, Graph, Node, Patch, Value, attributes
from onnxwright.rewrite import GraphPass, Stage


class Domain(str, Enum):
    """A kind of tensor whose axes have names."""

    Feature = "Feature"
    Filter = "Filter"
    DepthwiseFilter = "DepthwiseFilter"
    Bias = "Bias"
    Matrix = "Matrix"

    @property
    def axes(self) -> str:
        """The letters of the axes, in the order that an encoded value has them."""
        return {"Feature": "NCHW", "Filter": "NCHW", "DepthwiseFilter": "CMHW", "Bias": "C", "Matrix": "HW"}[self.name]


_MARKS = {f"{domain.name}{step}": (domain, step) for domain in Domain for step in ("Encode", "Decode", "Convert")}
"""The doc strings that mark conversions. Two conversions with different layouts merge into a `Convert`."""


def encode(g: GraphBuilder, x: str | Array, domain: Domain | str, layout: str) -> str:
    """The tensor `x`, whose axes are as in `layout`, as a value of the domain. An array becomes an initializer."""
    x = g.init(x) if isinstance(x, np.ndarray) else x
    domain = _checked(g, x, domain, layout)
    return _add(g, x, f"{domain.name}Encode", [layout.index(letter) for letter in domain.axes])


def decode(g: GraphBuilder, v: str, domain: Domain | str, layout: str) -> str:
    """The value `v` of the domain, as a tensor whose axes are as in `layout`."""
    domain = _checked(g, v, domain, layout)
    mark = _mark(g.value(v).producer)
    if mark and mark[1] == "Encode" and mark[0] is not domain:
        raise BuildError(f"{v!r} was encoded in the domain {mark[0].name}, and cannot be decoded from {domain.name}")
    return _add(g, v, f"{domain.name}Decode", [domain.axes.index(letter) for letter in layout])


def _checked(g: GraphBuilder, name: str, domain: Domain | str, layout: str) -> Domain:
    names = list(Domain.__members__)
    if domain not in names:
        hint = suggest(str(domain), names) or f"; there are {', '.join(names)}"
        raise BuildError(f"there is no domain {domain!r}{hint}")
    domain = Domain(domain)
    if not isinstance(layout, str) or sorted(layout) != sorted(domain.axes):
        raise BuildError(f"{layout!r} is no {domain.name} layout, which has each of the letters {domain.axes} once")
    shape = g.shape(name)
    if shape is not None and len(shape) != len(layout):
        raise BuildError(
            f"{name!r} has rank {len(shape)}, but the {domain.name} layout {layout} has rank {len(layout)}"
        )
    return domain


def _add(g: GraphBuilder, x: str, mark: str, perm: list[int]) -> str:
    name: str = g.op.Transpose(x, perm=perm)
    node = g.value(name).producer
    assert node is not None
    node.source = NodeProto(doc_string=mark)
    return name


def _mark(node: Node | None) -> tuple[Domain, str] | None:
    if node is None or node.op != "Transpose" or node.source is None or "perm" not in node.attrs:
        return None
    return _MARKS.get(node.source.doc_string)


class SimplifyDomainConversion(GraphPass):
    """Two conversions of one domain in a row = nothing if their layouts are equal, and otherwise one Transpose"""

    name = "SimplifyDomainConversion"
    stage = Stage.MAIN

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        for node in sorted(filter(_mark, graph.nodes), key=Node.order):
            is_free = node.output.uses and not builder.model.is_kept(node.output)
            if is_free and (merged := _merge(node)):
                builder.commit(Patch(self.name, graph, {node.output: merged}))


def _merge(second: Node) -> Value | None:
    first = second.inputs[0].producer if second.inputs[0] else None
    before, after = _mark(first), _mark(second)
    if first is None or before is None or after is None or before[0] is not after[0]:
        return None
    x, inner, outer = first.inputs[0], first.attrs["perm"], second.attrs["perm"]
    if x is None or not sorted(inner) == sorted(outer) == list(range(len(outer))):
        return None
    perm = tuple([inner[axis] for axis in outer])
    if list(perm) == sorted(perm):
        return x
    result, mark = Value("Transpose", second.graph), NodeProto(doc_string=f"{after[0].name}Convert")
    return Node(
        second.graph, "Transpose", [x], [result], attributes({"perm": perm}), name=second.name, source=mark
    ).output
