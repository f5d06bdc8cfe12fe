import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import run

from onnxwright.errors import SaveError, SourceChangedError
from onnxwright.serde import Transaction, load, save, to_proto, wire

LAYOUTS = ["single", "one", "many"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_output_runs_elsewhere_and_saves_to_the_same_bytes(tmp_path, weighted, store, feeds, layout):
    out = tmp_path / "new" / "folder" / "é.onnx"
    model = load(store(tmp_path / "source" / "m.onnx", layout))
    save(model, out)
    first = files(out.parent)
    assert set(first) == ({"é.onnx"} if layout == "single" else {"é.onnx", "é.onnx.data"})
    save(model, out)
    assert files(out.parent) == first

    shutil.rmtree(tmp_path / "source")
    onnx.checker.check_model(out, full_check=True)
    np.testing.assert_array_equal(run(out, feeds), run(weighted(), feeds))
    save(load(out), tmp_path / "again" / out.name)
    assert files(tmp_path / "again") == first


def test_a_file_holds_the_bytes_of_the_proto(tmp_path, weighted):
    save(load(weighted()), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == to_proto(load(weighted())).SerializeToString()


@pytest.mark.parametrize("location", ["weights.bin", "m.onnx.data"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_saving_over_the_source(tmp_path, weighted, store, layout, location):
    path = store(tmp_path / "m.onnx", layout, location=location)
    path.chmod(0o640)
    model, expected = load(path), to_proto(load(weighted()))
    for _ in range(2):
        save(model, path)
        assert to_proto(model) == to_proto(load(path)) == expected
        assert [name for name in files(tmp_path) if name.endswith(".data")] == ["m.onnx.data"] * (layout != "single")
    assert path.stat().st_mode & 0o777 == 0o640


def test_past_the_size_of_a_message_weights_go_to_a_data_file(tmp_path, weighted, feeds, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 50000)
    save(load(weighted()), tmp_path / "m.onnx")
    assert set(files(tmp_path)) == {"m.onnx", "m.onnx.data"}
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", feeds), run(weighted(), feeds))


@pytest.mark.parametrize("owner", ["source", "copy of the output", "renamed output", "nobody"])
def test_a_data_file_with_the_outputs_name_is_left_alone(tmp_path, weighted, store, owner):
    out = store(tmp_path / "out.onnx", "one", seed=1, location="out.onnx.data")
    source = store(tmp_path / "source" / "m.onnx", "one", seed=1)
    if owner == "source":
        source = shutil.copy(out, tmp_path / "source.bin")
    elif owner == "copy of the output":
        shutil.copy(out, tmp_path / "out.onnx.bak")
    else:
        out.rename(tmp_path / "v1.onnx") if owner == "renamed output" else out.unlink()
    before = (tmp_path / "out.onnx.data").read_bytes()
    for _ in range(2):
        save(load(source), out)
        assert (tmp_path / "out.onnx.data").read_bytes() == before
        assert to_proto(load(out)) == to_proto(load(weighted(1)))
        assert sorted(path.name for path in tmp_path.glob("*.data")) == ["out.onnx.1.data", "out.onnx.data"]


@pytest.mark.parametrize("backup", ["m.bak", "old", ".m.onnx~", "m.json", "m.textproto.orig", "hard link", "by a link"])
def test_a_backup_keeps_its_weights_when_the_model_is_saved_in_place(tmp_path, weighted, store, backup):
    path = store(tmp_path / "folder" / "m.onnx", "one", location="m.onnx.data")
    outline, data = onnx.load(path, load_external_data=False), path.with_name("m.onnx.data")
    if backup == "hard link":
        os.link(path, tmp_path / "elsewhere")
    elif backup == "by a link":
        store(path.with_name("other"), "one", location="link")
        path.with_name("link").unlink()
        path.with_name("link").symlink_to(data.name)
    else:
        text_format = next((name for name in ("json", "textproto") if name in backup), "protobuf")
        path.with_name(backup).write_bytes(onnx.serialization.registry.get(text_format).serialize_proto(outline))
    before = data.stat().st_ino, data.read_bytes()
    save(load(path), path)
    assert (data.stat().st_ino, data.read_bytes()) == before
    assert to_proto(load(path)) == to_proto(load(weighted()))


def test_files_that_are_no_other_model_do_not_hold_on_to_old_data(tmp_path, store):
    path = store(tmp_path / "m.onnx", "one", location="m.onnx.data")
    (tmp_path / "latest.onnx").symlink_to(path.name)
    (tmp_path / "README.md").write_text("The location of the weights is m.onnx.data.")
    os.mkfifo(tmp_path / "pipe.onnx")
    save(load(path), path)
    assert [data.name for data in tmp_path.glob("*.data")] == ["m.onnx.data"]


@pytest.mark.parametrize("layout", ["single", "one"])
def test_new_data_is_as_private_as_the_file_that_held_the_earlier_weights(tmp_path, store, layout):
    out = store(tmp_path / "out.onnx", layout)
    (out if layout == "single" else tmp_path / "weights.bin").chmod(0o600)
    for _ in range(2):
        save(load(store(tmp_path / "source" / "m.onnx", "many")), out)
        assert (tmp_path / "out.onnx.data").stat().st_mode & 0o777 == 0o600


def test_a_transaction_writes_the_model_as_it_was_when_it_was_saved(tmp_path, store):
    path = store(tmp_path / "m.onnx", "one", location="m.onnx.data")
    model = load(path)
    with Transaction() as transaction:
        save(model, path, transaction=transaction)
        model.graph.name = "later"
    assert load(path).graph.name == "g" and set(files(tmp_path)) == {"m.onnx", "m.onnx.data"}


def test_outputs_that_are_refused(tmp_path, store):
    model = load(store(tmp_path / "m.onnx", "one"))
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("weights.bin", "weights of the source"), (".", "folder"), ("pipe", "not a regular file")]:
        with pytest.raises(SaveError, match=message):
            save(model, tmp_path / name)
    with pytest.raises(SaveError, match=r"m\.onnx/out"):
        save(model, tmp_path / "m.onnx" / "out")


@pytest.mark.parametrize("layout", ["single", "one"])
@pytest.mark.parametrize("change", ["rewritten", "rewritten with its old time", "cut", "removed"])
def test_a_changed_source_is_an_error(tmp_path, store, layout, change):
    model = load(store(tmp_path / "m.onnx", layout))
    path = tmp_path / ("m.onnx" if layout == "single" else "weights.bin")
    status = path.stat()
    if change == "removed":
        path.unlink()
    else:
        path.write_bytes(bytes(10 if change == "cut" else status.st_size))
    if change == "rewritten with its old time":
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SourceChangedError, match=path.name):
        save(model, tmp_path / "out" / "m.onnx")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("layout", ["single", "one"])
def test_a_full_disk_changes_nothing(tmp_path, store, layout):
    path = store(tmp_path / "m.onnx", layout, location="m.onnx.data")
    model, before, limits = load(path), files(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60000, limits[1]))
    try:
        with pytest.raises(SaveError, match="too large"):
            save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files(tmp_path) == before


def test_the_output_is_whole_after_every_step(tmp_path, weighted, store, monkeypatch):
    """So it is after a kill at any moment."""
    out = store(tmp_path / "out.onnx", "one", seed=1, location="out.onnx.data")
    model = load(store(tmp_path / "source" / "m.onnx", "one"))
    versions, seen = [to_proto(load(weighted(seed))) for seed in (1, 0)], []

    def observed(step):
        def call(*args, **options):
            step(*args, **options)
            seen.append(versions.index(to_proto(load(out))))

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "link", "unlink"):
            patch.setattr(os, name, observed(getattr(os, name)))
        save(model, out)
    assert len(seen) >= 4 and seen == sorted(seen) and (seen[0], seen[-1]) == (0, 1)


