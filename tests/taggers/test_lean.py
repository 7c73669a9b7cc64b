import json
import re

import pytest

from hier_peft import Level, get_tagger
from hier_peft.data.prompts.formats import get_prompt_format
from hier_peft.taggers.lean_state import printed_state_marks, state_marks
from hier_peft.taggers.spans import spans_from_marks
from hier_peft.taggers.tokens import has_limited_pair
from tests.taggers import toy_tokenizers
from tests.taggers.labelled import assert_tagged, character_levels

STATE = "§ccase inl\n§in : ℕ\n§tα : Type u_1\n§ih :\n  ∀ (β : Type),\n    n = n\n§g⊢ n =\n    n"
NTP = "/- Inside [STATE]...[/STATE] is\nh : a state\n⊢ like this\nAnswer in [TAC]...[/TAC]\n-/\n"


@pytest.mark.parametrize("tagger", ["lean", "lean-paper"])
def test_the_papers_example(tagger):
    assert_tagged(
        "§x[GOAL]\n§ccase closed\n§tα : Type u_1\n§iinst✝¹ : TopologicalSpace α\nC : Set α\nhC : Preperfect C\n"
        "§g⊢ IsClosed (closure C)\n§ccase acc\n§tα : Type u_1",
        tagger,
    )


@pytest.mark.parametrize(
    "entry",
    [
        "§tβ γ : Sort u",
        "§tα✝¹ : Type",
        "§tα : Type*",
        "§tα : Type (max u (v + 1))",
        "§tα : Type ?u.12",
        "§tπ : ι → Type u",
        "§tγ : (a : α) → β a → Sort u_3",
        "§tF : ∀ (i : ι), G i → Type v",
        "§tF :\n  (i : ι) →\n    Type v",
        "§tT : Type := ℕ",
        "§t«a type» : Type",
        "§ip : Prop",
        "§ip : α → Prop",
        "§ih : FiniteType R A",
        "§ih : Sorted r l",
        "§iTypeName : ℕ",
        "§icases : ℕ",
        "§icase_1 : ℕ",
        "§if : Type u → ℕ",
        "§ih : ∀ (α : Type u), Nonempty α",
        "§if : (α → Type u) → ℕ",
        "§ix : Box := box (ι → Type)",
        '§is : String := "→ Type"',
        '§ih : s = "[PROOFSTEP] ⊢ [GOAL] /- "',
        "§ih : c = '\"'",
        "§ih : Γ ⊢ φ",
        "§ih :\n  Γ\n    ⊢ φ",
        "§iv : F (α ::: β)",
    ],
)
def test_an_entry_is_a_type_only_if_its_type_ends_in_a_sort(entry):
    assert_tagged(f"§x[GOAL]§ccase a\n{entry}\n§g⊢ True[PROOFSTEP]rfl")


