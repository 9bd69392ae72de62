"""A file is replaced whole or not at all, with the mode that was asked for."""

import errno
import os
import stat

import pytest

from rls_service import atomic
from rls_service.protocol import keys


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def replace(path):
    with atomic.replacing(path) as file:
        file.write(b"new")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_the_draft_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []

    def note(descriptor):
        status = os.fstat(descriptor)
        synced.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, path.read_bytes()))

    monkeypatch.setattr(os, "fsync", note)
    replace(path)
    assert synced == [(3, b"old"), ("folder", b"new")]
    assert contents(path.parent) == {"file": b"new"}


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failure_leaves_only_the_old_file(path, monkeypatch, step):
    monkeypatch.setattr(os, step, failing(errno.EACCES))
    with pytest.raises(PermissionError):
        replace(path)
    assert contents(path.parent) == {"file": b"old"}


def test_a_folder_that_cannot_be_synced_is_no_error_but_a_failing_disk_is(path, monkeypatch):
    monkeypatch.setattr(atomic, "sync", failing(errno.EACCES))  # As on Windows.
    replace(path)
    assert contents(path.parent) == {"file": b"new"}
    monkeypatch.setattr(atomic, "sync", failing(errno.EIO))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        replace(path)


def test_the_longest_name_can_be_written(tmp_path):
    replace(tmp_path / ("n" * 255))
    assert contents(tmp_path) == {"n" * 255: b"new"}


def test_modes_follow_the_umask_except_a_secret_keys(path):
    before = os.umask(0o002)
    try:
        replace(path)
        written = (path, *keys.generate(path))
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in written] == [0o664, 0o664, 0o600]


@pytest.mark.parametrize(("refusal", "calls"), [(None, ["full"]), (errno.ENOTSUP, ["full", "fsync"])])
def test_macos_is_asked_to_flush_the_drive(path, monkeypatch, refusal, calls):
    fcntl, made = pytest.importorskip("fcntl"), []

    def control(_, command):
        made.append(command)
        if refusal:
            failing(refusal)()

    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: made.append("fsync"))
    atomic.sync(path)
    assert made == calls
    refusal = errno.EIO
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        atomic.sync(path)
