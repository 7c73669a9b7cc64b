"""What a verdict says beside proved or not, and the shapes in which a trainer may give its columns."""

import json
import subprocess

import numpy
import pandas
import pyarrow
import pytest
from datasets import Dataset

import hier_peft
from hier_peft import HierarchyWarning, HierPeftError, LeanReward
from hier_peft.lean import find_toolchain
from tests.proving.checking.test_reward import RIGHT, STEPS, SWAP, WRONG, fenced

pytestmark = pytest.mark.lean
LOCALS = "p q : Prop\nh : p ∧ q\n"
FIRST, LEFT, RIGHT_GOAL = f"{LOCALS}⊢ q ∧ p", f"case left\n{LOCALS}⊢ q", f"case right\n{LOCALS}⊢ p"
OPENS_REASONING = "{{ messages[-1].content }}{% if enable_thinking is not false %}<think>\n{% endif %}"


@pytest.fixture(scope="module")
def reward():
    with LeanReward(workers=1) as reward:
        yield reward


def text_at(verdict):
    lines = verdict.code.split("\n")[verdict.line - 1 : verdict.end_line]
    lines[-1] = lines[-1][: verdict.end_column]
    return "\n".join(lines)[verdict.column :]


ERRORS = {
    WRONG: ("exact h", [FIRST]),
    "  constructor\n  · exact h.2\n  · exact h.2": ("exact h.2", [RIGHT_GOAL]),
    "  constructor\n  omega": ("omega", [LEFT, RIGHT_GOAL]),
    "  constructor <;> exact h.2": ("exact h.2", [RIGHT_GOAL]),
    "  constructor\n  all_goals exact h.1": ("exact h.1", [LEFT]),
    "  constructor": ("by\n  constructor", [LEFT, RIGHT_GOAL]),
    "  constructor\n  · skip\n  · exact h.1": ("· skip", [LEFT]),
    "  rw [And.comm, Nat.add_comm]": ("Nat.add_comm", [f"{LOCALS}⊢ p ∧ q"]),
    "  exact /- 𝔸 -/ ⟨h.2, by simp⟩": ("simp", [f"{LOCALS}⊢ p"]),
    RIGHT + "  rfl": ("rfl", []),
    "constructor\n  exact h.2\n  exact h.2": ("exact h.2", [RIGHT_GOAL]),
    fenced(f"theorem one : 1 = 2 := by\n  rfl\n{SWAP}{RIGHT}"): ("rfl", ["⊢ 1 = 2"]),
    "  exact ⟨h.2,\n    h.1)": (")", []),
}


def test_an_error_has_its_place_and_goals_and_is_the_first_of_stock_lean(reward):
    verdicts = reward.verdicts(completions=list(ERRORS), formal_statement=SWAP)
    assert {answer: (text_at(one), list(one.goals)) for answer, one in zip(ERRORS, verdicts, strict=True)} == ERRORS
    for verdict in verdicts[::3]:
        command = [find_toolchain().lean, "--stdin", "--json"]
        output = subprocess.run(command, input=verdict.code, capture_output=True, text=True, check=False).stdout
        error = next(one for one in map(json.loads, output.splitlines()) if one["severity"] == "error")
        assert (error["pos"], error["data"]) == ({"line": verdict.line, "column": verdict.column}, verdict.message)
        assert not verdict


def test_a_sketch_has_the_goal_of_each_sorry(reward):
    sketch = "  have : p := sorry\n  clear this\n  constructor <;> sorry"
    [verdict] = reward.verdicts(completions=sketch, formal_statement=SWAP)
    assert (verdict.failure, verdict.line, text_at(verdict)) == ("unsound", 2, "sorry")
    assert verdict.goals == (f"{LOCALS}⊢ p", LEFT, RIGHT_GOAL)


def test_each_kind_of_verdict(reward):
    rows = [
        (SWAP, STEPS, "stop", None),
        (SWAP, STEPS, "length", "cut"),
        (SWAP, "  exact (", "stop", "syntax"),
        (SWAP, "  native_decide", "stop", "refused"),
        (SWAP, "theorem swap : True := trivial", "stop", "other_statement"),
        ("theorem t : Missing", RIGHT, "stop", "statement"),
    ]
    statements, answers, reasons, failures = zip(*rows, strict=True)
    with pytest.warns(HierarchyWarning):
        verdicts = reward.verdicts(completions=answers, formal_statement=statements, finish_reason=reasons)
    assert [verdict.failure for verdict in verdicts] == list(failures)
    assert verdicts[0] == hier_peft.Verdict(proved=True, proof=("constructor", "exact h.2", "exact h.1"))
    assert all(verdict.message and not verdict.proved for verdict in verdicts[1:])