@pytest.mark.parametrize(
    "labelled",
    [
        STATE,
        f"§x[GOAL]{STATE}[PROOFSTEP]simp<|endoftext|>",
        f"§x<s> [GOAL] {STATE} [PROOFSTEP] simp</s>",
        f"{STATE}:::simp",
        f"§x{NTP}[STATE]\n{STATE}\n[/STATE]\n[TAC]\nsimp\n[/TAC]<|endoftext|>",
        f"§x{NTP}[CTX]\ntheorem t (n : ℕ) : p := by\n[/CTX]\n[STATE]\n{STATE}\n[/STATE]\n[TAC]\nsimp",
        f"§x<|im_start|>system\nNote: hi<|im_end|>\n<|im_start|>user\n{STATE}<|im_end|>\n<|im_start|>assistant\nx",
        f"§x<|im_start|>user\nDECL t\nGOAL {STATE}\n<|im_end|>\n<|im_start|>assistant\nPROOFSTEP simp",
        f"§x<s>[INST] Prove this: {STATE} [/INST] simp</s>",
        f"§x<｜begin▁of▁sentence｜><｜User｜>{STATE}<｜Assistant｜>simp<｜end▁of▁sentence｜>",
        f"§x<|user|>\n{STATE}</s>\n<|assistant|>\nsimp</s>\n",
        f"§xFor\n```lean4\ntheorem t (n : ℕ) : p := by\n```\nthe state is:\n```\n{STATE}\n```\nsimp",
        f"§x<state>{STATE}</state><tactic>simp</tactic>",
        f"§x-- h : not a local\n/- outer /- inner -/\n⊢ not a goal -/\n{STATE}",
        f"§xAnswer after [PROOFSTEP].\n[GOAL]{STATE}[PROOFSTEP]simp",
        STATE.replace("\n", "\r\n"),
        STATE.replace("\n", "\r"),
        STATE.replace(" ", "\xa0"),
        "§x```lean4\n  /- tactic state:\n    " + re.sub("\n", "\n    ", STATE) + "\n  -/\n  have h : p := x\n```",
        "§tα: Type\n§ia b: α\n§g⊢ a = b",
        "§ia b : ℕ\n§g| a + b",
        "§ccase inl\n\n§g⊢ True",
        "§ih : a +\nb = c\n§tα : Type\n§g⊢ True",
    ],
)
def test_the_state_is_found_in_any_prompt(labelled):
    assert_tagged(labelled)


@pytest.mark.parametrize("closer", ["[PROOFSTEP]", ":::", "\n", "\n\n", "\n[/STATE]\n[TAC]\n", "\nTactic: "])
@pytest.mark.parametrize(
    "tactic",
    ["have h : a < b := x\nlet β : Type := ℕ", "case inl => simp", "cases h : n", "simp at h ⊢", 'trace "[GOAL]a : b"'],
)
def test_the_tactic_is_goal_level_whatever_it_contains(closer, tactic):
    assert_tagged(STATE + closer + tactic)


def test_not_even_a_state_counts_inside_an_answer():
    assert_tagged(f"§x[GOAL]{STATE}[PROOFSTEP]x\n\ncase a\nn : ℕ\n⊢ p")


@pytest.mark.parametrize(
    "labelled",
    [
        "§in : ℕ\n§g⊢ p\n\n§in : ℕ\n§g⊢ q\n\n⊢ r",
        f"§x[GOAL]{STATE}[PROOFSTEP]simp -- done<|endoftext|>§x[GOAL]{STATE}[PROOFSTEP]rfl<|endoftext|>",
        f"§x[GOAL]{STATE}[PROOFSTEP]simp\n§x[GOAL]{STATE}[PROOFSTEP]rfl",
        f"{STATE}:::simp<|endoftext|>{STATE}:::rfl",
        f"{STATE}:::simp\n{STATE}:::rfl",
        f"§x{NTP}[STATE]\n{STATE}\n[/STATE]\n[TAC]\nsimp\n[/TAC]</s>" * 2,
        f"§x<|im_start|>system\nHi<|im_end|>\n<|im_start|>user\n{STATE}<|im_end|>\n<|im_start|>assistant\nx<|im_end|>"
        * 2,
        f"§xState:\n---\n{STATE}\n---\nTactic:\n---\nhave h : p := x\n---\n\nState:\n---\n{STATE}\n---\nTactic:\n",
    ],
)
def test_several_states_in_one_text(labelled):
    assert_tagged(labelled)


@pytest.mark.parametrize(
    "labelled",
    [
        "§x[GOAL]§tα : Type\n§ih : (a <",
        "§x[GOAL]§tα : Type\n§ih : (a <§g[PROOFSTEP]simp at h ⊢",
        "§x < b)\n§tα : Type\n§g⊢ p[PROOFSTEP]simp",
        "§x + b = c§g[PROOFSTEP]simp",
        f"§xb[PROOFSTEP]simp<|endoftext|>[GOAL]{STATE}",
        "§in : ℕ\n§g⊢ p\n\n§in : ℕ\nh : n <",
        "§xno goals",
    ],
)
def test_truncated_states(labelled):
    assert_tagged(labelled)


