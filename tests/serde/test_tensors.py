import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxwright.errors import Declined, ModelError
from onnxwright.ir import SMALL_BYTES, byte_size, dtype_of
from onnxwright.serde import load, save, tensor_from_proto, tensor_to_proto, to_proto
from onnxwright.serde.reader import NUMBERED_ABOVE
from onnxwright.serde.storage import FileTensor

NUMBERS = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def holding(tensor):
    graph = helper.make_graph([], "g", [], [onnx.ValueInfoProto(name=tensor.name)], [tensor])
    return helper.make_model(graph)


@pytest.mark.parametrize("elem_type", NUMBERS, ids=TensorProto.DataType.Name)
def test_every_type_is_read_from_disk_whole_or_by_rows(tmp_path, elem_type):
    array = np.random.default_rng(0).integers(0, 2, (301, 333)).astype(np.float32).astype(dtype_of(elem_type))
    proto = numpy_helper.from_array(array, "w")
    onnx.save(holding(proto), tmp_path / "m.onnx")
    tensor = load(tmp_path / "m.onnx").values["w"].const
    assert isinstance(tensor, FileTensor)
    assert tensor.nbytes == len(proto.raw_data) == byte_size(elem_type, array.shape)
    assert tensor.array().tobytes() == array.tobytes()
    for start, stop in ((0, 1), (3, 14), (299, 400), (9, 9), (-2, 301)):
        rows = tensor.rows(start, stop)
        assert (rows.shape, rows.tobytes()) == (array[start:stop].shape, array[start:stop].tobytes())
    assert tensor.rows(5, 40, under=(7,)).tobytes() == array[7, 5:40].tobytes()
    assert tensor_to_proto(tensor, "w") == proto


@pytest.mark.parametrize("elem_type", NUMBERS, ids=TensorProto.DataType.Name)
def test_typed_data_equals_raw_data(elem_type):
    typed = helper.make_tensor("w", elem_type, [3], [1, 1, 1])
    assert tensor_to_proto(tensor_from_proto(typed), "w") == numpy_helper.from_array(numpy_helper.to_array(typed), "w")


@pytest.mark.parametrize(
    ("elem_type", "on_disk"), [(TensorProto.FLOAT, True), (TensorProto.DOUBLE, True), (TensorProto.INT64, False)]
)
def test_large_typed_data(tmp_path, elem_type, on_disk):
    proto = holding(helper.make_tensor("w", elem_type, [20000], range(20000)))
    onnx.save(proto, tmp_path / "m.onnx")
    model = load(tmp_path / "m.onnx")
    assert isinstance(model.tensors[0], FileTensor) == on_disk
    assert model.tensors[0].array().tolist() == list(range(20000))
    assert to_proto(model) == to_proto(load(proto))


def test_strings_keep_their_bytes():
    proto = TensorProto(
        name="w", data_type=TensorProto.STRING, dims=[1, 3], string_data=[b"\xff", b"a\0", "é".encode()]
    )
    assert tensor_from_proto(proto).array()[0, 2] == "é"
    assert to_proto(load(holding(proto))).graph.initializer[0] == proto


@pytest.mark.parametrize(
    "data",
    [{"raw_data": b"abc"}, {"raw_data": b"ab" * 20000}, {"int32_data": range(20000)}],
    ids=["small", "large", "typed"],
)
def test_a_newer_element_type_passes_through(tmp_path, data):
    proto = TensorProto(name="w", data_type=99, dims=[7], **data)
    onnx.save(holding(proto), tmp_path / "m.onnx")
    model = load(tmp_path / "m.onnx")
    with pytest.raises(Declined, match="element type 99"):
        model.tensors[0].array()
    save(model, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0] == proto


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2], "raw_data": b"abc"}, "3 bytes of data.*need 8"),
        ({"dims": [2], "raw_data": bytes(20000)}, "20000 bytes of data.*need 8"),
        ({"dims": [2], "float_data": [1]}, r"does not fit its shape \[2\]"),
        ({"dims": [2**40]}, "does not fit its shape"),
        ({"dims": [-1]}, "impossible"),
        ({"dims": [2**62, 2**62, 0]}, "impossible"),
        ({"data_type": 0}, "no element type"),
        ({"data_location": TensorProto.EXTERNAL}, "no location"),
    ],
)
def test_a_broken_tensor_is_refused(tmp_path, fields, message):
    proto = holding(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields}))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    for source in (proto, tmp_path / "m.onnx"):
        with pytest.raises(ModelError, match=f"tensor 'w': .*{message}"):
            load(source)


@pytest.mark.parametrize("layout", ["single", "one", "many"])
def test_tensors_have_the_numbers_that_stored_logs_use(tmp_path, weighted, store, layout):
    assert SMALL_BYTES <= NUMBERED_ABOVE == 4096
    for model in (load(weighted()), load(store(tmp_path / "m.onnx", layout))):
        assert model.tensors == [model.values[name].const for name in ("w", "bias", "k", "inner")]
        assert [tensor.source_id for tensor in model.tensors] == [0, 1, 2, 3]


def test_equal_large_constants_have_numbers_of_their_own():
    value = numpy_helper.from_array(np.zeros(1025, np.float32))
    nodes = [helper.make_node("Constant", [], [name], value=value) for name in "ab"]
    model = load(helper.make_model(helper.make_graph(nodes, "g", [], [])))
    assert [model.values[name].const.source_id for name in "ab"] == [0, 1]


def test_weights_are_streamed(tmp_path):
    onnx.save(holding(numpy_helper.from_array(np.ones(8 << 20, np.float32), "w")), tmp_path / "m.onnx")
    tracemalloc.start()
    save(load(tmp_path / "m.onnx"), tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert onnx.load(tmp_path / "out.onnx").graph == onnx.load(tmp_path / "m.onnx").graph
