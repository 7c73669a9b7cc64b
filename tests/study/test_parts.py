import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from hier_peft import HierPeftError
from hier_peft.common.errors import Stopped
from hier_peft.common.files import locked
from hier_peft.study.parts import LOCK_NAME, Part, run_parts

FORMAT_1 = '{"format_version": 1, "done": true, "seconds": 12.5, "settings": {"steps": 1}}'


def quiet(title, folder):
    pass


def python_part(folder, code, needs=None, **settings):
    return Part(folder.name, folder, settings, lambda: ["-c", code, folder], needs)


def test_a_failure_shows_its_cause_and_binds_no_settings(tmp_path):
    with pytest.raises(HierPeftError, match=r"(?s)status 3.*_log\.txt.*no such flag"):
        run_parts([python_part(tmp_path, "print('no such flag'); exit(3)", steps=0)], quiet)
    mended = python_part(tmp_path, "", steps=1)
    run_parts([mended], quiet)
    assert mended.is_done


def test_a_failure_after_a_checkpoint_binds_the_settings(tmp_path):
    (tmp_path / "checkpoint-50").mkdir()
    with pytest.raises(HierPeftError, match="status 1"):
        run_parts([python_part(tmp_path, "exit(1)", learning_rate=1)], quiet)
    with pytest.raises(HierPeftError, match="learning_rate was 1"):
        run_parts([python_part(tmp_path, "", learning_rate=2)], quiet)


def test_a_stored_part_is_kept_and_other_settings_are_refused(tmp_path):
    (tmp_path / "_part.json").write_text(FORMAT_1)
    part = python_part(tmp_path, "exit(1)", steps=1)
    run_parts([part], quiet)
    assert part.seconds == 12.5
    with pytest.raises(HierPeftError, match="steps was 1 and is now 2"):
        run_parts([python_part(tmp_path, "", steps=2)], quiet)


def test_a_second_copy_takes_only_parts_that_are_free_and_ready(tmp_path):
    by_second_copy = []

    def meanwhile():
        run_parts(parts, lambda title, folder: by_second_copy.append(title))

    first = Part("first", tmp_path / "first", {}, meanwhile)
    parts = [first, python_part(tmp_path / "later", "", needs=first), python_part(tmp_path / "free", "")]
    run_parts(parts, quiet)
    assert by_second_copy == ["free"]
    assert all(part.is_done for part in parts)


def test_a_copy_that_starts_while_the_data_is_split_waits_and_then_works(tmp_path):
    first = Part("first", tmp_path / "first", {}, lambda: None, is_awaited=True)
    later = Part("later", tmp_path / "later", {}, lambda: None, needs=first)
    with ThreadPoolExecutor(1) as pool:
        with locked(first.folder / LOCK_NAME, if_busy="taken"):
            copy = pool.submit(run_parts, [first, later], quiet)
            assert not wait([copy], timeout=0.3).done
        copy.result()
    assert later.is_done


def test_sigterm_reaches_the_child_and_is_waited_for(tmp_path):
    code = f"""
import os, pathlib, signal, sys, time
def save(*_):
    time.sleep(0.3)
    pathlib.Path(sys.argv[1], "checkpoint").touch()
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
os.kill({os.getpid()}, signal.SIGTERM)
time.sleep(60)
"""
    part = python_part(tmp_path, code)
    with pytest.raises(Stopped) as stop:
        run_parts([part], quiet)
    assert stop.value.signal_number == signal.SIGTERM
    assert (tmp_path / "checkpoint").exists()
    assert not part.is_done


def test_parts_that_start_together_wait_for_each_other_and_leave_out_what_is_done(tmp_path):
    started = []

    def together(parts):
        started.append([part.title for part in parts])
        return ["-c", ""]

    def group(*names):
        trainings = {name: python_part(tmp_path / name, "") for name in names}
        return [
            part
            for name, training in trainings.items()
            for part in (training, Part(f"search {name}", tmp_path / name / "search", {}, None, training, together))
        ]

    run_parts(group("a", "b"), quiet)
    run_parts(parts := group("a", "b", "c"), quiet)
    assert started == [["search a", "search b"], ["search c"]]
    assert all(part.is_done for part in parts)