@pytest.mark.parametrize(
    "labelled",
    [
        "§tα : Type u_1 §iinst✝ : Group α a b : α §g⊢ a * b = b * a",
        "§x[GOAL]§ccase inl §in : ℕ §tα β : Type §ih : ∀ γ : Type, p γ §g⊢ p[PROOFSTEP]have h : p := x",
        "§in : ℕ, §tα : Type, §ih : ∃ m, (m : ℤ) < n §g⊢ p",
        "§is : Set X\t§tα β : Type u\t§g⊢ p",
        "§in : ℕ\\n§tα : Type\\n§g⊢ p",
        "§in : ℕ §g⊢ p n §ccase inr §in : ℕ §g⊢ q n:::simp at h ⊢",
        "§xState: §tα : Type §g⊢ p\nTactic: simp",
        "§in : ℕ §g⊢ p\n§im : ℕ §g⊢ q",
    ],
)
def test_states_on_one_line(labelled):
    assert_tagged(labelled)


@pytest.mark.parametrize(
    "labelled",
    [
        "§xComplete the following Lean 4 code:\n\n```lean4\nimport Mathlib\n/-- Show that\ntheorem x : y ⊢ z -/\n"
        "theorem t §i(n : ℕ) §t{α : Type*} §i[Group α]\n  (h : ∀ (β : Type), f (n : ℤ) = 0) §g:\n  n = n := by\n"
        "  -- α : Type\n  have h : p := by simp at h ⊢\n```",
        '§x@[simp] private theorem Nat.t.{u} §i(s : String := ")") /- ( -/ §t⦃F : ℕ → Sort u⦄ §g: p := rfl',
        "§xexample §g: 1 = 1 := by\n  /- tactic state:\n    §in : ℕ\n    §g⊢ 1 = 1\n  -/\n  rfl",
        "§xdef f (n : ℕ) : ℕ := n\n\nlemma l §in §g: f n = n := rfl",
        "§xdef f §t(α : Type) §g: Group α :=",
        "§xlemma a §g: p := x\n\n§x/-- Next. -/\ntheorem b §i(h : p) §g: q := y",
        "§xtheorem t §i(n : ℕ) §t(α : Type",
        "§x<｜User｜>theorem t §i(n : ℕ) §g: p := by sorry<｜Assistant｜>```lean4\ntheorem t (n : ℕ) : p := by\n  simp",
        "§xProve the\ntheorem below, as this\nlemma is easy.",
    ],
)
def test_source(labelled):
    assert_tagged(labelled)


def test_the_papers_rule_goes_line_by_line():
    assert_tagged(
        "§x[GOAL]§th : FiniteType R A\n§ik :\n  §t∀ (α : Type),\n    p α\n§g⊢ q[PROOFSTEP]case a =>\n  have : p := x",
        "lean-paper",
    )


@pytest.fixture(scope="module")
def mathlib_steps(shared_data):
    theorems = json.loads((shared_data / "mathlib/leandojo.json").read_text())
    return [(step["state_before"], step["tactic"]) for theorem in theorems for step in theorem["traced_tactics"]]


def expected_level(entry):
    """A plainer rule than the tagger's, which is enough for what Lean itself prints."""
    if entry.startswith(("⊢", "case ")):
        return Level.GOAL if entry[0] == "⊢" else Level.CASE
    return Level.TYPE if re.search(r"(:|→)\s+(Type|Sort)( [^ ]+| \([^→]*\))?( :=.*)?$", entry) else Level.INSTANCE


