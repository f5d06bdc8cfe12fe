import os
import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from onnxwright import Transaction, optimize
from onnxwright.errors import SaveError

NOBODY = 65534


def write(*paths):
    with Transaction() as files:
        for path in paths:
            files.write(path, [b"new"])


def tree(folder):
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture(params=["save", "save_log", "save_report"])
def writer(request, weighted):
    """Each way in which a result becomes a file."""
    return getattr(optimize(weighted()), request.param)


@pytest.fixture
def public_folder():
    """Other users cannot reach those that pytest makes."""
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def write_without_privileges(path):
    if os.geteuid():
        return write(path)
    os.setegid(NOBODY)
    os.seteuid(NOBODY)
    try:
        return write(path)
    finally:
        os.seteuid(0)
        os.setegid(0)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("error", [PermissionError(13, "Permission denied"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing", ["file", "link", "fresh", "last"])
def test_a_commit_that_fails_at_any_file_changes_none(tmp_path, monkeypatch, failing, error, has_links):
    for name in ("file", "target", "last"):
        (tmp_path / name).write_text(name)
    (tmp_path / "link").symlink_to("target")
    before, replace = tree(tmp_path), os.replace

    def failing_replace(old, new):
        if new.name == failing:
            raise error
        replace(old, new)

    def no_link(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "replace", failing_replace)
    if not has_links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises((SaveError, KeyboardInterrupt)):
        write(*(tmp_path / name for name in ("file", "link", "new/folder/fresh", "last")))
    assert tree(tmp_path) == before


def test_an_interrupt_after_the_last_rename_leaves_all_files_new(tmp_path, monkeypatch):
    paths, replace = [tmp_path / "first", tmp_path / "last"], os.replace
    for path in paths:
        path.write_text("old")

    def interrupted_replace(old, new):
        replace(old, new)
        if new.name == "last":
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted_replace)
    with pytest.raises(KeyboardInterrupt):
        write(*paths)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new", "new"]


def test_a_file_that_was_cut_short_is_never_committed(tmp_path):
    with pytest.raises(SaveError, match="incomplete"), Transaction() as files, pytest.raises(ZeroDivisionError):
        files.write(tmp_path / "file", (bytes(1 // size) for size in (1, 0)))
    assert not tree(tmp_path)


def test_two_outputs_cannot_share_a_name(tmp_path):
    (tmp_path / "link").symlink_to(".")
    with pytest.raises(SaveError, match="two outputs"):
        write(tmp_path / "file", tmp_path / "link" / "file")


def test_a_free_name_that_another_writer_takes_is_left_to_it(tmp_path):
    with pytest.raises(SaveError, match="exists"), Transaction() as files:
        files.write(tmp_path / "data", [b"ours"], exclusive=True)
        (tmp_path / "data").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o664])
def test_a_replaced_file_keeps_its_mode_and_owner(writer, tmp_path, mode):
    path = tmp_path / "out"
    path.touch()
    path.chmod(mode)
    if not os.geteuid():
        os.chown(path, NOBODY, NOBODY)
    before = path.stat()
    os.utime(path, (0, 0))
    writer(path)
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_size and after.st_mtime


def test_a_replacement_is_private_while_it_is_written(tmp_path):
    (tmp_path / "out").touch(0o600)
    with Transaction() as files:
        files.write(
            tmp_path / "out", (b"%o " % (path.stat().st_mode & 0o777) for _ in "." for path in tmp_path.iterdir())
        )
    assert (tmp_path / "out").read_text() == "600 600 "


def test_a_replaced_file_keeps_its_access_list_and_gains_none(tmp_path):
    entries = [(1, 6, -1), (2, 4, NOBODY), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # One more user may read.
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    listed, plain = tmp_path / "listed", tmp_path / "plain"
    write(listed, plain)
    try:
        os.setxattr(listed, "system.posix_acl_access", access)
        os.setxattr(tmp_path, "system.posix_acl_default", access)
    except (AttributeError, OSError):
        pytest.skip("the file system has no access lists")
    write(listed, plain)
    assert os.getxattr(listed, "system.posix_acl_access") == access
    assert "system.posix_acl_access" not in os.listxattr(plain)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files of other users")
def test_a_group_that_cannot_be_kept_passes_on_no_rights(public_folder):
    path = public_folder / "out"
    path.touch()
    path.chmod(0o660)
    os.chown(path, NOBODY, 4321)
    write_without_privileges(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_read_only_folder_is_refused(public_folder):
    (public_folder / "closed").mkdir(0o555)
    with pytest.raises(SaveError, match="its folder is read-only"):
        write_without_privileges(public_folder / "closed" / "new" / "out")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs links to open files")
@pytest.mark.parametrize("kind", ["open stream", "closed stream", "pipe"])
def test_a_link_to_a_stream_is_never_replaced(writer, tmp_path, kind):
    """That is what the name of the standard output is."""
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "redirected", "w") as stream:
        targets = {"open stream": f"/proc/self/fd/{stream.fileno()}", "closed stream": "/proc/self/fd/999999"}
        (tmp_path / "stream").symlink_to(targets.get(kind, "pipe"))
        (tmp_path / "out").symlink_to("stream")
        for name in ("stream", "out"):
            with pytest.raises(SaveError, match="not a regular file"):
                writer(tmp_path / name)
            assert (tmp_path / name).is_symlink()


def test_a_link_to_a_file_is_replaced_and_its_target_stays(writer, tmp_path):
    (tmp_path / "blob").write_text("shared")
    (tmp_path / "out").symlink_to("blob")
    writer(tmp_path / "out")
    assert (tmp_path / "blob").read_text() == "shared" and not (tmp_path / "out").is_symlink()