@pytest.mark.parametrize(
    "column",
    [
        list,
        iter,
        lambda values: numpy.array(values, dtype=object),
        lambda values: pandas.Series(values, index=range(len(values))[::-1]),
        pyarrow.array,
        lambda values: Dataset.from_dict({"values": values})["values"],
    ],
)
def test_a_column_may_be_any_array_and_a_row_with_no_statement_gets_none(reward, column):
    columns = {
        "completions": ["  exact fact", "  exact fact", "42", "42"],
        "formal_statement": ["theorem t : 1 ≠ 2", "theorem t : 1 ≠ 2", None, " "],
        "header": ["theorem fact : 1 ≠ 2 := by decide", None, None, None],
    }
    assert reward(**{name: column(values) for name, values in columns.items()}) == [1, 0, None, None]


def test_a_single_value_stands_for_every_row(reward):
    header = "theorem fact : 1 ≠ 2 := by decide"
    assert reward("Prove it.", ["exact fact", "rfl"], formal_statement="theorem t : 1 ≠ 2", header=header) == [1, 0]
    assert reward(completions=RIGHT, statement=numpy.str_(SWAP)) == [1]
    assert reward(completions=[RIGHT], formal_statement=None) == [None]
    assert reward(completions=[], formal_statement=[]) == []


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({}, "completions"),
        ({"solution_str": RIGHT, "ground_truth": SWAP}, "completions.*solution_str"),
        ({"prompts": [RIGHT], "formal_statement": [SWAP]}, "completions.*prompts"),
        ({"completions": [], "theorem": []}, "formal_statement.*theorem"),
        ({"completions": [RIGHT, WRONG], "formal_statement": SWAP, "header": [""]}, "2 completions.*header.* 1 "),
        ({"completions": [RIGHT, WRONG], "formal_statement": [SWAP, 3]}, "completion 2.*formal_statement"),
        ({"completions": [[1, 2]], "formal_statement": SWAP}, "completion 1.*text or chat"),
    ],
)
def test_keywords_that_fit_nothing_are_an_error(reward, keywords, named):
    with pytest.raises(HierPeftError, match=named):
        reward(**keywords)


def under_trl(reward, tokenizer, folder, **settings):
    import trl

    from tests.tiny import make_model

    args = trl.GRPOConfig(
        str(folder),
        use_cpu=True,
        bf16=False,
        report_to=[],
        num_generations=2,
        per_device_train_batch_size=4,
        **settings,
    )
    rows = [{"prompt": "Prove it.", "formal_statement": text} for text in (SWAP, "theorem t : Missing")]
    return trl.GRPOTrainer(make_model(), reward, args, Dataset.from_list(rows), processing_class=tokenizer)


@pytest.mark.parametrize("is_tag_special", [False, True])
@pytest.mark.parametrize("thinks", [True, False])
def test_a_reply_that_stops_in_the_reasoning_that_the_template_opened_gets_0(reward, tmp_path, thinks, is_tag_special):
    from tests.tiny import make_tokenizer

    tokenizer = make_tokenizer(chat_template=OPENS_REASONING)
    tokenizer.add_tokens(["</think>"], special_tokens=is_tag_special)
    trainer = under_trl(reward, tokenizer, tmp_path, chat_template_kwargs={"enable_thinking": thinks})
    answer = fenced(SWAP + RIGHT)
    written = [tokenizer.encode(text + "<eos>") for text in (answer, f"So.</think>{answer}", f"</think>{answer}")]
    contents = [*tokenizer.batch_decode(written[:2], skip_special_tokens=True), answer]  # TRL has parsed the last.
    completions = [[{"role": "assistant", "content": content}] for content in contents]
    prompts = [[{"role": "user", "content": "Prove it."}]] * 3
    rewards = trainer._calculate_rewards([{"formal_statement": SWAP}] * 3, prompts, completions, written)
    assert rewards.flatten().tolist() == [0 if thinks else 1, 1, 1]


def test_check_agrees_on_a_prompt_that_opens_the_reasoning(reward, tmp_path):
    answer = fenced(SWAP + RIGHT)
    answers = [answer, f"</think>{answer}", [{"role": "assistant", "content": answer, "reasoning_content": "So."}]]
    rows = [{"formal_statement": SWAP, "prompt": "Prove it.<think>\n", "answer": one} for one in answers]
    assert [result.proved for result in hier_peft.check(rows, tmp_path / "checked").results] == [False, True, True]
    assert reward("Prove it.<think>\n", answers, formal_statement=SWAP) == [0, 1, 1]


@pytest.mark.filterwarnings("ignore::hier_peft.HierarchyWarning")
def test_trl_logs_the_share_of_each_failure_and_the_time(reward, tmp_path):
    from tests.tiny import make_tokenizer

    trainer = under_trl(reward, make_tokenizer(), tmp_path, max_steps=1, logging_steps=1, max_completion_length=4)
    trainer.train()
    logged = trainer.state.log_history[0]
    shares = {key.rpartition("/")[2]: value for key, value in logged.items() if key.startswith("lean/failures/")}
    assert (shares["statement"], shares["timeout"], sum(shares.values())) == (0.5, 0, 1)
    assert logged["lean/seconds"] > 0
