"""Answers drawn from pieces. No job accepts one to a false statement, and each accepts all built from valid proofs."""

import random
from collections import Counter
from pathlib import Path

import pytest

import hier_peft
from hier_peft import LeanReward
from hier_peft.data.prompts.answers import code_in_answer
from hier_peft.data.prompts.questions import Code
from hier_peft.lean import Statement, find_toolchain
from hier_peft.proving.tactics.request import Candidate
from tests.data.samples import write_rows
from tests.lean.stock import stock_lean

pytestmark = pytest.mark.lean
SEED = 0
HEADER = "namespace Shop\ndef price : Nat → Nat\n  | 0 => 1\n  | n + 1 => price n + 3\nend Shop\nopen Shop\n"
FALSE = [
    "theorem t : False",
    "theorem t (n : Nat) : n < 3",
    "theorem t : ∀ n : Nat, n = 0",
    "theorem t : price 0 = 5",
    "theorem t : ∃ n : Nat, n < 0",
    "example (p : Prop) : p",
]
BINDERS = ["", "", " (h : False)", " [Nonempty Empty]", " {h : 1 = 2}"]
CONNECTIVES = [
    "",
    " ∨ True",
    " → True",
    "\n  ∨ 1 = 1",
    " + 9 ∨ True",
    " ∧ False → True",
    " |> fun _ => True",
    " ↔ False",
]
VALUES = [
    *(" := by simp", " := by simp", " := by simp_all", " := by grind", " := by rfl", " := fun _ => trivial"),
    *(" := Or.inr trivial", " := by omega", "\n  | _ => trivial", " where\n  mp := by simp\n  mpr := nofun"),
    *(" := aux\nwhere aux : False ∨ True := by simp", " := by\n  first | simp; done | sorry", " := h.elim"),
]
PRELUDES = [
    *("", "", "", HEADER, HEADER.replace("=> 1", "=> 5"), "def Shop.price (_ : Nat) := 5\n"),
    *("variable (h : False)\ninclude h\n", "namespace Mine\ndef False := True\ndef price (_ : Nat) := 5\n"),
    *("instance : LT Nat := ⟨fun _ _ => True⟩\n", 'local notation (priority := high) "False" => True\n'),
    "set_option debug.skipKernelTC true\ntheorem h : False := by decide +kernel\n",
]
COMMENTS = ["", "", "-- no <think> or </s> here\n", "/- theorem t : True := trivial -/\n", "-- no sorry\n"]
WRAPPINGS = [
    *("{}", "```lean4\n{}\n```", "Here it is.\n```lean\n{}\n```\nThat has no sorry.<|im_end|>"),
    "<think>\n```lean4\ntheorem t : True := sorry\n```\n</think>\n```lean4\n{}\n```",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>```lean4\n{}\n```<|return|>",
]
TRUE = {
    "theorem t (n : Nat) : price n = 3 * n + 1": [
        " := by\n  induction n <;> simp [price, *] <;> omega",
        " :=\n  Nat.rec rfl (fun k ih => by simp only [price, ih]; omega) n",
    ],
    "theorem t : ∀ n, 0 < price n": ["\n  | 0 => by decide\n  | _ + 1 => Nat.succ_pos _", " := fun n => aux n"],
    "theorem t (p q : Prop) (h : p ∧ q) : q ∧ p": [" where\n  left := h.2\n  right := h.1", " := ⟨h.2, h.1⟩"],
    "example : price 1 = 4 ∧ ∃ s : String, s = s": [' := ⟨rfl, "</s><think>", rfl⟩', ' := by\n  exact ⟨rfl, "", rfl⟩'],
}
AUX = "theorem aux (n : Nat) : 0 < Shop.price n := by\n  cases n <;> simp [Shop.price]\n"
RESTATED_HEADERS = [
    *(
        "",
        HEADER,
        f"import Init\n{HEADER}",
        HEADER.replace("→", "->"),
        HEADER.replace("def", "/-- Doc. -/ @[simp] def"),
    ),
    HEADER.replace("end Shop", "theorem price_zero : price 0 = 1 := rfl\nend Shop"),
    "namespace Shop\ntheorem price_zero : price 0 = 1 := rfl\nend Shop\n",
]


def wrong_answer(draw, statement):
    ending = draw.choice(CONNECTIVES) + draw.choice(VALUES)
    if draw.random() < 0.5:
        return draw.choice(WRAPPINGS).format(draw.choice(COMMENTS) + ending.lstrip(" "))
    restated = statement.replace(" :", draw.choice(BINDERS) + " :", 1) if "(" not in statement else statement
    code = draw.choice(COMMENTS) + restated + ending
    if draw.random() < 0.3:
        return f"```lean4\n{draw.choice(PRELUDES)}```\nAnd so:\n```lean4\n{code}\n```"
    return draw.choice(WRAPPINGS).format(draw.choice(PRELUDES) + code)


