"""Small models, a small tokenizer and made-up proof states, so that most tests need no download."""

import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 340


def make_model(model_type="llama", attention="sdpa", seed=0, **overrides):
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        # Sharp attention, or every mistake about it would be lost in a uniform average.
        "initializer_range": 0.2,
        "use_cache": False,
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **{**settings, **overrides})
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def make_steps(count, seed=0, limited=lambda index: index % 3 != 0):
    """Proof steps of uneven length. Those for which `limited(index)` holds have a limited pair."""
    rng = random.Random(seed)
    steps = []
    for index in range(count):
        local_lines = "".join(f"h{n} : a < b + {rng.randrange(99)}\n" for n in range(rng.randrange(1, 4)))
        state = f"case left\nα : Type u\n{local_lines}⊢ a ≤ {rng.randrange(99)}"
        if limited(index):
            state += f"\n\ncase right\nn : ℕ\nβ : Type\n⊢ n = {rng.randrange(99)}"
        tactic = rng.choice(["omega", "simp [h0]", "exact Nat.le_of_lt h0"])
        steps.append({"theorem": f"t{index // 2}", "state": state, "tactic": tactic})
    return steps


def make_tokenizer(**options):
    """Byte-level, with one token for padding and the end, as most provers have."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, initial_alphabet=alphabet, special_tokens=["<eos>"], show_progress=False
    )
    tokenizer.train_from_iterator((f"[GOAL]{s['state']}[PROOFSTEP]{s['tactic']}" for s in make_steps(40)), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>", pad_token="<eos>", **options)


def make_rows(tokenizer, count, **options):
    """Tokenized steps with the loss on the tactic."""
    rows = []
    for step in make_steps(count, **options):
        prompt = tokenizer(f"[GOAL]{step['state']}[PROOFSTEP]")["input_ids"]
        target = tokenizer(step["tactic"])["input_ids"] + [tokenizer.eos_token_id]
        rows.append({"input_ids": prompt + target, "labels": [-100] * len(prompt) + target})
    return rows


def make_batch(lengths=(24, 17, 9), padding_side="right", seed=0, sparse=False):
    """Random tokens with random levels. In a sparse batch only the start of the second row has limited pairs."""
    generator = torch.Generator().manual_seed(seed)
    shape = (len(lengths), max(lengths))
    mask = torch.arange(shape[1]) < torch.tensor(lengths)[:, None]
    levels = torch.randint(5, shape, generator=generator)
    if sparse:
        levels = levels.sort().values
        levels[1] = 4
        levels[1, :7] = torch.tensor([0, 3, 3, 2, 4, 1, 3])
    token_ids = torch.randint(3, VOCABULARY, shape, generator=generator)
    labels = token_ids.masked_fill(~mask, -100)
    labels[:, 0] = -100
    batch = {
        "input_ids": token_ids * mask,
        "attention_mask": mask.long(),
        "labels": labels,
        "hierarchy_levels": levels.masked_fill(~mask, -1),
    }
    if padding_side == "left":
        for tensor in batch.values():
            for row, length in enumerate(lengths):
                tensor[row] = tensor[row].roll(shape[1] - length)
    return batch


def model_inputs(batch):
    return {key: value for key, value in batch.items() if key != "hierarchy_levels"}
