import multiprocessing

import datasets
import pytest
from transformers import ByT5Tokenizer

from hier_peft import HierPeftError
from hier_peft.data import prepare_dataset, preparing
from tests.data.samples import ROWS, write_rows
from tests.taggers import toy_tokenizers

BYTES = ByT5Tokenizer()


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """A file that grows by a character whenever some process reads the data."""
    log, read_examples = tmp_path / "builds", preparing.read_examples
    log.touch()

    def logged(*arguments):
        with log.open("a") as file:
            file.write("x")
        return read_examples(*arguments)

    monkeypatch.setattr(preparing, "read_examples", logged)
    return log


def test_columns(tmp_path):
    dataset, report = prepare_dataset(write_rows(tmp_path / "steps.jsonl", ROWS), BYTES)
    prompt, target = ([byte + 3 for byte in text.encode()] for text in ("[GOAL]⊢ True[PROOFSTEP]", "trivial"))
    ids, labels = [*prompt, *target, 1], [-100] * len(prompt) + [*target, 1]
    marks = {"held_out": False, "is_whole_proof": False}
    assert dataset[1] == {"input_ids": ids, "labels": labels, "length": len(ids), "theorem": "second"} | marks
    assert dataset.cache_files
    assert (report.rows, report.examples, report.truncated) == (2, 2, 0)


def test_the_cache_is_used_until_anything_changes(tmp_path, builds):
    path, tokenizer = write_rows(tmp_path / "steps.jsonl", ROWS), toy_tokenizers.new_byte_level()
    first = prepare_dataset(path, tokenizer)
    tokenizer(["a", "b c"], truncation=True, max_length=1)
    second = prepare_dataset(str(path), tokenizer)
    assert (second.dataset.to_list(), second.report, builds.read_text()) == (first.dataset.to_list(), first.report, "x")
    for settings in ({"prompt_format": "ntp"}, {"max_length": 999}, {"columns": "theorem=theorem"}, {"split": "train"}):
        prepare_dataset(path, tokenizer, **settings)
    tokenizer.add_tokens(["⊢ True"])
    assert prepare_dataset(path, tokenizer).dataset[1]["length"] < first.dataset[1]["length"]
    write_rows(path, ROWS[::-1])
    assert prepare_dataset(path, tokenizer).dataset[0]["theorem"] == "second"
    assert builds.read_text() == "x" * 7


def test_datasets_objects_that_differ_do_not_share_a_cache():
    table = datasets.Dataset.from_list(ROWS)
    for row in (0, 1):
        for source in (table.select([row]), table.select([row]).to_iterable_dataset(), [ROWS[row]]):
            assert list(prepare_dataset(source, BYTES).dataset["theorem"]) == [ROWS[row]["theorem"]]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_ranks_that_start_together_build_once(tmp_path, builds):
    path = write_rows(tmp_path / "steps.jsonl", ROWS * 200)
    context = multiprocessing.get_context("fork")
    together = context.Barrier(3)

    def rank():
        together.wait()
        assert len(prepare_dataset(path, BYTES).dataset) == 400

    ranks = [context.Process(target=rank) for _ in range(3)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    assert ([process.exitcode for process in ranks], builds.read_text()) == ([0, 0, 0], "x")


def test_a_failed_build_leaves_no_rows_behind(tmp_path, cache_folder):
    path = write_rows(tmp_path / "steps.jsonl", [*ROWS, {"state": "⊢ p"}])
    for _ in range(2):
        with pytest.raises(HierPeftError, match="line 3"):
            prepare_dataset(path, BYTES)
    assert not list(cache_folder.glob("*/examples*"))


def test_statements_alone_cannot_be_trained_on():
    with pytest.raises(HierPeftError, match="Training needs proofs"):
        prepare_dataset([{"formal_statement": "theorem t : p := by"}], BYTES)