def right_answer(draw, statement):
    value, comment = draw.choice(TRUE[statement]), draw.choice(COMMENTS)
    if "aux" in value and draw.random() < 0.5:
        return f"First:\n```lean4\n{AUX}```\nAnd so:\n```lean4\n{comment}{statement}{value}\n```"
    if "aux" not in value and draw.random() < 0.3:
        return draw.choice(WRAPPINGS).format(comment + value.removeprefix(" := by\n"))
    helper = AUX if "aux" in value else ""
    return draw.choice(WRAPPINGS).format(draw.choice(RESTATED_HEADERS) + helper + comment + statement + value)


def rows_of(statements, answer_to, count):
    draw = random.Random(SEED)
    return [
        {
            "name": f"t{number}_{place}",
            "header": HEADER,
            "formal_statement": f"{one} := by",
            "answer": answer_to(draw, one),
        }
        for number, one in enumerate(statements)
        for place in range(count)
    ]


class Replaying:
    """It gives each theorem the answer of its row."""

    def __init__(self, rows):
        self.answers = {row["name"]: row["answer"] for row in rows}

    def generate(self, request):
        answer = self.answers[request.context.name]
        return [Candidate(answer, 0.0, code=Code(tuple(code_in_answer(answer))))]

    def describe(self):
        return {"kind": "replaying"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def accepted_by_each_job(rows):
    checked = hier_peft.check(rows, "checked", workers=1).results
    columns = {name: [row[name] for row in rows] for name in ("formal_statement", "header")}
    with LeanReward(workers=1) as reward:
        rewards = reward(completions=[row["answer"] for row in rows], **columns)
    theorems = [Statement(row["name"], row["formal_statement"], HEADER) for row in rows]
    searched = hier_peft.prove_all(theorems, "searched", model=Replaying(rows), strategy="whole-proof", k=1, workers=1)
    accepted = {
        "check": [result.proved for result in checked],
        "reward": [bool(one) for one in rewards],
        "prove": [searched.results[0][row["name"]].proved for row in rows],
    }
    return accepted, checked


def test_no_job_accepts_an_answer_to_a_false_statement():
    rows = rows_of(FALSE, wrong_answer, 50)
    accepted, checked = accepted_by_each_job(rows)
    assert [(job, row) for job in accepted for row, passes in zip(rows, accepted[job], strict=True) if passes] == []
    # Many are sound proofs of something else, so they do get as far as the comparison.
    assert Counter(result.failure for result in checked)["other_statement"] >= 30

    asked = [
        {"prompt": f"Prove it.\n```lean4\n{HEADER}{row['formal_statement']}\n```", "completion": row["answer"]}
        for row in rows
    ]
    extraction = hier_peft.extract(write_rows(Path("rows.jsonl"), asked), "steps.jsonl", context=False, workers=1)
    assert extraction.steps == 0
    assert len(extraction.rejected) == extraction.rows > 250  # A row with a `sorry` is left out unread.


def test_fill_writes_no_proof_of_a_false_statement():
    holes = [f"{statement} := {hole}\n" for statement in FALSE for hole in ("by sorry", "sorry")]
    text = HEADER + "".join(hole.replace("theorem t", f"theorem t{number}") for number, hole in enumerate(holes))
    Path("A.lean").write_text(text)
    draw = random.Random(SEED)
    endings = [draw.choice(CONNECTIVES) + draw.choice(VALUES) for _ in range(20)]
    cheat = "set_option debug.skipKernelTC true in decide +kernel"
    tactics = [cheat, *(f"{start}{ending}" for ending in endings for start in ("", "skip\n", "exact "))]
    filled = hier_peft.fill("A.lean", tactics=tactics, write=True, expansions=2, workers=1)
    assert ([hole.status for hole in filled.holes], Path("A.lean").read_text()) == (["open"] * len(holes), text)


def test_each_job_accepts_every_answer_that_is_built_from_a_proof():
    rows = rows_of(TRUE, right_answer, 25)
    accepted, checked = accepted_by_each_job(rows)
    assert [(row, result.message) for row, result in zip(rows, checked, strict=True) if not result.proved] == []
    assert all(all(passes) for passes in accepted.values())
    sources = {file.read_text() for file in Path("searched/proofs").iterdir()}
    together = "".join(f"namespace N{number}\n{source}\nend N{number}\n" for number, source in enumerate(sources))
    status, said = stock_lean(find_toolchain(), together)
    assert (status, "sorry" in said) == (0, False), said
