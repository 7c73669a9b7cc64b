import multiprocessing

import datasets
import pytest
from transformers import ByT5Tokenizer

from hier_peft import HierarchyWarning, HierPeftError
from hier_peft.data import prepare_dataset, preparing, split_by_theorem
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


@pytest.mark.parametrize(
    ("max_length", "kept"),
    [
        (60, "a : A\nb :\n  B\n⊢ first\n\n⊢ second"),
        (55, "a : A\nb :\n  B\n⊢ first"),
        (42, "b :\n  B\n⊢ first"),
        (37, "⊢ first"),
        (28, "⊢ fi"),
    ],
)
def test_a_long_state_loses_later_conclusions_then_early_locals_and_never_its_tactic(max_length, kept):
    row = {"state": "a : A\nb :\n  B\n⊢ first\n\n⊢ second\n\n⊢ third", "tactic": "simp"}
    dataset, report = prepare_dataset([row], BYTES, max_length=max_length)
    assert BYTES.decode(dataset[0]["input_ids"]) == f"[GOAL]{kept}[PROOFSTEP]simp</s>"
    assert dataset[0]["length"] <= max_length
    assert report.truncated == 1


@pytest.mark.parametrize(
    "kept",
    [
        "a : A\nb : B\n⊢ first\n\ncase two\nc : C\n⊢ second",
        "a : A\nb : B\n⊢ first\n\ncase two\nc : C",
        "a : A\nb : B\n⊢ first\n\ncase two",
        "b : B\n⊢ first\n\ncase two",
        "⊢ first\n\ncase two",
        "b : B\n⊢ first",
        "⊢ fir",
    ],
)
def test_the_start_of_a_later_goal_outlasts_early_locals_but_not_the_first_conclusion(kept):
    row = {"state": "a : A\nb : B\n⊢ first\n\ncase two\nc : C\n⊢ second\n\ncase three\n⊢ third", "tactic": "simp"}
    text = f"[GOAL]{kept}[PROOFSTEP]simp"
    dataset, _ = prepare_dataset([row], BYTES, max_length=len(text.encode()) + 1)
    assert BYTES.decode(dataset[0]["input_ids"]) == f"{text}</s>"


@pytest.mark.parametrize(
    "row",
    [
        {"state": "⊢ p", "tactic": "x" * 90},
        {"prompt": "x" * 90, "completion": "y"},
        {"full_proof": "lemma l : p := " + "x" * 90},
    ],
)
def test_an_example_that_cannot_be_made_to_fit_is_left_out_aloud(row):
    with pytest.warns(HierarchyWarning, match="left out"):
        dataset, report = prepare_dataset([row, ROWS[1]], BYTES, max_length=50)
    assert (len(dataset), report.examples, report.left_out) == (1, 1, {"too long": 1})
    with pytest.raises(HierPeftError, match="Raise max_length"):
        prepare_dataset([row], BYTES, max_length=50)


def test_a_long_coq_state_keeps_its_first_conclusion():
    row = {
        "state": "2 goals\n\n  H : a +\n      b\n  n : nat\n  ====\n  first\n\ngoal 2 is:\n second",
        "tactic": "auto.",
    }
    ids = prepare_dataset([row], BYTES, max_length=55).dataset[0]["input_ids"]
    assert BYTES.decode(ids) == "[GOAL]n : nat\n  ====\n  first[PROOFSTEP]auto.</s>"


def test_statements_alone_cannot_be_trained_on():
    with pytest.raises(HierPeftError, match="Training needs proofs"):
        prepare_dataset([{"formal_statement": "theorem t : p := by"}], BYTES)


def test_a_split_keeps_each_theorem_on_one_side():
    rows = [ROWS[1] | {"theorem": f"t{number % 50}"} for number in range(200)]
    dataset = prepare_dataset(rows, BYTES).dataset
    train, held_out = split_by_theorem(dataset, 0.1, seed=1)
    assert (len(train), len(held_out)) == (180, 20)
    assert not set(train["theorem"]) & set(held_out["theorem"])
    assert set(split_by_theorem(dataset.shuffle(seed=0), 0.1, seed=1)[1]["theorem"]) == set(held_out["theorem"])
    assert set(split_by_theorem(dataset, 0.1, seed=2)[1]["theorem"]) != set(held_out["theorem"])
    assert [len(split_by_theorem(dataset, share, 0)[1]) for share in (0, 1e-6, 0.9999)] == [0, 4, 196]


def test_whole_proofs_with_no_name_are_split_by_their_statement():
    rows = [{"statement": f"example : p{number % 10} := by", "proof": f"t{number}"} for number in range(30)]
    sides = split_by_theorem(prepare_dataset(rows, BYTES).dataset, 0.2, 0)
    train, held_out = ({BYTES.decode(row["input_ids"]).partition("[PROOF")[0] for row in side} for side in sides)
    assert (len(train), len(held_out), train & held_out) == (8, 2, set())


@pytest.mark.parametrize(("share", "message"), [(1, "below 1"), (float("nan"), "below 1"), (0.5, "one theorem")])
def test_an_impossible_split_is_refused(share, message):
    with pytest.raises(HierPeftError, match=message):
        split_by_theorem(prepare_dataset(ROWS[:1] * 2, BYTES).dataset, share, 0)
