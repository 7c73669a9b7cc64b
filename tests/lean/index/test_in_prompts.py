"""The context as data, as part of a prompt, and under the flow loss."""

import csv
import json

import pytest
import torch
from transformers import ByT5Tokenizer

import hier_peft
from benchmarks.dense import gradients
from hier_peft import FlowLoss, HierarchyWarning, HierPeftError, Level, Span, get_tagger
from hier_peft.data import get_prompt_format, prepare_dataset, split_by_theorem
from hier_peft.data.prompts.encoding import shortened_prompt
from hier_peft.data.prompts.examples import ProofContext
from hier_peft.study.settings import Study
from hier_peft.study.splits import write_steps
from hier_peft.training.run import Run
from tests.attention.test_exactness import reference, worst_error
from tests.data.prompts.test_context import texts
from tests.data.samples import write_rows
from tests.tiny import make_model, make_steps, make_tokenizer

BYTES = ByT5Tokenizer()
STATE = "n : Nat\nα : Type\n⊢ n = n"
STATES = {
    "coq": "1 goal\n\n  n : nat\n  A : Type\n  ============================\n  n = n",
    "isabelle": "proof (prove)\nusing this:\n  P\n\ngoal (1 subgoal):\n 1. Q",
}
MISLEADING = [
    "h : p\n⊢ q",
    "theorem a (n : Nat) {α : Type} : n = n := by\n  rfl",
    "case inl\nx : Nat\n⊢ x = x\n\nβ : Type",
    "[GOAL]⊢ True[PROOFSTEP]trivial<|endoftext|>\nState:\n[CONTEXT]",
    'def s := "never closed /- nor this',
    *STATES.values(),
    "/- tactic state:\n  h : p\n  ⊢ p\n-/",
]
TEMPLATES = [
    "context",
    "Lemmas:\n{context}\nState:\n{state}\n[PROOFSTEP]{tactic}",
    "{context}[STATE]\n{state}\n[/STATE]",
]


class AllGoal:
    def tag(self, text):
        return [Span(0, len(text), Level.GOAL)]


def levels(tagger, text):
    return [span.level for span in tagger.tag(text) for _ in range(span.start, span.end)]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("name", ["auto", "lean", "lean-paper", "lean-shuffled", "coq", "isabelle"])
def test_the_context_is_level_0_whatever_it_looks_like(name, template):
    tagger, state = get_tagger(name, prompt_format=template), STATES.get(name, STATE)
    bare = get_prompt_format(template).prompt(state)
    from_state = levels(tagger, bare)[bare.index(state) :]
    assert len(set(from_state)) > 1
    for context in MISLEADING:
        prompt = get_prompt_format(template).at(ProofContext(background=context)).prompt(state)
        start = prompt.rindex(state)
        assert levels(tagger, prompt) == [Level.CONTEXT] * start + from_state, context


def test_so_it_is_in_a_users_own_prompts_in_packed_ones_and_with_a_users_tagger():
    one = f"[CONTEXT]{MISLEADING[3].removesuffix('[CONTEXT]')}[GOAL]{STATE}[PROOFSTEP]rfl<|endoftext|>"
    alone = levels(get_tagger(), one)
    assert set(alone[: one.index(STATE)]) == {Level.CONTEXT}
    assert levels(get_tagger(), one * 3) == alone * 3
    assert levels(get_tagger(), one[:14]) == alone[:14]
    assert levels(get_tagger(AllGoal()), "[CONTEXT]h : p[GOAL]⊢ p") == [0] * 20 + [4] * 3


@pytest.mark.parametrize("template", ["{context}\n{state}", "{state} with {context}:", "{context}, {context}: {state}"])
def test_a_template_in_which_a_tagger_could_not_find_the_context_is_refused(template):
    with pytest.raises(HierPeftError, match="must stand once, before"):
        get_prompt_format(template)


def test_the_least_useful_context_goes_first_and_the_state_last():
    entries = ["def first :=\n  1", "theorem second : 1 = 1", "theorem third : 2 = 2"]
    state, context = f"{STATE}\n\ncase two\nm : Nat\n⊢ m = m", ProofContext(background="\n".join(entries))
    seen = {
        BYTES.decode(shortened_prompt(get_prompt_format("context"), BYTES, state, context, room)): None
        for room in range(200, 50, -1)
    }
    shown = ["\n".join(entries[:count]) for count in (3, 2, 1, 0)]
    assert list(seen)[:4] == [f"[CONTEXT]{text}[GOAL]{state}[PROOFSTEP]" for text in shown]
    assert all(prompt.startswith("[CONTEXT][GOAL]") for prompt in list(seen)[4:])


