"""What exporters and editors do to a model without changing what it computes. Each habit changes a proto in place."""

import onnx
from onnx import helper

from fuzzing.inputs import PLACEHOLDERS
from fuzzing.protos import bodies, copied, graphs, notes, open_dimensions, operators, without_notes


def write_constant_nodes(rng, model):
    graph, listed = model.graph, {declared.name for declared in model.graph.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in listed]
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer if t.name not in listed]
    _replace(graph.node, [*constants, *graph.node])
    _replace(graph.initializer, kept)


def call_local_function(rng, model):
    """Move a few neighbouring nodes into a function."""
    nodes = list(model.graph.node)
    start = rng.randrange(len(nodes) or 1)
    moved = nodes[start : start + rng.randint(1, 3)]
    if not moved or model.functions or model.ir_version < 4 or any(map(bodies, moved)):
        return
    outputs = [name for node in moved for name in node.output if name]
    inputs = list(dict.fromkeys(name for node in moved for name in node.input if name and name not in outputs))
    model.functions.append(helper.make_function("local", "Block", inputs, outputs, moved, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.ir_version = max(model.ir_version, 8)
    nodes[start : start + len(moved)] = [helper.make_node("Block", inputs, outputs, domain="local")]
    _replace(model.graph.node, nodes)


def list_weights_as_inputs(rng, model):
    """From IR version 4 on they are then defaults, which a caller may override."""
    listed = {declared.name for declared in (*model.graph.input, *model.graph.output)}
    for tensor in model.graph.initializer if model.ir_version >= 4 else ():
        if tensor.name not in listed and rng.random() < (0.6 if tensor.data_type == onnx.TensorProto.FLOAT else 0.1):
            model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def call_unknown_operator(rng, model):
    """A tensor goes through an operator that onnxruntime has and we do not know, and which copies it."""
    graph, typed = model.graph, onnx.shape_inference.infer_shapes(model).graph.value_info
    floats = [note for note in typed if note.type.tensor_type.elem_type == onnx.TensorProto.FLOAT]
    if not floats or any(entry.domain == "com.microsoft" for entry in model.opset_import):
        return
    note, nodes = rng.choice(floats), list(graph.node)
    for index, node in enumerate(graph.node):
        if note.name in node.output:
            node.output[list(node.output).index(note.name)] = "original"
            nodes.insert(index + 1, helper.make_node("SampleOp", ["original"], [note.name], domain="com.microsoft"))
            model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
            graph.value_info.append(note)
    _replace(graph.node, nodes)


def write_notes(rng, model):
    """These are right, as far as onnx's inference is."""
    model.CopyFrom(onnx.shape_inference.infer_shapes(model, data_prop=True))


def open_inputs_after_export(rng, model):
    """All other declarations still have the numbers of an export with fixed sizes."""
    fixed, size = without_notes(model), rng.choice([1, 1, 2, 3])
    for dimension in open_dimensions(fixed.graph.input):
        dimension.dim_value = size
    fixed = onnx.shape_inference.infer_shapes(fixed, data_prop=True)
    _replace(fixed.graph.input, model.graph.input)
    model.CopyFrom(fixed)


def spoil_notes(rng, model):
    """A few sizes on outputs, on inner values or in subgraphs get a number or a name that may be wrong."""
    if rng.random() < 0.5:
        write_notes(rng, model)
    in_bodies = [declared for graph in graphs(model.graph)[1:] for declared in (*graph.input, *graph.output)]
    sizes = open_dimensions(in_bodies if in_bodies and rng.random() < 0.7 else notes(model))
    for size in rng.sample(sizes, min(len(sizes), rng.randint(1, 3))):
        if rng.random() < 0.5:
            size.dim_value = rng.choice([1, 2, 3])
        else:
            size.dim_param = rng.choice(["n", "m", "batch"])


def name_with_placeholder(rng, model):
    _name_all_open_sizes(model, rng.choice(PLACEHOLDERS))


def repeat_one_name(rng, model):
    """As in `[N,3,N,N]`, where the name says only that a size is open."""
    if any(len(open_dimensions([declared])) > 1 for declared in model.graph.input):
        _name_all_open_sizes(model, "N")


def _name_all_open_sizes(model, name):
    for size in open_dimensions([*model.graph.input, *notes(model)]):
        size.dim_param = name


def _replace(field, items):
    items = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(items)


HABITS = (
    (0.1, list_weights_as_inputs),
    (0.1, call_unknown_operator),
    (0.1, write_constant_nodes),
    (0.05, call_local_function),
    (0.1, write_notes),
    (0.1, open_inputs_after_export),
    (0.15, spoil_notes),
    (0.1, name_with_placeholder),
    (0.15, repeat_one_name),
)
"""How often each is applied, in this order."""


def _may_lie(model):
    """Behind an unknown operator, or a parameter that a caller may override, nothing can disprove a declaration."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    return "SampleOp" not in operators(model) and not any(value.name in defaults for value in model.graph.input)


def with_habits(rng, model):
    model = copied(model)
    for share, habit in HABITS:
        if rng.random() < share and (habit not in (open_inputs_after_export, spoil_notes) or _may_lie(model)):
            habit(rng, model)
    return model
