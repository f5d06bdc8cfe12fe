import os
import random
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import parse, run

from onnxwright.errors import ModelError, OnnxwrightError, SaveError, UsageError
from onnxwright.serde import load, pretty_model, save, skeleton, to_proto


@pytest.mark.parametrize("layout", ["single", "one", "many"])
def test_a_file_and_its_proto_give_the_same_model(tmp_path, weighted, store, layout):
    path = store(tmp_path / "модель 模型" / "M.ONNX", layout)
    expected = to_proto(load(weighted()))
    assert to_proto(load(path)) == expected
    assert to_proto(load(onnx.load(path, "protobuf", load_external_data=False), base_dir=path.parent)) == expected


def test_a_proto_with_external_data_needs_its_folder(tmp_path, store):
    with pytest.raises(ModelError, match="base_dir"):
        load(onnx.load(store(tmp_path / "m.onnx", "one"), load_external_data=False))


def test_a_relative_path_outlasts_a_change_of_folder(tmp_path, weighted, store, monkeypatch):
    store(tmp_path / "a" / "m.onnx", "one")
    monkeypatch.chdir(tmp_path / "a")
    model = load("m.onnx")
    monkeypatch.chdir(tmp_path)
    assert to_proto(model) == to_proto(load(weighted()))


def test_a_pipe(tmp_path, weighted):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[weighted().SerializeToString()]).start()
    assert to_proto(load(tmp_path / "pipe")) == to_proto(load(weighted()))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"<!DOCTYPE html>", "web page"),
        (b"some words\n", "not an ONNX model"),
        (b"\x08\x09", "no graph"),
        (b"\x08\x09\x3a\x00", "no opset"),
        (b"\x08\x09\x3a\x7f\x0a", "truncated"),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=rf"m\.onnx.*{message}"):
        load(tmp_path / "m.onnx")


def test_other_arguments_are_refused(tmp_path):
    with pytest.raises(ModelError, match="directory"):
        load(tmp_path)
    with pytest.raises(UsageError, match="not GraphProto"):
        load(onnx.GraphProto())


@pytest.mark.parametrize("name", [b"bias", b"MatMul", b"then_branch"])
def test_a_name_that_is_not_text_is_refused(weighted, name):
    data = weighted().SerializeToString().replace(name, b"\xff" + name[1:])
    with pytest.raises(ModelError, match="not UTF-8"):
        load(onnx.ModelProto.FromString(data))


def test_a_doc_string_that_is_not_text_is_carried(weighted):
    proto = weighted()
    proto.doc_string = proto.graph.doc_string = proto.graph.node[0].doc_string = "note"
    data = proto.SerializeToString().replace(b"note", b"\xffote")
    assert to_proto(load(onnx.ModelProto.FromString(data))).SerializeToString().count(b"\xffote") == 3


def test_a_missing_or_short_data_file_is_refused(tmp_path, store):
    path = store(tmp_path / "m.onnx", "one")
    os.truncate(tmp_path / "weights.bin", 50000)
    with pytest.raises(ModelError, match=r"'weights\.bin' has only 50000"):
        load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"tensor 'w'.*'weights\.bin'.*No such file"):
        load(path)