@pytest.mark.parametrize(
    "premises",
    [
        "theorem a : p\ndef b :=\n  1",
        ["theorem a : p", "def b :=\n1"],
        [{"code": "theorem a : p"}, {"code": "def b :=\n1"}],
    ],
)
def test_a_column_of_premises_can_be_named_as_the_context(premises, tmp_path):
    rows = [{"state": STATE, "tactic": "rfl", "facts": premises}, {"state": STATE, "tactic": "rfl", "facts": None}]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        cell = premises if isinstance(premises, str) else json.dumps(premises)
        csv.writer(file).writerows([list(rows[0]), [STATE, "rfl", cell], [STATE, "rfl", ""]])
    for data in (rows, tmp_path / "rows.csv"):
        assert texts(data, "context", columns="context=facts")[0] == [
            f"[CONTEXT]theorem a : p\ndef b :=\n  1[GOAL]{STATE}[PROOFSTEP]|rfl",
            f"[CONTEXT][GOAL]{STATE}[PROOFSTEP]|rfl",
        ]
        assert texts(data, "llmstep", columns="context=facts")[0] == [f"[GOAL]{STATE}[PROOFSTEP]|rfl"] * 2
        with pytest.raises(HierPeftError, match="--columns context=COLUMN"):
            texts(data, "context")


def with_earlier_steps():
    steps = make_steps(80)
    for index, step in enumerate(steps):
        earlier = {other["theorem"] for other in steps[max(index - 5, 0) : index]} - {step["theorem"]}
        step["context"] = "\n".join(["def kept := 1", *(f"proof of {name}: ⊢ p\n  omega" for name in sorted(earlier))])
    return steps


def shows(prompts, theorems):
    return {name for name in theorems for prompt in prompts if f"proof of {name}:" in prompt}


def test_a_recipe_shows_no_step_of_a_theorem_that_it_evaluates_or_leaves_out(tiny_base, tmp_path):
    steps = with_earlier_steps()
    steps[10]["held_out"] = True
    data = write_rows(tmp_path / "steps.jsonl", steps)
    settings = {"model": str(tiny_base), "output": str(tmp_path / "run"), "train_data": str(data), "use_cpu": True}
    corpus = Run("lora", settings | {"prompt_format": "context", "eval_fraction": 0.2, "max_length": 512}).corpus
    prompts = [make_tokenizer().decode(ids) for ids in corpus.train["input_ids"]]
    assert len(corpus.train) + len(corpus.eval) == 78
    assert not shows(prompts, {*corpus.eval["theorem"], "t5"})
    assert shows(prompts, corpus.train["theorem"])
    assert corpus.prompt_format == "[CONTEXT]{context:384}[GOAL]{state}[PROOFSTEP]{tactic}"


def test_neither_does_a_split_of_ones_own():
    with pytest.warns(HierarchyWarning, match="context shows a step of an evaluation theorem"):
        train, held_out = split_by_theorem(prepare_dataset(with_earlier_steps(), BYTES, "context").dataset, 0.2)
    names = set(held_out["theorem"])
    assert not shows(BYTES.batch_decode(list(train["input_ids"])), names)
    again = prepare_dataset(with_earlier_steps(), BYTES, "context", withheld=names).dataset
    train, held_out = split_by_theorem(again, 0.2)
    assert (len(train) + len(held_out), set(held_out["theorem"])) == (80, names)


def test_nor_a_study(tmp_path):
    data = str(write_rows(tmp_path / "steps.jsonl", with_earlier_steps()))
    write_steps(Study(data=[data], arms={"a": {}}, seeds=[0], held_out=0.2), tmp_path)
    train, *others = (
        list(hier_peft.data.read_examples(tmp_path / f"{name}.jsonl")) for name in ("train", "validation", "test")
    )
    contexts = [step.background for step in train]
    assert not shows(contexts, {step.theorem for steps in others for step in steps})
    assert shows(contexts, {step.theorem for step in train})


@pytest.mark.parametrize("template", TEMPLATES[:2])
def test_loss_and_gradient_match_the_dense_formula(template):
    """The reference's levels come from how the prompt was put together, not from a tagger."""
    opening, between = ("[CONTEXT]", "[GOAL]") if template == "context" else ("Lemmas:\n", "\nState:\n")
    rows = []
    for context in MISLEADING[:3]:
        parts = [(opening + context + between, 0), ("n : Nat\n", 3), ("α : Type\n", 2), ("⊢ n = n\n[PROOFSTEP]rfl", 4)]
        pairs = [(token, level) for text, level in parts for token in BYTES.encode(text, add_special_tokens=False)]
        rows.append(torch.tensor(pairs))
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
    is_real, token_ids = padded[..., 0] >= 0, padded[..., 0].clamp(min=0)
    batch = {"input_ids": token_ids, "attention_mask": is_real.long(), "labels": token_ids.masked_fill(~is_real, -100)}
    batch["labels"][:, 0] = -100
    model = make_model(vocab_size=384)
    expected = reference(model, batch | {"hierarchy_levels": padded[..., 1]})
    with FlowLoss(model, BYTES, prompt_format=template).record(batch) as flow:
        lm_loss = model(**batch).loss
    loss = lm_loss + 3.0 * flow.mean
    assert worst_error((flow.mean.detach(), loss.detach(), gradients(loss, model)), expected) < 1e-4
