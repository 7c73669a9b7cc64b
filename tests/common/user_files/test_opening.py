import json
import shutil
import tarfile
import zipfile

import datasets
import pytest

from hier_peft import HierPeftError
from hier_peft.common.user_files.report import Report
from hier_peft.data import read_examples
from tests.data.samples import ROWS, json_lines, write_rows


def theorems(source, split=None, **settings):
    return [example.theorem for example in read_examples(source, split, **settings)]


@pytest.fixture
def leandojo(tmp_path):
    root = tmp_path / "download" / "leandojo_benchmark_4"
    for way in ("random", "novel_premises"):
        (root / way).mkdir(parents=True)
        for split in ("train", "val", "test"):
            theorem = {"full_name": f"{way}/{split}", "traced_tactics": [{"state_before": "⊢ p", "tactic": "simp"}]}
            (root / way / f"{split}.json").write_text(json.dumps([theorem]))
    write_rows(root / "corpus.jsonl", [{"path": "A.lean", "premises": []}])
    write_rows(root / "metadata.json", [{"dataset_name": "x"}])
    (root / "random" / "._train.json").write_bytes(b"\0")
    return root


@pytest.mark.parametrize("packing", ["folder", "parent", "gztar", "tar", "zip"])
def test_leandojo_as_a_folder_or_an_archive(leandojo, tmp_path, packing):
    folders = {"folder": leandojo, "parent": leandojo.parent}
    source = folders.get(packing) or shutil.make_archive(tmp_path / "packed", packing, leandojo.parent)
    assert theorems(source) == theorems(source, "train") == ["random/train"]
    assert theorems(source, "val") == theorems(source, "validation") == ["random/val"]
    assert theorems(source, "test") == ["random/test"]
    assert theorems(source, "novel_premises/val") == ["novel_premises/val"]
    with pytest.raises(HierPeftError, match="no file of the split 'extra'"):
        theorems(source, "extra")


def test_a_folder_of_shards_or_of_plain_files(tmp_path):
    for name, row in zip(["train-00000.jsonl", "train-00001.jsonl", "test-00000.jsonl"], ROWS * 2, strict=False):
        write_rows(tmp_path / "shards" / name, [row])
    assert theorems(tmp_path / "shards") == ["first", "second"]
    write_rows(tmp_path / "plain" / "a.jsonl", ROWS[:1])
    write_rows(tmp_path / "plain" / "deeper" / "b.jsonl", ROWS[1:])
    assert theorems(tmp_path / "plain") == ["first", "second"]


def test_files_of_a_folder_that_are_not_read_are_reported(tmp_path):
    for name in ("algebra.jsonl", "train.jsonl", "test.jsonl"):
        write_rows(tmp_path / "mixed" / name, ROWS)
    report = Report()
    assert len(theorems(tmp_path / "mixed", report=report)) == 2
    assert "algebra.jsonl" in str(report)


def test_a_split_column(tmp_path):
    path = write_rows(tmp_path / "steps.jsonl", [ROWS[0] | {"split": "valid"}, ROWS[1] | {"split": "test"}])
    assert theorems(path, "validation") == ["first"]
    report = Report()
    assert theorems(path, report=report) == ["first", "second"]
    assert "several splits: test, valid" in str(report)


def test_a_split_that_the_data_does_not_have_is_not_made_up(tmp_path):
    path = write_rows(tmp_path / "steps.jsonl", ROWS)
    assert len(theorems(path, "train")) == len(theorems(write_rows(tmp_path / "val.jsonl", ROWS), "validation")) == 2
    with pytest.raises(HierPeftError, match="names no split"):
        theorems(path, "test")


def test_datasets_objects(tmp_path):
    table = datasets.Dataset.from_list(ROWS)
    splits = datasets.DatasetDict(train=table.select([0]), validation=table.select([1]))
    splits.save_to_disk(tmp_path / "saved")
    for source in (table, table.with_format("numpy"), table.with_format("arrow"), table.to_iterable_dataset()):
        assert theorems(source) == ["first", "second"]
    for source in (splits, tmp_path / "saved"):
        assert (theorems(source), theorems(source, "val")) == (["first"], ["second"])
        with pytest.raises(HierPeftError, match=r"Choose one of \['train', 'validation'\]"):
            theorems(source, "test")


def test_a_hub_name_goes_to_datasets(monkeypatch):
    def load_dataset(repository, configuration):
        if (repository, configuration) != ("owner/steps", "small"):
            raise ConnectionError("not found")
        return datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert theorems("owner/steps:small") == ["first", "second"]
    with pytest.raises(HierPeftError, match=r"owner/other is not a file here.*not found"):
        theorems("owner/other")
    with pytest.raises(HierPeftError, match=r"data/steps\.jsonl does not exist"):
        theorems("data/steps.jsonl")


def test_an_incomplete_download(tmp_path):
    write_rows(tmp_path / "data" / "train.jsonl", [ROWS[0] | {"theorem": str(7**power)} for power in range(400)])
    archive = tmp_path / "packed.tar.gz"
    shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "data")
    archive.write_bytes(archive.read_bytes()[:-1000])
    with pytest.raises(HierPeftError, match="damaged or incomplete"):
        theorems(archive)


def test_a_damaged_member_of_a_zip(tmp_path):
    archive = tmp_path / "packed.zip"
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("train.jsonl", json_lines(ROWS))
    archive.write_bytes(archive.read_bytes().replace(b"trivial", b"trivia!"))
    with pytest.raises(HierPeftError, match="damaged or incomplete"):
        theorems(archive)


@pytest.mark.parametrize(("name", "kind"), [("../train.jsonl", tarfile.REGTYPE), ("train.jsonl", tarfile.SYMTYPE)])
def test_an_archive_with_a_link_or_a_path_that_leads_outside_is_refused(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(tmp_path / "packed.tar", "w") as archive:
        archive.addfile(member)
    with pytest.raises(HierPeftError, match="refused"):
        theorems(tmp_path / "packed.tar")
