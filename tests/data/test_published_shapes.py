"""Rows as public data sets have them. `cases/` holds one file for each shape that was once read wrongly."""

import json
import shutil
from pathlib import Path

import pytest

from hier_peft import HierPeftError, get_tagger
from hier_peft.common.user_files.report import Report
from hier_peft.data import prepare_dataset, read_examples
from hier_peft.proving.runs.problems import read_problems
from hier_peft.taggers.guess import likelier_tagger
from tests.data.samples import ROWS, write_rows
from tests.tiny import make_tokenizer

CASES = Path(__file__).parent / "cases"
TURNS = "{% for m in messages %}<{{ m.role }}>ANSWER<eos>{% endfor %}"
TURNS += "{% if add_generation_prompt %}<assistant>OPEN{% endif %}"
PLAIN = TURNS.replace("ANSWER", "{{ m.content }}").replace("OPEN", "")
WITH_REASONING = TURNS.replace(
    "ANSWER", "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
).replace("OPEN", "")
OPENS_THINK = TURNS.replace("ANSWER", "{{ m.content.split('</think>')[-1] }}").replace("OPEN", "<think>\n")
GOAL = "k : Nat\n⊢ k ≤ k + 2"


def texts(source, template=PLAIN, **options):
    tokenizer = make_tokenizer(chat_template=template)
    dataset, report = prepare_dataset(source, tokenizer, **options)
    return [tokenizer.decode(row["input_ids"]) for row in dataset], report


def test_alpacas_system_and_history_are_turns_and_its_input_is_optional():
    assert texts(CASES / "alpaca_history.json")[0] == [
        "<system>Reply with a single tactic.<eos><user>k : Nat\nβ : Type\n⊢ k ≤ k + 2<eos><assistant>rfl<eos>"
        "<user>Lean rejected that. Try another.<eos><assistant>omega<eos>"
    ]
    assert texts(CASES / "alpaca_no_input.json")[0] == [f"Name one tactic for this goal.\n{GOAL}omega<eos>"]


@pytest.mark.parametrize(
    ("template", "answer"),
    [
        (WITH_REASONING, "(This is linear arithmetic.)omega"),
        (PLAIN, "<think>\nThis is linear arithmetic.\n</think>\n\nomega"),
        (OPENS_THINK, "<think>\nThis is linear arithmetic.\n</think>\n\nomega"),
    ],
)
def test_reasoning_is_trained_on_whatever_the_template_does_with_it(template, answer):
    assert texts(CASES / "reasoning_field.jsonl", template)[0] == [f"<user>{GOAL}<eos><assistant>{answer}<eos>"]


def test_a_thought_that_the_template_has_opened_is_not_opened_again():
    answer = "<think>\nLinear.\n</think>\nomega"
    row = {"messages": [{"role": "user", "content": GOAL}, {"role": "assistant", "content": answer}]}
    assert texts([row], OPENS_THINK)[0] == [f"<user>{GOAL}<eos><assistant>{answer}<eos>"]


def test_a_thought_that_the_template_has_opened_is_closed_before_an_answer_that_has_none():
    row = {"messages": [{"role": "user", "content": GOAL}, {"role": "assistant", "content": "omega"}]}
    assert texts([row], OPENS_THINK)[0] == [f"<user>{GOAL}<eos><assistant><think>\n</think>\n\nomega<eos>"]


def test_a_template_that_drops_the_system_turn_is_reported():
    without_system = PLAIN.replace("in messages", "in messages if m.role != 'system'")
    assert "drops or alters turns of the role 'system'" in str(texts(CASES / "alpaca_history.json", without_system)[1])


def test_a_helper_above_the_theorem_stays():
    (example,) = read_examples(CASES / "helper_in_proof.jsonl")
    assert example.text + example.target == json.loads((CASES / "helper_in_proof.jsonl").read_text())[
        "formal_proof"
    ].removesuffix("\n")


def test_a_comment_that_the_statement_has_too_stands_once_below_the_imports():
    row = json.loads((CASES / "prefix_twice.jsonl").read_text())
    assert [example.text for example in read_examples(CASES / "prefix_twice.jsonl")] == [row["formal_statement"]]
    (problem,) = read_problems(str(CASES / "prefix_twice.jsonl"))
    assert problem.informal == ""


def test_a_list_of_proofs_gives_an_example_for_each():
    found, report = texts(CASES / "proof_list.json", prompt_format="deepseek-prover")
    assert [text.partition(" by\n")[2] for text in found] == ["  decide\n```<eos>", "  rfl\n```<eos>"]
    assert (report.left_out, report.unused_columns) == ({"statement with no proof": 1}, ["natural_language_statement"])


@pytest.mark.parametrize("name", ["train_test.jsonl", "train.jsonl", "test.jsonl", "all.jsonl"])
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_split_column_is_obeyed_whatever_the_files_name(tmp_path, name, in_folder):
    (tmp_path / "data").mkdir()
    file = Path(shutil.copy(CASES / "train_test.jsonl", tmp_path / "data" / name))
    source = file.parent if in_folder else file
    assert [len(texts(source, split=split)[0]) for split in ("train", "test", None)] == [4, 2, 4]


def test_a_folder_from_extract_gives_only_its_training_steps(tmp_path):
    write_rows(tmp_path / "out" / "steps.jsonl", ROWS[:1])
    write_rows(tmp_path / "out" / "steps.held_out.jsonl", ROWS[1:])
    write_rows(tmp_path / "out" / "steps.theorems.jsonl", [{"name": "second", "statement": "theorem second : True"}])
    found = [[example.theorem for example in read_examples(tmp_path / "out", split)] for split in (None, "val")]
    assert found == [["first"], ["second"]]


def test_the_header_of_a_joined_csv_file_is_no_example(tmp_path):
    (tmp_path / "joined.csv").write_text('state,tactic\n⊢ p,simp\n\ufeff"tactic","state"\nrfl,⊢ q\n')
    assert [(one.text, one.target) for one in read_examples(tmp_path / "joined.csv")] == [
        ("⊢ p", "simp"),
        ("⊢ q", "rfl"),
    ]


def test_nan_reads_alike_in_json_and_json_lines(tmp_path):
    rows = [{**ROWS[0], "theorem": float("nan"), "score": float("-inf")}, {**ROWS[1], "tactic": float("nan")}]
    (tmp_path / "rows.json").write_text(json.dumps(rows, indent=1))
    for path in (tmp_path / "rows.json", write_rows(tmp_path / "rows.jsonl", rows)):
        report = Report()
        assert [example.theorem for example in read_examples(path, skip_bad_rows=True, report=report)] == [""]
        assert (report.left_out, report.unused_columns) == ({"bad row": 1}, ["score"])
        with pytest.raises(HierPeftError, match="2: 'tactic' should be text, but is missing"):
            list(read_examples(path))


@pytest.mark.parametrize("turnstile", ["|-", "|- ", "⊢ "])
@pytest.mark.parametrize("header", ["", "Goal 0\n", "Goal 0\n\n", "Goal 1:\n"])
def test_coqs_goals_as_its_python_clients_print_them(header, turnstile):
    state = header + (CASES / "coq_turnstile.txt").read_text().replace("|-", turnstile)
    spans = [(state[span.start : span.end].split()[0], span.level.name) for span in get_tagger("coq").tag(state)]
    assert [level for _, level in spans] == ["CONTEXT"] * bool(header) + ["INSTANCE", "TYPE", "INSTANCE", "GOAL"]
    assert spans[-1][0].startswith(turnstile.strip())
    assert likelier_tagger(state, "coq") is None