@pytest.mark.parametrize("failing", [1, 2])
def test_a_failed_rename_changes_nothing(tmp_path, store, monkeypatch, failing):
    path = store(tmp_path / "m.onnx", "one", location="m.onnx.data")
    model, before, calls, replace = load(path), files(tmp_path), [], os.replace

    def failing_replace(*args):
        calls.append(args)
        if len(calls) == failing:
            raise PermissionError(13, "Permission denied")
        replace(*args)

    monkeypatch.setattr(os, "replace", failing_replace)
    with pytest.raises(SaveError, match="Permission denied"):
        save(model, path)
    assert files(tmp_path) == before


def test_a_file_system_without_hard_links(tmp_path, weighted, store, monkeypatch):
    def no_link(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", no_link)
    path = store(tmp_path / "m.onnx", "one", location="m.onnx.data")
    save(load(path), path)
    assert set(files(tmp_path)) == {"m.onnx", "m.onnx.1.data"}
    assert to_proto(load(path)) == to_proto(load(weighted()))


def test_a_process_that_dies_while_writing_leaves_the_source_whole(tmp_path, store):
    path = store(tmp_path / "m.onnx", "one", location="m.onnx.data")
    before = files(tmp_path)
    code = (
        "import os, sys; from onnxwright.serde import *; save(load(sys.argv[1]), sys.argv[1], lambda *_: os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert before.items() < files(tmp_path).items()


@pytest.mark.parametrize("layout", ["single", "one"])
def test_progress_rises_to_the_bytes_written(tmp_path, store, monkeypatch, layout):
    monkeypatch.setattr("onnxwright.serde.saving.CHUNK_BYTES", 20000)
    calls = []
    save(load(store(tmp_path / "m.onnx", layout)), tmp_path / "out" / "m.onnx", lambda *call: calls.append(call))
    total = sum(map(len, files(tmp_path / "out").values()))
    assert len(calls) > 2 and calls == sorted(set(calls)) and calls[-1] == (total, total)
