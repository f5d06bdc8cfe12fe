"""The rewrites that suit tract."""

from __future__ import annotations

import re
from copy import deepcopy

from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.build import GraphBuilder
from onnxwright.dim import symbol_name
from onnxwright.ir import Header, Node, Patch, Value
from onnxwright.rewrite import Draft, Rule, Stage, pattern, require
from onnxwright.serde.types import dimension_names, dimensions
from onnxwright.shapes.declared import input_types
from onnxwright.targets.default import rules as default
from onnxwright.targets.hard_swish import RAISE_OPSET

_ENLARGING = ("ConvTranspose", "Resize")


class NameOpenSizes:
    """Each open size of an input gets a name of its own, where it has none or one that promises nothing

    tract refuses an input with an unnamed size, and takes equal names for equal sizes.
    """

    name = "NameOpenSizes"
    stage = Stage.OPSET

    def run(self, builder: GraphBuilder) -> bool:
        inputs, declarations = [(value, value.declared) for value in builder.graph.inputs if value.declared], {}
        taken = {name for _, declared in inputs for name in dimension_names(declared.type)}
        types = input_types(builder.graph)
        for value, declared in inputs:
            named = deepcopy(declared)
            for axis, (entry, size) in enumerate(zip(dimensions(named.type), types[value].shape or ())):
                if (
                    not isinstance(size, int)
                    and symbol_name(size) != entry.dim_param
                    and value not in value.graph.defaults
                ):
                    name = f"{re.sub('[^A-Za-z0-9]', '_', value.name)}_{axis}"
                    while name in taken or name[0].isdigit():
                        name = f"_{name}"
                    taken.add(name)
                    entry.dim_param = name
                    declarations[value] = named
        if declarations:
            header = Header(inputs=builder.graph.inputs, declarations=declarations)
            builder.commit(Patch(self.name, builder.graph, {}, header=header))
        return bool(declarations)


@pattern("Concat(a, b, axis=axis)", opset=10, stage=Stage.SETTLED)
def show_equal_sizes(op: Draft, root: Node, a: Value, b: Value, axis: int) -> Value | None:
    """Concat(Resize(x), skip) = Concat(Resize(x) sliced to the sizes of skip, skip), where only the Concat equates them

    tract must prove such sizes equal, and cannot know that the input's are multiples of 8, say.
    """
    enlarged, skip = (b, a) if made_by(b, *_ENLARGING) else (a, b)
    axes = [at for at, size in enumerate(skip.shape) if at > 1 and at != axis and not isinstance(size, int)]
    if not axes or not made_by(enlarged, *_ENLARGING):
        return None
    cut = op.Slice(enlarged, starts=[0] * len(axes), ends=op.Gather(op.Shape(skip), axes), axes=axes)
    require(cut.shape != enlarged.shape, "the slice would provably take everything, and be removed again")
    return op.rebuild(root, *[cut if value is enlarged else value for value in root.inputs])


@pattern("Range(0, limit, 1)", opset=12, stage=Stage.SETTLED)
def length_from_limit(op: Draft, root: Node, limit: Value) -> dict[Value, Value] | None:
    """The length of Range(0, n) = Max(n, 0), where n depends on data

    tract takes that length for a symbol, and fails if it evaluates the symbol before the `Range` has run.
    """
    if limit.type.values or limit.elem_type != TensorProto.INT64:
        return None
    picks = (node.output for node in root.graph.ordered() if node.op == "Gather")
    lengths = [size for size in picks if size.type.shape == () and size.type.values == root.output.shape]
    return dict.fromkeys(lengths, op.Max(limit, 0)) or None


RULES: dict[str, list[Rule]] = {
    **default.RULES,
    "": [*default.RULES[""], NameOpenSizes(), show_equal_sizes, length_from_limit],
    "opset 14": [RAISE_OPSET],
}
