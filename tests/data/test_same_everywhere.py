"""The same examples give the same token ids in every layout and file type that can hold them."""

import csv
import gzip
import json
import random
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from hier_peft.data import prepare_dataset
from tests.tiny import make_tokenizer

TOKENIZER = make_tokenizer(
    chat_template="{% for m in messages %}<{{ m.role }}>{{ m.content }}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
WORDS = ["a", "𝕜", "x✝", '"s, t"', "1e5", "NaN", "[h]", "{k}", "a\\b", "\t", "null", "⟨_, _⟩", "state", ";"]


def phrase(rng):
    return "f " + " ".join(rng.choices(WORDS, k=rng.randrange(4))) + " z"


def draw_step(rng):
    state = "".join(f"h{n} :{rng.choice([' ', chr(10) + '  '])}{phrase(rng)}\n" for n in range(rng.randrange(3)))
    state, tactic = f"{state}⊢ {phrase(rng)}", rng.choice(["simp", f"exact {phrase(rng)}", "cases h\n· rfl"])
    prompt = f"[GOAL]{state}[PROOFSTEP]"
    return f"{prompt}{tactic}<eos>", [
        {"state": state, "tactic": tactic},
        {"state_before": state, "tactic": tactic, "state_after": "no goals"},
        {"Goals": state, "nextTactic": tactic},
        {"traced_tactics": [{"state_before": state, "tactic": tactic}]},
        {"input": prompt, "output": f"{tactic}<|endoftext|>"},
        {"instruction": prompt, "input": "", "output": tactic},
        {"text": prompt + tactic},
    ]


def draw_chat(rng):
    system, answer = rng.choice(["", phrase(rng)]), phrase(rng)
    history, question = [[phrase(rng), phrase(rng)] for _ in range(rng.randrange(3))], f"⊢ {phrase(rng)}"
    said = [turn for pair in [*history, [question, answer]] for turn in zip(("user", "assistant"), pair, strict=True)]
    turns = [("system", system)] * bool(system) + said
    messages = [{"role": role, "content": content} for role, content in turns]
    shared = [{"from": {"user": "human", "assistant": "gpt"}[role], "value": value} for role, value in said]
    return "".join(f"<{role}>{content}<eos>" for role, content in turns), [
        {"messages": messages},
        {"conversations": shared, "system": system},
        {"instruction": question, "input": "", "output": answer, "system": system, "history": history},
    ]


def draw_proof(rng):
    header, comment = rng.choice(["", "import Std\n\n"]), rng.choice(["", f"/-- {phrase(rng)} -/\n"])
    helper = rng.choice(["", "theorem helper : True := by\n  trivial\n\n"])
    statement, proof = f"theorem t (n : Nat) : {phrase(rng)} := by", f"  have h := {phrase(rng)}\n  simp"
    whole = f"{header}{helper}{comment}{statement}\n{proof}"
    parts = {"header": header, "informal_prefix": comment}
    return f"Complete the following Lean 4 code:\n\n```lean4\n{whole}\n```<eos>", [
        {"full_proof": whole},
        {**parts, "full_proof": whole},
        {**parts, "formal_statement": f"{statement} sorry", "formal_proof": whole},
        {"formal_statement": f"{header}{helper}{comment}{statement}\n", "proof": [proof], "informal_prefix": comment},
    ]


def write_every_way(folder, rows):
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows).encode()
    folder.mkdir()
    (folder / "a.jsonl").write_bytes(b"\xef\xbb\xbf" + lines)
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines))
    (folder / "a.json").write_text(json.dumps(rows, indent=2))
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("set/train.jsonl", lines)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "a.parquet")
    for suffix, delimiter in (("csv", ","), ("tsv", "\t")):
        with (folder / f"a.{suffix}").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
            writer.writeheader()
            writer.writerows({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()} for row in rows)
    return [rows, *folder.iterdir()]


@pytest.mark.parametrize(
    ("draw", "prompt_format"), [(draw_step, "llmstep"), (draw_chat, "chat"), (draw_proof, "deepseek-prover")]
)
def test_every_layout_and_file_type_gives_the_same_ids(tmp_path, draw, prompt_format):
    rng = random.Random(0)
    expected, layouts = zip(*(draw(rng) for _ in range(36)), strict=True)
    found = []
    for number, rows in enumerate(zip(*layouts, strict=True)):
        for source in write_every_way(tmp_path / str(number), list(rows)):
            columns = prepare_dataset(source, TOKENIZER, prompt_format).dataset.to_dict()
            found.append((columns["input_ids"], columns["labels"]))
            assert found[-1] == found[0], source
    assert len(found) >= 24
    assert TOKENIZER.batch_decode(found[0][0]) == list(expected)