def relocated(path, location):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    "location", ["../other.bin", "..\\other.bin", "{tmp}/other.bin", "C:\\other.bin", "link", "up/other.bin"]
)
def test_data_outside_the_folder_is_refused(tmp_path, store, location):
    path = store(tmp_path / "a" / "m.onnx", "one")
    (tmp_path / "other.bin").write_bytes(bytes(200000))
    (path.parent / "link").symlink_to(tmp_path / "other.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(ModelError, match="outside the model's folder"):
        load(relocated(path, location.format(tmp=tmp_path)))


@pytest.mark.parametrize("location", ["./sub/w.bin", "sub\\w.bin"])
def test_data_in_a_subfolder(tmp_path, weighted, store, location):
    path = store(tmp_path / "m.onnx", "one")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w.bin").write_bytes((tmp_path / "weights.bin").read_bytes())
    assert to_proto(load(relocated(path, location))) == to_proto(load(weighted()))


def test_a_hugging_face_cache(tmp_path, weighted, store, feeds):
    path = store(tmp_path / "snapshots" / "abc" / "m.onnx", "one", location="m.onnx.data")
    (tmp_path / "blobs").mkdir()
    for blob, file in enumerate(list(path.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(blob))
        file.symlink_to(f"../../blobs/{blob}")
    blobs = {blob: blob.read_bytes() for blob in (tmp_path / "blobs").iterdir()}
    save(load(path), path)
    np.testing.assert_array_equal(run(path, feeds), run(weighted(), feeds))
    assert blobs == {blob: blob.read_bytes() for blob in (tmp_path / "blobs").iterdir()}


def test_a_link_to_a_model_finds_the_data_beside_its_target(tmp_path, weighted, store):
    (tmp_path / "link.onnx").symlink_to(store(tmp_path / "real" / "m.onnx", "one"))
    assert to_proto(load(tmp_path / "link.onnx")) == to_proto(load(weighted()))


def test_external_data_in_a_function_comes_along(tmp_path):
    proto = parse("""<ir_version: 9, opset_import: ["" : 18, "f" : 1]>
        g () => (float[2] y) { y = f.F() }
        <domain: "f", opset_import: ["" : 18]> F () => (r) { r = Constant <value = float[2] {0, 0}> () }""")
    proto.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([3, 4])))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert proto.functions[0].node[0].attribute[0].t.external_data
    assert run(to_proto(load(tmp_path / "m.onnx")), {})[0].tolist() == [3, 4]


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".JSON"])
def test_text_formats(tmp_path, weighted, feeds, suffix):
    path = tmp_path / f"m{suffix}"
    save(load(weighted()), path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    np.testing.assert_array_equal(run(to_proto(load(path)), feeds), run(weighted(), feeds))
    path.write_text("{ not\na model")
    with pytest.raises(ModelError, match=r"not a model in the \w+ format: [^\n]+$"):
        load(path)


def test_a_text_format_that_would_lose_data_is_refused(tmp_path):
    proto = parse("g (float[2] x) => (float[2] y) { y = Add(x, s) }")
    values, indices = numpy_helper.from_array(np.float32([7]), "s"), numpy_helper.from_array(np.int64([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    with pytest.raises(SaveError, match="cannot hold"):
        save(load(proto), tmp_path / "m.onnxtxt")
    assert not list(tmp_path.iterdir())


def outcome(source):
    try:
        model = load(source)
        pretty_model(model)
        return to_proto(model).SerializeToString()
    except OnnxwrightError as error:
        assert str(error).isprintable()
        return None


@pytest.mark.parametrize("cut", [16, 50, 200])
def test_the_walk_agrees_with_protobuf_on_damaged_files(tmp_path, weighted, monkeypatch, cut):
    """A low bound for cutting makes the walk enter every message, and puts headers at the edges of its blocks."""
    monkeypatch.setattr(skeleton, "CUT_BYTES", cut)
    proto, rng, path = weighted(), random.Random(cut), tmp_path / "m.onnx"
    inner = proto.graph.node[-1].attribute[0].g.initializer[0]
    for tensor in (*proto.graph.initializer, proto.graph.node[0].attribute[0].t, inner):
        tensor.CopyFrom(numpy_helper.from_array(np.arange(16, dtype=np.float32), tensor.name))
    whole, accepted = proto.SerializeToString(), 0
    for _ in range(600):
        data = bytearray(whole)
        for _ in range(rng.choice([0, 1, 1, 1, 3])):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 1, 1, 9999])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
        path.write_bytes(data)
        result = outcome(path)
        assert result is not None or data != whole
        if result is not None:
            accepted += 1
            assert result == outcome(onnx.ModelProto.FromString(bytes(data)))
    assert accepted > 100
