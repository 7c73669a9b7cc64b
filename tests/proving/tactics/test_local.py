"""The local generator against plain forward passes and stock `generate`."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, get_peft_model

from hier_peft import HierarchyConfig, HierarchyWarning, HierPeftError
from hier_peft.models.decoding.continuations import Rows, Tree
from hier_peft.proving.tactics.local import LocalGenerator
from hier_peft.proving.tactics.request import PromptTooLongError
from tests.proving.tactics.asking import STATES, ask, that_ends
from tests.tiny import make_model, make_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def with_lora(model):
    return get_peft_model(
        model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
    )


@torch.no_grad()
def plain_log_probabilities(generator, state, tokens=()):
    prompt = generator.format.prompt_ids(state)
    return generator.model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 :].log_softmax(-1)


@pytest.mark.parametrize(
    ("build", "layout"),
    [
        (lambda: make_model("llama"), Tree),
        (lambda: make_model("llama", "eager"), Tree),
        (lambda: with_lora(make_model("gpt_neox")), Tree),
        (lambda: make_model("gpt2", "eager"), Tree),
        (lambda: make_model("qwen3", head_dim=8), Tree),
        (lambda: make_model("mistral", sliding_window=8), Rows),
        (lambda: make_model("gemma2", "eager", sliding_window=8, head_dim=8), Rows),
        (lambda: make_model("bloom", "eager"), Rows),
        (lambda: make_model("lfm2", layer_types=["conv", "full_attention"] * 2), Rows),
    ],
    ids=["llama", "eager", "pythia with LoRA", "gpt2", "qwen3", "window", "gemma2", "alibi", "hybrid"],
)
def test_log_probabilities_are_those_of_a_plain_forward_pass(tokenizer, build, layout):
    generator = LocalGenerator(that_ends(build()), tokenizer, "llmstep")
    assert generator.layout(ask()) is layout
    assert generator.layout(ask(max_new_tokens=2048)) is Rows
    requests = [ask(STATES[0], temperature=1.5), ask(STATES[1], decoding="beam"), ask(STATES[2], 3, top_p=0.9)]
    for request, hypotheses in zip(requests, generator.decode(requests), strict=True):
        assert len(hypotheses) == request.count
        for tokens, total in hypotheses:
            plain = plain_log_probabilities(generator, request.text, tokens)
            assert total == pytest.approx(float(plain[range(len(tokens)), tokens].sum()), abs=1e-4)
            assert 0 not in tokens[:-1]
            assert tokens[-1] == 0 or len(tokens) == 6


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("change", [that_ends, lambda model: model], ids=["ends", "never ends"])
def test_beam_search_finds_what_stock_generate_finds(tokenizer, state, change):
    generator = LocalGenerator(change(make_model()), tokenizer, "llmstep")
    prompt = torch.tensor([generator.format.prompt_ids(state)])
    stock = generator.model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        num_beams=6,
        num_return_sequences=6,
        max_new_tokens=6,
        length_penalty=0.0,
        early_stopping="never",
    )
    expected = [[token for token in row if token] for row in stock[:, prompt.shape[1] :].tolist()]
    (found,) = generator.decode([ask(state, decoding="beam")])
    assert [[token for token in tokens if token] for tokens, _ in found] == expected


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.4, 1.0), (0.5, 0.5)])
def test_samples_follow_the_model(tokenizer, temperature, top_p):
    from scipy.stats import chisquare
    from transformers import TopPLogitsWarper

    generator = LocalGenerator(make_model(), tokenizer, "llmstep")
    scores = TopPLogitsWarper(top_p)(None, plain_log_probabilities(generator, STATES[0]) / temperature)
    expected = scores[0].double().softmax(-1) * 20_000
    (samples,) = generator.decode([ask(count=20_000, max_new_tokens=1, temperature=temperature, top_p=top_p)])
    seen = torch.tensor([tokens[0] for tokens, _ in samples]).bincount(minlength=len(expected)).double()
    assert not seen[expected == 0].any()
    common = expected > 5
    assert chisquare(seen[common], expected[common] * seen[common].sum() / expected[common].sum()).pvalue > 1e-3


def test_the_prompt_is_read_once_and_equal_samples_share_a_row(tokenizer):
    generator = LocalGenerator(make_model(), tokenizer, "llmstep")
    read = []
    generator.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    candidates = generator.generate(ask(count=32, max_new_tokens=3, temperature=1e-4))
    assert (len(candidates), len(set(candidates))) == (32, 1)
    assert read == [len(generator.format.prompt_ids(STATES[0])), 1, 1]


def test_waiting_requests_share_a_batch_and_get_what_they_would_get_alone(tokenizer):
    generator = LocalGenerator(that_ends(make_model()), tokenizer, "llmstep", batch_size=18)
    requests = [ask(STATES[seed % 3], seed=seed) for seed in range(5)]
    alone = [[candidate.text for candidate in generator.generate(request)] for request in requests]
    assert alone[0] != alone[3]
    sizes, decode, is_busy = [], generator.decode, threading.Event()

    def decode_once_the_others_wait(batch):
        is_busy.set()
        while not sizes and len(generator._waiting) < 4:
            time.sleep(0.01)
        sizes.append(len(batch))
        return decode(batch)

    generator.decode = decode_once_the_others_wait
    with ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(generator.generate, requests[0])]
        is_busy.wait()
        futures += [pool.submit(generator.generate, request) for request in requests[1:]]
    assert [[candidate.text for candidate in future.result()] for future in futures] == alone
    assert sizes == [1, 3, 1]


def test_a_broken_model_fails_every_thread_that_waits_for_it(tokenizer):
    model = make_model()
    model.lm_head.weight.data[5] = torch.nan
    generator = LocalGenerator(model, tokenizer, "llmstep")
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(generator.generate, ask()) for _ in range(4)]
    assert Counter("not finite" in str(future.exception()) for future in futures) == {True: 4}


def test_generation_ends_at_the_formats_stop_string(tokenizer):
    generator = LocalGenerator(make_model(), tokenizer, "{state}>{tactic}e")
    request = ask(count=16, max_new_tokens=40)
    texts = [[tokenizer.decode(tokens[:-1]), tokenizer.decode(tokens)] for tokens, _ in generator.decode([request])[0]]
    assert any("e" in whole for _, whole in texts)
    assert not any("e" in before_last for before_last, _ in texts)
    assert not any("e" in candidate.text for candidate in generator.generate(request))


def test_a_long_state_is_shortened_and_a_long_statement_refused(tokenizer):
    generator = LocalGenerator(make_model("gpt2", max_position_embeddings=40), tokenizer, "llmstep")
    with pytest.warns(HierarchyWarning, match="shortened"):
        assert len(generator.generate(ask("h : a < b\n" * 50 + "⊢ a ≤ b"))) == 6
    with pytest.raises(PromptTooLongError):
        generator.generate(ask("theorem t" + " (h : a < b)" * 50 + " : a ≤ b"))
    with pytest.raises(HierPeftError, match="no room"):
        generator.generate(ask(max_new_tokens=40))


def test_models_and_adapters_load_with_or_without_a_saved_prompt(tokenizer, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    make_model().save_pretrained(base)
    tokenizer.save_pretrained(base)
    with pytest.raises(HierPeftError, match="--prompt-format"):
        LocalGenerator.load(base)
    with pytest.raises(HierPeftError, match="cannot be loaded"):
        LocalGenerator.load(tmp_path, "llmstep")
    plain = LocalGenerator.load(base, "bfs-prover")
    plain_weights = plain.describe()["weights"]
    adapted = LocalGenerator(with_lora(plain.model), tokenizer, "bfs-prover")
    adapted.model.save_pretrained(adapter)
    assert LocalGenerator.load(adapter, "bfs-prover").generate(ask()) == adapted.generate(ask())
    HierarchyConfig(prompt_format="bfs-prover").save_pretrained(adapter)
    loaded = LocalGenerator.load(adapter)
    assert loaded.generate(ask()) == adapted.generate(ask())
    assert loaded.describe()["weights"] == adapted.describe()["weights"] != plain_weights
