"""Prompts that show more than the state, and the step rows that they are filled from."""

import csv
import json
import random
from collections import Counter

import pytest
from transformers import ByT5Tokenizer

from hier_peft import HierarchyWarning, HierPeftError, get_tagger
from hier_peft.common.user_files.report import Report
from hier_peft.data import get_prompt_format, prepare_dataset, read_examples
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.data.prompts.formats import PROMPT_FORMATS
from hier_peft.data.prompts.published import PUBLISHED
from hier_peft.taggers.tokens import has_limited_pair, token_levels
from tests.conftest import DEMO_STEPS
from tests.data.samples import write_rows
from tests.taggers import toy_tokenizers

BYTES = ByT5Tokenizer()
CODE = "Complete the following Lean 4 code:\n\n```lean4\n"
ORIGIN = {"format_version": 2, "theorem": "Pair.t", "file": "A.lean", "line": 3}
DECLARATION = "theorem t (h : p) : p ∧ p := by"
HAVE = "have g : p := by\n  exact h"
OPENING = {"header": "import A\n\n", "declaration": DECLARATION, "proof": ["constructor", HAVE, "all_goals assumption"]}
TWO_GOALS = "case left\nh : p\n⊢ p\n\ncase right\nh : p\n⊢ p"
STEPS = [
    {**ORIGIN, "block": 0, "position": 0, "state": "h : p\n⊢ p ∧ p", "tactic": "constructor", **OPENING, "rows": 4},
    {**ORIGIN, "block": 0, "position": 1, "state": TWO_GOALS, "tactic": HAVE},
    {**ORIGIN, "block": 1, "position": 0, "state": "h : p\n⊢ p", "tactic": "exact h"},
    {**ORIGIN, "block": 0, "position": 2, "state": "h g : p\n⊢ p", "tactic": "all_goals assumption"},
]
RELEASED_STEP = {**ORIGIN, "format_version": 1, "block": 1, "state": TWO_GOALS, "tactic": "simp"}


def texts(data, prompt_format, **options):
    """Each example, with `|` where its target starts."""
    dataset, report = prepare_dataset(data, BYTES, prompt_format, **options)
    cuts = [(row["input_ids"], row["labels"].count(-100)) for row in dataset]
    return [f"{BYTES.decode(ids[:cut])}|{BYTES.decode(ids[cut:-1])}" for ids, cut in cuts], report


def test_deepseek_provers_layout():
    examples, report = texts(STEPS, "deepseek-prover")
    assert examples[1] == (
        f"{CODE}import A\n\n{DECLARATION}\n  constructor\n  /- tactic state:\n"
        "    case left\n    h : p\n    ⊢ p\n    \n    case right\n    h : p\n    ⊢ p\n  -/\n"
        "|  have g : p := by\n    exact h\n  all_goals assumption\n```"
    )
    assert (len(examples), list(report.left_out.values())) == (3, [1])
    assert "nested `by`" in str(report)


@pytest.mark.parametrize(("data", "name"), [([RELEASED_STEP], "deepseek-prover"), (STEPS[:2], "deepseek-prover-bare")])
def test_the_state_comment_alone(data, name):
    examples, report = texts(data, name)
    state = "    case left\n    h : p\n    ⊢ p\n\n    case right\n    h : p\n    ⊢ p"
    assert examples[-1].startswith(f"{CODE}  /- tactic state:\n{state}\n  -/\n|  ")
    assert "assumption" not in examples[-1]
    assert ("state comment alone" in str(report)) == (name == "deepseek-prover")


def test_template_fields():
    assert texts(STEPS, "{declaration}/{name}/{state}/{name}={tactic}")[0][2] == (
        f"{DECLARATION}/Pair.t/h : p\n⊢ p/Pair.t=|exact h"
    )
    assert texts(STEPS, "reprover")[0][0] == "[GOAL]\nh : p\n⊢ p ∧ p\n[PROOFSTEP]\n|constructor"
    assert texts(STEPS, "internlm-step-prover")[0][2:] == [
        f"<|im_start|>user\n---\nNAME: Pair.t\n\n---\nPROOF_BEFORE: constructor\n{HAVE}\n\n---\nSTATE_BEFORE: h g : p\n"
        "⊢ p\n\n---\nTACTIC: <|im_end|>\n<|im_start|>assistant\n|all_goals assumption<|im_end|>"
    ]


