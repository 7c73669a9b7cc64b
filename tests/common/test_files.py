import os
import threading

import pytest

from hier_peft import HierPeftError
from hier_peft.common.files import changes, locked, read_record, replacing, write_record, write_whole


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    write_whole(tmp_path / "file", "old")

    def fail_halfway():
        with replacing(tmp_path / "file") as file:
            file.write(b"ne")
            raise OSError(28, "No space left on device")

    with pytest.raises(HierPeftError, match=r"Cannot write .*file: No space left"):
        fail_halfway()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    (tmp_path / "file").touch(mode=0o600)
    (tmp_path / "link").symlink_to("file")
    write_whole(tmp_path / "link", "new")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "file").read_text()) == (True, "new")
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    write_whole(pipe, "through")
    reader.join(60)
    assert (read, pipe.is_fifo()) == (["through"], True)


def test_a_record_of_a_later_release_is_refused(tmp_path):
    write_record(tmp_path / "record", {"goal": "⊢ p"}, version=2)
    assert read_record(tmp_path / "record", newest=2) == {"format_version": 2, "goal": "⊢ p"}
    with pytest.raises(HierPeftError, match=r"record: format_version is 2.*upgrade"):
        read_record(tmp_path / "record")


def test_a_setting_that_was_not_recorded_has_not_changed():
    assert changes({"a": [1], "b": None}, {"a": (1,), "b": 2, "c": 3}) == ["b was None and is now 2"]


def test_a_lock_is_free_again_afterwards(tmp_path):
    for _ in range(2):
        with locked(tmp_path / "lock"), pytest.raises(HierPeftError, match="busy"):
            locked(tmp_path / "lock", if_busy="busy").__enter__()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner(tmp_path):
    (file := tmp_path / "file").touch()
    os.chown(file, 1234, 5678)
    write_whole(file, "new")
    assert (file.read_text(), file.stat().st_uid, file.stat().st_gid) == ("new", 1234, 5678)
