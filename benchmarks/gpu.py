"""Exactness, kernel, speed and memory on a GPU, with random weights: no downloads, and only the plug-in's own needs.

    python benchmarks/gpu.py            # Pythia-2.8B and Llama-7B shapes in bf16
    python benchmarks/gpu.py --small    # tiny shapes, which also run on a CPU

The exit status is 1 if the flow loss is not exact. A missed speed or memory target is printed as MISSED.
"""

import argparse
import copy
import gc
import statistics
import sys
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, GPTNeoXConfig, LlamaConfig

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.dense import dense_flow, gradients, relative_error
from benchmarks.stepping import clock, dense_loss, inputs_of, our_loss, plain_loss, random_batch, time_in_turn
from hier_peft import FlowLoss

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PYTHIA = {"hidden_size": 2560, "intermediate_size": 10240, "num_attention_heads": 32, "vocab_size": 50304}
LLAMA = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000}
SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 400}
PAPER_EXAMPLES, PAPER_EPOCHS, PAPER_BATCH = 169_530, 3, 32
# A log-normal fit to 2,942 Mathlib steps under Pythia's tokenizer, and the share of them with a limited pair.
MEDIAN_TOKENS, SPREAD, LIMITED_SHARE = 157, 0.58, 0.26


def build(kind, shape, layers, dtype, lora=True):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = kind(**shape, num_hidden_layers=layers, max_position_embeddings=4096, use_cache=False)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
        adapter = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear", init_lora_weights="gaussian")
        return (get_peft_model(model, adapter) if lora else model).train()


def mathlib_like_example(rng, vocabulary, longest):
    length = int(np.clip(rng.lognormal(np.log(MEDIAN_TOKENS), SPREAD), 20, longest))
    levels = np.array([0, 2, 3, 4])[np.searchsorted([0.03, 0.15, 0.6], np.arange(length) / length)]
    if rng.random() < LIMITED_SHARE:
        levels[length // 2 : length // 2 + length // 9] = 2
    token_ids = rng.integers(3, vocabulary, length)
    labels = np.where(np.arange(length) < 0.9 * length, -100, token_ids)
    return {"input_ids": token_ids.tolist(), "labels": labels.tolist(), "hierarchy_levels": levels.tolist()}


def padded(examples):
    width = max(len(example["input_ids"]) for example in examples)
    fills = {"input_ids": 0, "labels": -100, "hierarchy_levels": -1}
    batch = {
        key: torch.tensor([row[key] + [fill] * (width - len(row[key])) for row in examples], device=DEVICE)
        for key, fill in fills.items()
    }
    return {**batch, "attention_mask": (batch["hierarchy_levels"] >= 0).long()}


def is_exact(kind, shape, batch):
    """In bf16, ours may be off by twice what the dense formula is, both against that formula in fp32."""
    model = build(kind, shape, 4, torch.bfloat16)

    def dense(model):
        model.set_attn_implementation("eager")
        flow = dense_flow(model(**inputs_of(batch), output_attentions=True).attentions, batch["hierarchy_levels"])
        return flow, gradients(flow, model)

    true_flow, true_grads = dense(copy.deepcopy(model).float())
    dense_error = relative_error(dense(copy.deepcopy(model))[1], true_grads)
    flow_loss = FlowLoss(model)
    flow_loss.check_trainable()
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    with profiler, flow_loss.record(batch) as flow:
        model(**inputs_of(batch))
    kernels = {e.key: e.count for e in profiler.key_averages() if e.key.startswith("aten::_scaled_dot_product")}
    flow_error, error = relative_error(flow.mean, true_flow), relative_error(gradients(flow.mean, model), true_grads)
    exact = flow_error < 2 * torch.finfo(torch.bfloat16).eps and error < 2 * dense_error
    print(
        f"  {'exact' if exact else 'NOT EXACT'}: flow off by {flow_error:.1e}, "
        f"gradient by {error:.1e} (dense: {dense_error:.1e})"
    )
    print(f"  kernel calls in 4 layers: {kernels}")
    return exact


def peak_memory(step, batch):
    """Bytes, or None if the step does not fit. A CPU keeps no peak, and gives NaN."""
    if DEVICE == "cpu":
        step(batch)
        return float("nan")
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    try:
        step(batch)
    except torch.OutOfMemoryError:
        return None
    return torch.cuda.max_memory_allocated()


def compare(title, model, batches, time_target):
    flow_loss = FlowLoss(model)
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=1e-6)

    def step(loss):
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    steps = {
        "plain": lambda batch: step(plain_loss(model, batch)),
        "ours": lambda batch: step(our_loss(flow_loss, batch)),
        "output_attentions": lambda batch: step(dense_loss(model, batch, batch["hierarchy_levels"])),
    }
    # Kernels are planned once for each shape, which must not count against whichever step comes first.
    time_in_turn({name: steps[name] for name in ("plain", "ours")}, batches)
    largest = max(batches, key=lambda batch: batch["input_ids"].numel())
    memory = {name: peak_memory(step, largest) for name, step in steps.items()}
    seconds = time_in_turn({name: step for name, step in steps.items() if memory[name] is not None}, batches)
    flow_loss.remove()
    tokens = sum(int((batch["hierarchy_levels"] >= 0).sum()) for batch in batches)
    print(f"  {title}")
    for name in steps:
        if name not in seconds:
            print(f"    {name:18} out of memory")
            continue
        time_ratio, memory_ratio = sum(seconds[name]) / sum(seconds["plain"]), memory[name] / memory["plain"]
        line = f"    {name:18} {tokens / sum(seconds[name]):9,.0f} tokens/s, {time_ratio:.3f}× time"
        if DEVICE == "cuda":
            line += f", peak {memory[name] / 2**30:.1f} GiB ({memory_ratio:.3f}×)"
            if name == "ours":
                line += f"  {'met' if time_ratio <= time_target and memory_ratio <= 1.02 else 'MISSED'}"
        print(line, flush=True)


