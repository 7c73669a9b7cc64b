"""`batch_size` bounds the local generator's passes, within one request too."""

import pytest
import torch

from hier_peft import HierPeftError
from hier_peft.proving.tactics.local import LocalGenerator
from tests.proving.tactics.asking import STATES, ask, that_ends
from tests.tiny import make_model, make_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def watch_passes(model):
    """For each pass that reads no prompt, how many candidates it takes and how many keys its first layer then holds."""
    passes = []

    def note(module, args, inputs, output):
        if (cache := inputs.get("cache", inputs.get("past_key_values"))) is not None:
            keys = next(layer.keys for layer in cache.layers if hasattr(layer, "keys"))
            passes.append((inputs["input_ids"].numel(), keys.shape[0] * keys.shape[2]))

    model.register_forward_hook(note, with_kwargs=True)
    return passes


@pytest.mark.parametrize("decoding", ["sample", "beam"])
@pytest.mark.parametrize(
    "build",
    [
        make_model,
        lambda: make_model("mistral", sliding_window=8),
        lambda: make_model("lfm2", layer_types=["conv", "full_attention"] * 2),
    ],
    ids=["tree", "window", "hybrid"],
)
def test_the_batch_size_bounds_every_pass_and_changes_no_candidate(tokenizer, build, decoding):
    model = that_ends(build())
    passes = watch_passes(model)
    requests = [ask(STATES[0], 3, decoding=decoding), ask(STATES[1], 64, 1, decoding), ask(STATES[2], 6, 2, decoding)]
    expected = LocalGenerator(model, tokenizer, "llmstep").decode(requests)
    assert max(passes)[0] > 32
    for batch_size in (8, 3):
        passes.clear()
        found = LocalGenerator(model, tokenizer, "llmstep", batch_size).decode(requests)
        assert max(passes)[0] == batch_size
        for ours, theirs in zip(found, expected, strict=True):
            assert [tokens for tokens, _ in ours] == [tokens for tokens, _ in theirs]
            assert [total for _, total in ours] == pytest.approx([total for _, total in theirs], abs=1e-4)


@pytest.mark.parametrize("window", [None, 512], ids=["tree", "rows"])
def test_more_samples_than_a_batch_hold_no_more_keys(tokenizer, window):
    generator = LocalGenerator(make_model("mistral", sliding_window=window), tokenizer, "llmstep", batch_size=8)
    passes, prompt = watch_passes(generator.model), len(generator.format.prompt_ids(STATES[0]))
    assert len(generator.generate(ask(count=64))) == 64
    assert max(keys for _, keys in passes) == (8 * prompt if window else prompt) + 8 * 5


@pytest.mark.parametrize(
    ("request_", "advice"),
    [
        (ask(count=64), "8 candidates at once: set --batch-size below that"),
        (ask(count=4), "4 candidates at once: set --batch-size below that"),
        (ask(count=64, decoding="beam"), "all its 64 candidates: lower --samples"),
        (ask(count=1), "single candidate: lower --max-new-tokens"),
    ],
)
def test_running_out_of_memory_names_the_option_that_helps(tokenizer, request_, advice):
    def run_out(*_):
        raise torch.OutOfMemoryError

    generator = LocalGenerator(make_model(), tokenizer, "llmstep", batch_size=8)
    generator.model.register_forward_pre_hook(run_out)
    with pytest.raises(HierPeftError, match="out of memory") as error:
        generator.generate(request_)
    assert advice in str(error.value)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("window", [None, 8], ids=["tree", "rows"])
def test_gpu_candidates_are_those_of_the_cpu(tokenizer, window):
    model = make_model("mistral", sliding_window=window)
    requests = [ask(STATES[0]), ask(STATES[1], decoding="beam")]
    expected = LocalGenerator(model, tokenizer, "llmstep").decode(requests)
    found = LocalGenerator(model.cuda(), tokenizer, "llmstep", batch_size=4).decode(requests)
    assert [[tokens for tokens, _ in one] for one in found] == [[tokens for tokens, _ in one] for one in expected]


def test_a_batch_size_of_zero_shares_nothing(tokenizer):
    generator = LocalGenerator(make_model(), tokenizer, "llmstep", batch_size=0)
    passes = watch_passes(generator.model)
    assert len(generator.generate(ask())) == 6
    assert max(passes)[0] == 1
