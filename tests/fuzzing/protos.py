"""Small tools for ONNX protos."""

import onnx


def copied(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs(graph):
    """The graph and all that are nested in it."""
    return [graph, *(inner for node in graph.node for body in bodies(node) for inner in graphs(body))]


def nodes(model):
    """Those of subgraphs and local functions too."""
    return [node for root in (model.graph, *model.functions) for graph in graphs(root) for node in graph.node]


def constants(model):
    held = [attribute.t for node in nodes(model) for attribute in node.attribute if attribute.HasField("t")]
    return [*held, *(tensor for graph in graphs(model.graph) for tensor in graph.initializer)]


def operators(model):
    return {node.op_type for node in nodes(model)}


def inner_operators(node):
    return {inner.op_type for body in bodies(node) for graph in graphs(body) for inner in graph.node}


def opset_of(model):
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def dimensions(declared):
    return declared.type.tensor_type.shape.dim


def open_dimensions(declarations):
    return [size for declared in declarations for size in dimensions(declared) if not size.HasField("dim_value")]


def notes(model):
    """Every declaration that promises nothing: all but those of the model's inputs."""
    inner_inputs = [declared for graph in graphs(model.graph)[1:] for declared in graph.input]
    return [
        *inner_inputs,
        *(declared for graph in graphs(model.graph) for declared in (*graph.value_info, *graph.output)),
    ]


def without_notes(model):
    """A copy that declares no sizes but those of its inputs."""
    copy = copied(model)
    for graph in graphs(copy.graph):
        del graph.value_info[:]
    for declared in notes(copy):
        for size in dimensions(declared):
            size.Clear()
    return copy


def with_outputs(model, names):
    """A copy that gives out these values of its main graph."""
    copy = without_notes(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return copy
