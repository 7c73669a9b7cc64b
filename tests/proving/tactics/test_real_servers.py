"""How vLLM, SGLang, llama.cpp and Ollama differ from the plain completions API. The mocks follow their source."""

import json
import warnings
from pathlib import Path

import pytest

from hier_peft import HierarchyConfig, HierPeftError
from hier_peft.cli import main
from hier_peft.data import get_prompt_format
from hier_peft.proving import Request
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.remote import ServerGenerator
from tests.proving.tactics.serving import DRIP, completions, serving
from tests.taggers import toy_tokenizers

SGLANG = [{"id": "base", "owned_by": "sglang", "parent": None}, {"id": "mine", "owned_by": "sglang", "parent": "base"}]
VLLM = [{**card, "owned_by": "vllm"} for card in SGLANG]
LLAMA_CPP = [{"id": "prover.gguf", "owned_by": "llamacpp"}]


def ask(url, model="mine", count=1, tokenizer=None, temperature=1.0, **options):
    """The candidates' texts, or the error's message; and the warnings."""
    generator = ServerGenerator(url, model, get_prompt_format("llmstep", tokenizer), first_pause=0, **options)
    request = Request("⊢ True", count, 7, SearchSettings(decoding="sample", temperature=temperature))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outcome = [candidate.text for candidate in generator.generate(request)]
        except HierPeftError as error:
            outcome = str(error)
    return outcome, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("cards", "model", "sent"),
    [
        (SGLANG, "mine", "base:mine"),
        (SGLANG, "base:mine", "base:mine"),
        (SGLANG, "base", "base"),
        (VLLM, "mine", "mine"),
        (LLAMA_CPP, "prover.gguf", "prover.gguf"),
        (None, "any", "any"),
    ],
)
def test_a_model_is_asked_for_by_the_name_that_reaches_it(cards, model, sent):
    with serving(lambda _: completions("rfl"), cards) as (url, requests):
        texts, said = ask(url, model)
    assert (texts, requests[0]["model"], said) == (["rfl"], sent, "")


@pytest.mark.parametrize(
    ("cards", "model"), [(SGLANG, "typo"), (SGLANG[:1], "mine"), (SGLANG, "base:typo"), (LLAMA_CPP, "any")]
)
def test_a_base_model_does_not_answer_for_an_adapter(cards, model):
    with serving(lambda _: completions("rfl"), cards) as (url, requests):
        assert f"has no model {model!r}, only {cards[0]['id']}" in ask(url, model)[0]
    assert not requests


def test_the_models_generation_config_decides_nothing():
    from_the_model = {"top_k": 20, "min_p": 0.1, "repetition_penalty": 1.05, "presence_penalty": 1, "top_p": 0.8}
    with serving(lambda _: completions("rfl")) as (url, requests):
        ask(url)
    in_force = {name: requests[0].get(name, value) for name, value in from_the_model.items()}
    assert in_force == {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "top_p": 1}


def test_a_strict_server_that_takes_only_text_still_works():
    def answer(body):
        if unknown := [name for name in ("top_k", "repeat_penalty") if name in body]:
            return 400, f"Unrecognized request argument supplied: {unknown[0]}".encode()
        return completions(*"abcd"[: body["n"]]) if isinstance(body["prompt"], str) else (422, b"expected a string")

    with serving(answer) as (url, requests):
        texts, said = ask(url, count=4, tokenizer=toy_tokenizers.byte_level())
    assert (texts, requests[-1]["min_p"]) == (list("abcd"), 0)
    assert "does not take top_k" in said
    assert "go as text" in said


def test_garbled_spaces_stop_the_run():
    with serving(lambda _: completions("introĠhĊexactĠh")) as (url, _):
        assert "garbles spaces" in ask(url)[0]


