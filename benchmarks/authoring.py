"""Building a graph with symbolic shapes, and applying a user's pattern, beside onnx.helper and onnxscript."""

from functools import partial

import numpy as np
import onnx
import onnx_ir
import onnxscript
from measure import row, taking_turns
from onnx import TensorProto, helper, numpy_helper
from onnxscript import rewriter

from onnxwright import GraphBuilder, GraphOptimizer, pattern

SHAPE = ["batch", "length", 8]
WEIGHTS = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)


def _layers(op, x, w, count):
    """Six nodes each."""
    for _ in range(count):
        t = op.Add(op.MatMul(x, w), x)
        x = op.Softmax(op.Transpose(op.Mul(t, op.Sigmoid(t)), perm=[1, 0, 2]), axis=-1)
    return x


def _build(count):
    g = GraphBuilder(opsets={"": 18})
    g.out(_layers(g.op, g.inp("x", np.float32, SHAPE), g.init(WEIGHTS, "w"), count))
    return g.to_onnx()


class _HelperNodes(list):
    def __getattr__(self, op_type):
        def call(*inputs, **attributes):
            name = f"v{len(self)}"
            self.append(helper.make_node(op_type, inputs, [name], **attributes))
            return name

        setattr(self, op_type, call)
        return call


def _build_by_helper(count):
    nodes = _HelperNodes()
    y = _layers(nodes, "x", "w", count)
    x, y = helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE), helper.make_empty_tensor_value_info(y)
    graph = helper.make_graph(nodes, "main", [x], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))


def _build_by_onnxscript(count):
    x = onnx_ir.val("x", onnx_ir.DataType.FLOAT, SHAPE)
    graph = onnx_ir.Graph([x], [], nodes=[], opset_imports={"": 18}, name="main")
    builder = onnxscript.GraphBuilder(graph)
    graph.outputs.append(_layers(builder.op, x, builder.initializer(onnx_ir.tensor(WEIGHTS), "w"), count))
    return onnx_ir.to_proto(onnx_ir.Model(graph, ir_version=8))


@pattern("x * Sigmoid(x)")
def _fuse(op, x):
    return op.HardSwish(x)


def _rewrite(model):
    builder = GraphBuilder(model)
    GraphOptimizer(builder, [_fuse]).optimize()
    return builder.to_onnx()


def _rewrite_by_onnxscript(model):
    rule = rewriter.pattern.RewriteRule(lambda op, x: op.Mul(x, op.Sigmoid(x)), lambda op, x: op.HardSwish(x))
    return rewriter.rewrite(model, [rule])


def run(models, folder, options):
    row("job", "tool", "seconds")
    builders = {"onnxwright": _build, "onnx.helper": _build_by_helper, "onnxscript": _build_by_onnxscript}
    rewriters = {"onnxwright": _rewrite, "onnxscript": _rewrite_by_onnxscript}
    jobs = [(f"build {6 * count} nodes", builders, count) for count in (10, 1000)]
    jobs += [(f"{count} fusions", rewriters, _build(count)) for count in (20, 2000)]
    for job, tools, argument in jobs:
        if tools is rewriters:
            fused = {sum(node.op_type == "HardSwish" for node in tool(argument).graph.node) for tool in tools.values()}
            assert fused == {len(argument.graph.node) // 6}
        times = taking_turns({name: partial(tool, argument) for name, tool in tools.items()}, max(options.repeat, 5))
        for name, seconds in times.items():
            row(job, name, seconds)
