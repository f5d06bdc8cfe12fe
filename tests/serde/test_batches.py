"""A large main graph is parsed in batches, which must make no difference."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnxwright import OnnxwrightError, optimize
from onnxwright.serde import load, to_proto
from onnxwright.serde.formats import read_file
from onnxwright.serde.storage import Origin

LENGTH = 2000


def declared(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"])


def chain():
    nodes = [helper.make_node("Sin", [f"v{i}"], [f"v{i + 1}"], f"node{i}") for i in range(LENGTH)]
    notes = [declared(f"v{i}") for i in range(1, LENGTH)]
    nodes[1500].doc_string = notes[700].doc_string = "kept"
    graph = helper.make_graph(nodes, "g", [declared("v0")], [declared(f"v{LENGTH}")], value_info=notes)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


@pytest.mark.parametrize("step", [1, -1], ids=["sorted", "reversed"])
def test_a_long_graph_is_read_whole(tmp_path, step):
    saved = chain()
    del saved.graph.node[:]
    saved.graph.node.extend(chain().graph.node[::step])
    onnx.save(saved, tmp_path / "m.onnx")
    batched = read_file(tmp_path / "m.onnx", Origin())
    assert len(batched.node_batches) > 1 and len(batched.note_batches) > 1
    model = load(tmp_path / "m.onnx")
    assert to_proto(model) == to_proto(model.reload()) == chain()


@pytest.mark.parametrize(
    ("damage", "message"),
    [(b"\x1a\x08node\xff\xfe00", "is not UTF-8"), (b"\x1a\x7fnode1900", "it is damaged")],
)
def test_damage_in_a_late_batch_is_named(tmp_path, damage, message):
    (tmp_path / "m.onnx").write_bytes(chain().SerializeToString().replace(b"\x1a\x08node1900", damage))
    with pytest.raises(OnnxwrightError, match=rf"m\.onnx.*{message}"):
        optimize(tmp_path / "m.onnx").save(tmp_path / "out.onnx")


def test_long_attributes_are_written_as_they_were_read():
    numbers = np.random.default_rng(0).random(20_000, np.float32)
    node = helper.make_node("Scaler", ["v0"], ["v1"], domain="ai.onnx.ml", offset=numbers, scale=-numbers)
    source = helper.make_model(helper.make_graph([node], "g", [declared("v0")], [declared("v1")]))
    source.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    model = load(source)
    assert model.encodings and to_proto(model).graph.node[0] == node