@pytest.mark.parametrize(
    "prompt_format", ["llmstep", "bfs-prover", "ntp", "deepseek-prover", "chat", "S: {state}\nT: "]
)
def test_every_mathlib_entry_has_one_level_and_the_right_one(mathlib_steps, prompt_format):
    chosen = get_prompt_format(prompt_format, toy_tokenizers.chat())
    assert len(mathlib_steps) == 2949
    for state, tactic in mathlib_steps:
        prompt = chosen.prompt(state)
        levels = character_levels(prompt + chosen.completion(state, tactic))
        position = prompt.index(state.partition("\n")[0])
        assert not any(levels[:position]), prompt
        for entry in re.split(r"\n+(?! )", state):
            for line in entry.split("\n"):
                position = prompt.index(line, position) + len(line)
                assert set(levels[position - len(line.lstrip()) : position]) == {expected_level(entry)}, (entry, prompt)
        assert set(levels[position:]) == {Level.GOAL}, prompt


def test_the_fast_path_agrees_with_the_general_one(mathlib_steps):
    fast = {state: printed_state_marks(state, 0) for state, _ in mathlib_steps}
    taken = {state: marks for state, marks in fast.items() if marks}
    assert len(taken) > 0.99 * len(fast)
    for state, marks in taken.items():
        assert spans_from_marks(marks, len(state)) == spans_from_marks(state_marks(state, 0), len(state))


def test_mathlib_states_joined_into_one_line_keep_nearly_all_their_levels(mathlib_steps):
    right = total = 0
    for state, _ in mathlib_steps:
        levels = character_levels(state)
        joined = character_levels(" ".join(state.split()))
        expected = [level for level, character in zip(levels, state, strict=True) if not character.isspace()]
        found = [level for level, character in zip(joined, " ".join(state.split()), strict=True) if character != " "]
        right, total = right + sum(map(int.__eq__, expected, found)), total + len(expected)
    assert right / total > 0.995, right / total


@pytest.mark.parametrize(("name", "limited"), [("minif2f", 0), ("proofnet", 22)])
def test_a_benchmarks_statement_is_limited_exactly_when_its_first_goal_is(shared_data, name, limited):
    rows = [json.loads(line) for line in (shared_data / f"benchmarks/{name}.jsonl").read_text().splitlines()]
    count = 0
    for row in rows:
        source = row["header"] + row["informal_prefix"] + row["formal_statement"]
        source_spans, goal_spans = get_tagger("lean").tag(source), get_tagger("lean").tag(row["goal"])
        assert source_spans[0].end > len(row["header"] + row["informal_prefix"])
        assert source_spans[-1].level is Level.GOAL, source
        is_limited = has_limited_pair(span.level for span in source_spans)
        assert is_limited == has_limited_pair(span.level for span in goal_spans), source
        count += is_limited
    assert count == limited


@pytest.mark.parametrize(
    "labelled",
    [
        "§xtheorem t §i(n : Nat) §g: 0 < n → n ≠ 0 := by\n  intro h\n  /- tactic state:\n"
        "    §in : Nat\n    h : 0 < n\n    §g⊢ n ≠ 0\n  -/\n  -- h : 0 < n\n  omega",
        "§x```lean4\nimport A\n\nexample §g: p := by\n  · split\n    /- tactic state:\n      §ccase a\n      "
        "§tα : Type\n      §ih :\n        a = b\n      §g⊢ p\n      \n      §ccase b\n      §g⊢ p\n"
        "    -/\n    have x : p := y\n```",
        "§xtheorem t §g: p := by\n  /- tactic state:\n    §ia : A\n    §g⊢ p\n  -/\n  simp\n"
        "  /- tactic state:\n    §ib : B\n    §g⊢ q\n  -/\n  rfl\n  /- tactic state:\n    no goals\n  -/\n",
        "§xtheorem t §g: p := by\n  /- other:\n    a : A\n    ⊢ p\n  -/\n  rfl",
        "§x<|im_start|>user\n---\nNAME: t\n\n---\nPROOF_BEFORE: skip\nfoo : bar\n\n---\nSTATE_BEFORE: §tα : Type\n"
        "§g⊢ p\n\n§in : ℕ\n§g⊢ q\n\n---\nTACTIC: <|im_end|>\n<|im_start|>assistant\nrfl",
    ],
)
def test_a_state_below_its_theorem_or_its_proof_so_far(labelled):
    assert_tagged(labelled)