def test_samples_that_share_a_seed_are_drawn_one_by_one():
    def answer(body):
        return completions(*[f"t{body['seed']}"] * body["n"], logprobs=[-3.0])

    with serving(answer) as (url, _):
        texts, said = ask(url, count=4)
    assert (texts, "all equal" in said) == (["t7", "t8", "t9", "t10"], True)


@pytest.mark.parametrize(("log_probability", "temperature"), [(-0.01, 1.0), (-3.0, 0.1)])
def test_equal_samples_that_are_to_be_expected_stay(log_probability, temperature):
    with serving(lambda body: completions(*["rfl"] * body["n"], logprobs=[log_probability])) as (url, requests):
        assert ask(url, count=4, temperature=temperature) == (["rfl"] * 4, "")
    assert len(requests) == 1


def test_the_timeout_is_a_deadline():
    with serving(lambda _: DRIP) as (url, _):
        assert "timed out" in ask(url, timeout=1, retries=0)[0]


@pytest.fixture
def prove(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"statement": f"theorem t{n} (p{n} : Prop) : True", "header": "prelude\nimport Init.Core"} for n in range(2)
    ]
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(url, *options):
        with pytest.raises(SystemExit) as ending:
            main(["prove", "--theorems", "t.jsonl", "--output", "run", "--k", "1", "--server", url, *options])
        return ending.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.lean
def test_a_run_whose_prompts_are_all_too_long_stops_and_binds_nobody(prove):
    too_long = 400, b"This model's maximum context length is 64 tokens"
    options = ["--model", "m", "--prompt-format", "llmstep", "--workers", "1"]
    with serving(lambda _: too_long) as (url, _):
        status, said = prove(url, *options)
    assert (status, "every prompt was too long" in said, "64 tokens" in said) == (2, True, True)
    with serving(lambda body: too_long if "p0" in body["prompt"] else completions("exact True.intro")) as (url, _):
        assert "Proved 1 of 2" in prove(url, *options, "--max-new-tokens", "8")[1]


@pytest.mark.lean
@pytest.mark.parametrize("options", [["--model", "folder"], ["--model", "served", "--tokenizer", "folder"]])
def test_with_a_tokenizer_a_prompt_goes_as_the_ids_of_training(prove, options):
    tokenizer = toy_tokenizers.byte_level()
    tokenizer.save_pretrained("folder")
    HierarchyConfig(prompt_format="llmstep").save_pretrained("folder")
    with serving(lambda _: completions("exact True.intro")) as (url, requests):
        assert prove(url, *options, "--limit", "1")[0] == 0
    assert requests[0]["prompt"] == tokenizer.encode("[GOAL]p0 : Prop\n⊢ True[PROOFSTEP]")


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("option", ["n", "seed", "logprobs"])
def test_a_server_that_refuses_an_option_is_asked_without_it(option, is_named):
    texts = iter("abc")

    def answer(body):
        if option in body:
            return 400, {"error": f"Unsupported parameter: '{option}'.\nSee the manual." if is_named else "Bad request"}
        return completions(*(next(texts) for _ in range(body.get("n", 1))), logprobs=[-1] * ("logprobs" in body))

    with serving(answer) as (url, requests):
        found, said = ask(url, count=3)
    assert found == ["a", "b", "c"]
    assert f"does not take {option}, so" in said
    if is_named:
        assert {"n", "seed", "logprobs", "top_k"} - requests[-1].keys() == {option}


def test_ollama_gets_the_prompt_raw():
    reply = {"response": "rfl", "done_reason": "stop", "logprobs": [{"token": "rfl", "logprob": -0.1}]}
    with serving(lambda _: (200, reply), [{"id": "mine:latest"}], b"Ollama is running") as (url, requests):
        assert ask(url, count=2, tokenizer=toy_tokenizers.byte_level()) == (["rfl", "rfl"], "")
    sent = [(one["path"], one["raw"], one["prompt"], one["options"]["seed"]) for one in requests]
    assert sent == [("/api/generate", True, "[GOAL]⊢ True[PROOFSTEP]", seed) for seed in (7, 8)]