def test_fields_from_a_users_own_columns():
    row = {"state": "⊢ p", "tactic": "simp", "formal_statement": "theorem t : p := sorry", "before": "  skip\n  skip"}
    examples, _ = texts([row], "{declaration}\n{proof_so_far}\n{state}", columns="proof_so_far=before")
    assert examples == ["theorem t : p := by\nskip\nskip\n⊢ p|simp"]


@pytest.mark.parametrize("field", ["name", "declaration", "proof_so_far"])
def test_data_that_lacks_a_field_is_refused_by_its_name(tmp_path, field):
    path = write_rows(tmp_path / "steps.jsonl", [STEPS[0], {"state": "⊢ p", "tactic": "simp"}])
    with pytest.raises(HierPeftError, match=rf"steps\.jsonl, row 2: it has no {field}, which"):
        prepare_dataset(path, BYTES, f"{{{field}}} {{state}}")


def test_a_shuffled_file_and_a_table_give_the_same_examples(tmp_path):
    def examples(data):
        return Counter((example, example.context) for example in read_examples(data))

    steps = [json.loads(line) for line in DEMO_STEPS.read_bytes().splitlines()]
    expected = examples(steps)
    random.Random(0).shuffle(steps)
    assert examples(steps) == expected
    with (tmp_path / "steps.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(STEPS[0]))
        table.writeheader()
        table.writerows(step | ({"proof": json.dumps(step["proof"])} if "proof" in step else {}) for step in steps)
    assert examples(tmp_path / "steps.csv") == expected


def test_steps_whose_first_row_was_removed_are_kept_and_said_to_be():
    report = Report()
    assert [step.context for step in read_examples(STEPS[1:], report=report)] == [None] * 3
    assert "3 steps have no statement" in str(report)


def test_a_later_format_is_refused():
    with pytest.raises(HierPeftError, match=r"row 1: its format_version is 3.*upgrade"):
        list(read_examples([STEPS[0] | {"format_version": 3}]))


def test_a_long_prompt_gives_up_its_header_and_its_earliest_steps_before_any_local():
    (whole,) = texts(STEPS, "deepseek-prover")[0][2:]
    lengths = (len(whole.encode()) - cut for cut in (1, len("import A\n\n") + 1))
    with pytest.warns(HierarchyWarning, match="left out"):
        shortened = [texts(STEPS, "deepseek-prover", max_length=length)[0][-1] for length in (*lengths, 145)]
    assert shortened[:2] == [
        whole.replace("import A\n\n", ""),
        whole.replace("import A\n\n", "").replace("  constructor\n", ""),
    ]
    assert shortened[2].startswith(f"{CODE}{DECLARATION}\n  /- tactic state:\n    ⊢ p\n")


@pytest.mark.parametrize(
    "name", [*(name for name in PROMPT_FORMATS if name not in PUBLISHED), "State:\n{state}\nTactic:"]
)
@pytest.mark.parametrize("later_goal", ["case right\nlast : q\n⊢ q", "first : p\nlast : q\n⊢ q", "⊢ r\n\nn : N\n⊢ q"])
def test_a_shortened_state_keeps_a_limited_pair_in_every_format(name, later_goal):
    tokenizer = toy_tokenizers.chat()
    row = STEPS[0] | {
        "state": "first : p\n" + "middle : p\n" * 200 + f"last : q\n⊢ p\n\n{later_goal}",
        "context": "def a := 1",
    }
    ids = prepare_dataset([row], tokenizer, name, max_length=400).dataset[0]["input_ids"]
    text = tokenizer.decode(ids)
    assert len(ids) <= 400
    assert "middle : p last : q ⊢ p" in " ".join(text.split())
    levels = token_levels(ids, tokenizer, get_tagger("lean"))
    assert has_limited_pair(levels[len(tokenizer.encode(text[: text.index("⊢ p")])) :])


def test_filling_a_format_leaves_it_as_it_was():
    prompt_format = get_prompt_format("{name}:{state}")
    assert prompt_format.at(ProofContext("t")).prompt("⊢ p") == "t:⊢ p"
    assert prompt_format.prompt("⊢ p") == ":⊢ p"