def project_full_fine_tune(shape, layers, steps, longest):
    """The step that recipes/pythia_full.py takes on one large GPU: fp32 weights, autocast, packed rows, two passes."""
    from hier_peft.training.packing import PackingCollator
    from hier_peft.training.trainer import labelled_logits_only

    model, rng = build(GPTNeoXConfig, shape, layers, torch.float32, lora=False), np.random.default_rng(1)
    flow_loss, optimizer = FlowLoss(model), torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    collate = PackingCollator(0, shape["hidden_size"], packs=True)
    seconds, tokens = [], []
    for _ in range(steps + 2):
        examples = [mathlib_like_example(rng, shape["vocab_size"], longest) for _ in range(PAPER_BATCH)]
        start = clock()
        for half in (examples[::2], examples[1::2]):
            batch = {key: value.to(DEVICE) for key, value in collate(half).items()}
            # With no tokenizer here, the levels are laid out by packing them in the tokens' place.
            shifted = collate([{**row, "input_ids": [level + 1 for level in row["hierarchy_levels"]]} for row in half])
            with (
                flow_loss.record({**batch, "hierarchy_levels": shifted["input_ids"] - 1}) as flow,
                torch.autocast(DEVICE, torch.bfloat16),
                labelled_logits_only(model, batch) as inputs,
            ):
                loss = model(**inputs).loss
            (loss + 0.1 * flow.mean).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(clock() - start)
        tokens.append(sum(len(example["input_ids"]) for example in examples))
    step = statistics.mean(seconds[2:])
    hours = step * PAPER_EPOCHS * PAPER_EXAMPLES / PAPER_BATCH / 3600
    print(
        f"Full fine-tune: {step:.3f} s a step of {PAPER_BATCH}, {sum(tokens[2:]) / sum(seconds[2:]):,.0f} real tokens/s"
    )
    if shape is not SMALL:
        print(
            f"  The paper's {PAPER_EPOCHS} epochs would take {hours:.2f} h, without evaluation and saving (target: 2 h)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="Tiny shapes, whose figures say nothing about a real run.")
    small = parser.parse_args().small
    if DEVICE == "cpu" and not small:
        parser.error("there is no GPU; --small runs tiny shapes on a CPU")
    layers, steps, long, longest = (4, 2, 128, 48) if small else (32, 12, 4096, 1024)
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", f"with torch {torch.__version__}")
    all_exact = True
    for name, kind, shape in (("Pythia-2.8B", GPTNeoXConfig, PYTHIA), ("Llama-7B", LlamaConfig, LLAMA)):
        shape, rng = SMALL if small else shape, np.random.default_rng(0)
        vocabulary = shape["vocab_size"]
        print(f"{name}{', shrunk' if small else ''}, LoRA in bf16")
        # Four rows a batch: padded, more could outgrow 80 GiB on the 7B model.
        real = [padded([mathlib_like_example(rng, vocabulary, longest) for _ in range(4)]) for _ in range(3 * steps)]
        worst = [random_batch(1, long, vocabulary, DEVICE) for _ in range(steps)]
        with_limited_pair = next(b for b in real if (b["hierarchy_levels"].diff() == -1).any())
        all_exact &= is_exact(kind, shape, with_limited_pair)
        all_exact &= is_exact(kind, shape, random_batch(2, long // 8, vocabulary, DEVICE))
        model = build(kind, shape, layers, torch.bfloat16)
        compare("Mathlib-like batches (target 1.02× time, 1.02× memory)", model, real, 1.02)
        compare(f"{long} tokens, random levels (target 1.05× time, 1.02× memory)", model, worst, 1.05)
        del model
        gc.collect()
    project_full_fine_tune(SMALL if small else PYTHIA, layers, steps, longest)
    raise SystemExit(not all_exact)


if __name__ == "__main__":
    main()
