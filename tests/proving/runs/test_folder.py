import pytest

from hier_peft import HierPeftError
from hier_peft.proving.runs.folder import RunFolder
from hier_peft.proving.search.result import Result, TrainingRows


def manifest(seed=0, location="here"):
    return {
        "format_version": 1,
        "search": {"attempts": 1, "samples": 1, "seed": seed},
        "theorems": {"location": location, "count": 2, "digest": "d"},
        "generator": {},
        "versions": {},
    }


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.claimed(0):
        yield folder


@pytest.mark.parametrize(
    ("left_behind", "names"),
    [(b'{"name": "x", "pro', ["a", "b"]), (b'{"name": "x", "proved": false}', ["a", "x", "b"])],
)
def test_a_row_can_follow_what_a_killed_rank_left(folder, left_behind, names):
    folder.start(manifest())
    folder.add(Result("a"), TrainingRows(), 1, manifest())
    with folder.results_path.open("ab") as file:
        file.write(left_behind)
    folder.add(Result("b"), TrainingRows(), 2, manifest())
    assert list(folder.start(manifest(location="moved"))) == names


def test_ranks_that_start_with_other_settings_do_not_mix_their_rows(folder):
    folder.start(manifest(seed=0))
    folder.start(manifest(seed=1))
    with pytest.raises(HierPeftError, match="seed was 1 and is now 0"):
        folder.add(Result("a"), TrainingRows(), 1, manifest(seed=0))


@pytest.mark.parametrize("name", ["manifest.json", "results.jsonl"])
def test_another_programs_files_are_left_alone(folder, name):
    (folder.path / name).write_text('{"mine": 1')
    with pytest.raises(HierPeftError, match=r"manifest\.json"):
        folder.start(manifest())
    assert (folder.path / name).read_text() == '{"mine": 1'
