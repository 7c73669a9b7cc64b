"""Published provers are asked in their own words and with their own budgets, and a cut reply is no wrong proof."""

import json
from pathlib import Path

import pytest

import hier_peft
from hier_peft import HierPeftError
from hier_peft.cli import main
from hier_peft.data import get_prompt_format
from hier_peft.proving import Request
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.local import LocalGenerator
from tests.proving.tactics.serving import serving
from tests.taggers import toy_tokenizers
from tests.tiny import make_model, make_tokenizer

STATEMENT = "theorem t (a : Nat) : a < a + 1 := by\n"
ROW = {"name": "t", "header": "open Nat\n\n", "informal_prefix": "/-- Show it.-/\n", "formal_statement": STATEMENT}
CODE = f"open Nat\n\n/-- Show it.-/\n{STATEMENT}"
PLAN = (
    "Before producing the Lean 4 code to formally prove the given theorem, provide a detailed proof plan outlining the "
    "main proof steps and strategies.\nThe plan should highlight key ideas, intermediate lemmas, and proof structures "
    "that will guide the construction of the final formal proof."
)
COMPLETE, COMMENTS = "Complete the following Lean 4 code", " with explanatory comments preceding each line of code"
KIMINA = "Think about and solve the following problem step by step in Lean 4.\n# Problem:Show it.\n# Formal statement:"
# As in each prover's repository or card: the text or the turns, and then tokens, temperature and top_p.
PUBLISHED = {
    "deepseek-ai/DeepSeek-Prover-V1.5-Base": (f"{COMPLETE}:\n\n```lean4\n{CODE}", 2048, 1, 0.95),
    "deepseek-ai/DeepSeek-Prover-V1.5-RL": (f"{COMPLETE}{COMMENTS}:\n\n```lean4\n{CODE}", 2048, 1, 0.95),
    "deepseek-ai/DeepSeek-Prover-V2-7B": (
        {"user": f"{COMPLETE}:\n\n```lean4\n{CODE}  sorry\n```\n\n{PLAN}"},
        8192,
        1,
        1,
    ),
    "Goedel-LM/Goedel-Prover-V2-8B": ({"user": f"{COMPLETE}:\n\n```lean4\n{CODE}  sorry```\n\n{PLAN}"}, 32768, 1, 1),
    "AI-MO/Kimina-Prover-Preview-Distill-7B": (
        {"system": "You are an expert in mathematics and Lean 4.", "user": f"{KIMINA}\n```lean4\n{CODE}\n```\n"},
        *(8096, 0.6, 0.95),
    ),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text(json.dumps(ROW))
    toy_tokenizers.chat().save_pretrained("tokenizer")


def replies(*texts_and_reasons):
    choices = [
        {"text": text, "finish_reason": reason, "logprobs": {"token_logprobs": [-0.1]}}
        for text, reason in texts_and_reasons
    ]
    return lambda _: (200, {"choices": choices})


@pytest.mark.lean
@pytest.mark.parametrize("model", PUBLISHED)
def test_a_published_prover_is_known_by_its_name(model):
    prompt, *budget = PUBLISHED[model]
    tokenizer, reply = toy_tokenizers.chat(), "  omega\n```"
    if isinstance(prompt, dict):
        turns = [{"role": role, "content": content} for role, content in prompt.items()]
        prompt = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        reply = f"A plan:\n```lean4\n{STATEMENT}  sorry\n```\nThe proof:\n```lean4\n{CODE}  omega\n```"
    with serving(replies((reply, "stop"))) as (url, requests):
        options = {"model": model, "server": url, "tokenizer": "tokenizer", "k": 1, "workers": 1}
        with pytest.raises(HierPeftError, match="--strategy whole-proof"):
            hier_peft.prove_all("rows.jsonl", "run", **options)
        (summary,) = hier_peft.prove_all("rows.jsonl", "run", strategy="whole-proof", **options).summaries
    (request,) = requests
    assert tokenizer.decode(request["prompt"]) == prompt
    assert [request["max_tokens"], request["temperature"], request["top_p"]] == budget
    assert summary["proved"] == 1


@pytest.mark.lean
@pytest.mark.parametrize(
    ("answers", "failure", "rejected"),
    [
        ([("<think>Let me", "length"), (f"```lean4\n{STATEMENT}  ome", "length")], "cut", {"cut": 2}),
        ([("<think>Let me", "length"), (f"```lean4\n{STATEMENT}  rfl\n```", "stop")], "budget", {"cut": 1, "error": 1}),
        # Nobody knows how it would have gone on.
        ([("<think>Let me", "length"), (f"```lean4\n{STATEMENT}  omega\n```\nThis", "length")], "cut", {"cut": 2}),
    ],
)
def test_a_reply_that_was_cut_is_reported_as_that(answers, failure, rejected, capsys):
    flags = "--model m --prompt-format kimina --tokenizer tokenizer --strategy whole-proof --k 2 --max-new-tokens 9"
    with serving(replies(*answers)) as (url, _), pytest.raises(SystemExit):
        main(f"prove --theorems rows.jsonl --output run --workers 1 --server {url} {flags}".split())
    row, cut = json.loads(Path("run/results.jsonl").read_text()), sum(reason == "length" for _, reason in answers)
    assert (row["failure"], row["rejected"], row["cut_replies"]) == (failure, rejected, cut)
    assert f"which --max-new-tokens raises: {cut}." in capsys.readouterr().out

    texts, reasons = map(list, zip(*answers, strict=True))
    checked = hier_peft.check([ROW | {"answer": texts, "finish_reason": reasons}], output="checked", workers=1)
    assert checked.summary["failures"] == rejected


def test_a_local_model_says_which_replies_were_cut():
    tokenizer = make_tokenizer()
    generator = LocalGenerator(make_model("llama"), tokenizer, get_prompt_format("llmstep"))
    request = Request("⊢ True", 128, 0, SearchSettings(decoding="sample", max_new_tokens=8))
    ends = {tokenizer.eos_token_id, generator.model.generation_config.eos_token_id}
    expected = [tokens[-1] not in ends for tokens, _ in generator.decode([request])[0]]
    assert [candidate.is_cut for candidate in generator.generate(request)] == expected
    assert set(expected) == {True, False}
