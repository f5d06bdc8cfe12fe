"""Makes a failing case as small as it gets while it breaks the same promise, and finds the rules that it needs."""

import onnx.inliner

from fuzzing.models import is_valid
from fuzzing.protos import bodies, copied, dimensions, graphs, without_notes


def needed_rules(judge, case, outcome):
    """The rules without each of which the case passes."""
    skipped = case.options.get("skip", [])
    tries = {name: case._replace(options=case.options | {"skip": [*skipped, name]}) for name in sorted(outcome.fired)}
    return [name for name, other in tries.items() if not judge.examine(other).fault]


def shrink(judge, case, outcome):
    """The smallest case that was found, with its outcome."""
    while True:
        for smaller in _smaller_cases(case):
            if _symptom(found := judge.examine(smaller)) == _symptom(outcome):
                case, outcome = smaller, found
                break
        else:
            return case, outcome


def _symptom(outcome):
    """The promise, and how the runtime's message starts, so that one failure does not shrink into another."""
    return outcome.fault, outcome.detail[:50] if "fails" in outcome.fault else ""


def _smaller_cases(case):
    for name in case.options:
        yield case._replace(options={key: value for key, value in case.options.items() if key != name})
    for model in _smaller_models(case.model):
        _remove_unused(model)
        if _weight(model) < _weight(case.model) and is_valid(without_notes(model)):
            yield case._replace(model=model, options=_options_that_fit(case.options, model))


def _weight(model):
    return len(model.functions), sum(len(graph.node) for graph in graphs(model.graph)), model.ByteSize()


def _options_that_fit(options, model):
    names = {name for value in model.graph.input for name in (value.name, *(d.dim_param for d in dimensions(value)))}
    return {
        option: {name: value[name] for name in value if name in names} if isinstance(value, dict) else value
        for option, value in options.items()
    }


def _smaller_models(model):
    yield copied(model)
    yield without_notes(model)
    if model.functions:
        yield onnx.inliner.inline_local_functions(model)
    typed = onnx.shape_inference.infer_shapes(without_notes(model), data_prop=True).graph
    inner_values = [declared for declared in typed.value_info if declared.type.tensor_type.HasField("shape")]
    for declared in (*model.graph.output, *inner_values):
        yield _ending_at(model, declared)
    for declared in reversed(inner_values):
        yield _starting_at(model, declared)
    for place, graph in enumerate(graphs(model.graph)):
        for index, node in enumerate(graph.node):
            yield from (_bypassing(model, place, index, name) for name in node.input[:3] if name)
        for index in range(len(graph.value_info)):
            del graphs((copy := copied(model)).graph)[place].value_info[index]
            yield copy


def _ending_at(model, declared):
    copy = copied(model)
    del copy.graph.output[:]
    copy.graph.output.append(declared)
    return copy


def _starting_at(model, declared):
    """An inner value becomes an input."""
    copy = copied(model)
    for node in copy.graph.node:
        node.output[:] = [f"{name}_unused" if name == declared.name else name for name in node.output]
    copy.graph.input.append(declared)
    return copy


def _bypassing(model, place, index, operand):
    """The readers of a node read one of its operands instead."""
    copy = copied(model)
    graph = graphs(copy.graph)[place]
    old = graph.node[index].output[0]
    for inner in graphs(graph):
        for node in inner.node:
            node.input[:] = [operand if name == old else name for name in node.input]
    for declared in graph.output:
        declared.name = operand if declared.name == old else declared.name
    return copy


def _remove_unused(model):
    read = _remove_unused_nodes(model.graph)
    _keep(model.graph.input, lambda declared: declared.name in read)


def _remove_unused_nodes(graph):
    """Returns the names that are still read."""
    read = {declared.name for declared in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(filter(None, node.output)):
            del graph.node[index]
        else:
            read.update(node.input, *map(_remove_unused_nodes, bodies(node)))
    written = {name for node in graph.node for name in node.output} - {declared.name for declared in graph.output}
    _keep(graph.initializer, lambda tensor: tensor.name in read)
    _keep(graph.value_info, lambda declared: declared.name in written)
    return read


def _keep(field, is_wanted):
    for index in reversed(range(len(field))):
        if not is_wanted(field[index]):
            del field[index]
