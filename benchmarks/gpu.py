"""Exactness, kernel, speed and memory on a GPU, with random weights: no downloads, and only the plug-in's own needs.

    python benchmarks/gpu.py            # Pythia-2.8B and Llama-7B shapes in bf16
    python benchmarks/gpu.py --small    # tiny shapes, which also run on a CPU

The exit status is 1 if the flow loss is not exact. It ends with a table, in which a missed target reads MISSED.
"""

import argparse
import copy
import gc
import itertools
import statistics
import sys
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, GPTNeoXConfig, LlamaConfig

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.dense import dense_flow, gradients, relative_error
from benchmarks.gpu_targets import MODELS, Findings, table
from benchmarks.stepping import clock, dense_loss, inputs_of, our_loss, plain_loss, random_batch, time_in_turn
from hier_peft import FlowLoss
from hier_peft.models.decoding.continuations import Rows, Tree
from hier_peft.models.decoding.decoders import BeamSearch, Sampling, StopRule, decode

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PYTHIA = {"hidden_size": 2560, "intermediate_size": 10240, "num_attention_heads": 32, "vocab_size": 50304}
LLAMA = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000}
SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 400}
PAPER_EXAMPLES, PAPER_EPOCHS, PAPER_BATCH = 169_530, 3, 32
# A log-normal fit to 2,942 Mathlib steps under Pythia's tokenizer, and the share of them with a limited pair.
MEDIAN_TOKENS, SPREAD, LIMITED_SHARE = 157, 0.58, 0.26
LONGEST = 1024


class Sizes(NamedTuple):
    layers: int
    steps: int
    long: int
    """Tokens in a batch with random levels."""
    longest: int
    """The most tokens in a Mathlib-like example."""
    new_tokens: int


def build(kind, shape, layers, dtype, lora=True):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = kind(**shape, num_hidden_layers=layers, max_position_embeddings=4096, use_cache=False)
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
        adapter = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear", init_lora_weights="gaussian")
        return (get_peft_model(model, adapter) if lora else model).train()


def mathlib_like_example(rng, vocabulary, longest):
    # Below the usual limit all lengths shrink, so that they still vary.
    length = int(np.clip(rng.lognormal(np.log(MEDIAN_TOKENS), SPREAD) * longest / LONGEST, 20, longest))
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


def kernels_of(work):
    """How often each of SDPA's kernels runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        work()
    names = (event.name for event in profiler.events() if event.name.startswith("aten::_scaled_dot_product"))
    return Counter(name.removeprefix("aten::_scaled_dot_product_") for name in names)


def on_cudnn(kernels):
    return sum(count for name, count in kernels.items() if "cudnn" in name)


def allowing_cudnn(module, work):
    """`work` as it would be if `module` left the choice of kernel to torch."""
    return mock.patch(f"hier_peft.{module}.without_cudnn", nullcontext)(work)


def is_exact(kind, shape, batch):
    """In bf16, ours may be off by twice what the dense formula is, both against that formula in fp32."""
    model = build(kind, shape, 4, torch.bfloat16)

    def dense(model):
        model.set_attn_implementation("eager")
        flow = dense_flow(model(**inputs_of(batch), output_attentions=True).attentions, batch["hierarchy_levels"])
        return flow, gradients(flow, model)

    true_flow, true_grads = dense(copy.deepcopy(model).float())
    dense_error = relative_error(dense(copy.deepcopy(model))[1], true_grads)
    with FlowLoss(model).record(batch) as flow:
        model(**inputs_of(batch))
    flow_error, error = relative_error(flow.mean, true_flow), relative_error(gradients(flow.mean, model), true_grads)
    exact = flow_error < 2 * torch.finfo(torch.bfloat16).eps and error < 2 * dense_error
    print(
        f"  {'exact' if exact else 'NOT EXACT'}: flow off by {flow_error:.1e}, "
        f"gradient by {error:.1e} (dense: {dense_error:.1e})"
    )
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


def compare(title, model, batches):
    """Ours against the plain step: the ratios of time and of peak memory, and the second call's kernels.

    The first batch is not timed. It has a limited pair, and pays for all that happens only once.
    """
    flow_loss, (first, *batches) = FlowLoss(model), batches
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=1e-6)

    def step(loss):
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    steps = {
        "plain": lambda batch: step(plain_loss(model, batch)),
        "ours": lambda batch: step(our_loss(flow_loss, batch)),
        "ours, cuDNN allowed": allowing_cudnn("attention.mass", lambda batch: step(our_loss(flow_loss, batch))),
    }
    time_in_turn(steps, [first])
    # The model's own call is planned by an untimed plain step, or whichever came first would pay for it. The second
    # call is never warmed up: it meets each shape for the first time, as it does in training.
    seconds = time_in_turn(steps, batches, warm_up=steps["plain"])
    own = kernels_of(partial(plain_loss, model, first))
    second = kernels_of(partial(our_loss, flow_loss, first)) - own
    steps["output_attentions"] = lambda batch: step(dense_loss(model, batch, batch["hierarchy_levels"]))
    largest = max(batches, key=lambda batch: batch["input_ids"].numel())
    memory = {name: peak_memory(step, largest) for name, step in steps.items()}
    if memory["output_attentions"] is not None:
        seconds |= time_in_turn({"output_attentions": steps["output_attentions"]}, batches)
    flow_loss.remove()
    tokens = sum(int((batch["hierarchy_levels"] >= 0).sum()) for batch in batches)
    print(f"  {title}: {len(batches)} batches of {len({batch['input_ids'].shape for batch in batches})} shapes")
    print(f"    kernels of the model's own calls: {dict(own)}; of the second calls: {dict(second)}")
    ratios = {}
    for name in steps:
        if memory[name] is None:
            print(f"    {name:20} out of memory")
            continue
        ratios[name] = sum(seconds[name]) / sum(seconds["plain"]), memory[name] / memory["plain"]
        line = f"    {name:20} {tokens / sum(seconds[name]):9,.0f} tokens/s, {ratios[name][0]:.3f}× time"
        if DEVICE == "cuda":
            line += f", peak {memory[name] / 2**30:.1f} GiB ({ratios[name][1]:.3f}×)"
        print(line, flush=True)
    return *ratios["ours"], second


def time_decoding(model, prompts, new_tokens):
    """Prints the speed on prompts of lengths not seen before, and returns the kernels that ran."""

    def run(layout, kind, prompt, tokens=new_tokens):
        ending = StopRule(tokens, has_ended=lambda _: False)
        decode(model, layout, [prompt], [BeamSearch(8, ending) if kind is BeamSearch else Sampling(range(8), ending)])

    model.eval()
    all_kernels = Counter()
    for title, layout, kind in (("a beam of 8 in a tree", Tree, BeamSearch), ("8 samples in rows", Rows, Sampling)):
        ours = partial(run, layout, kind)
        ways = {"ours": ours, "cuDNN allowed": allowing_cudnn("models.decoding.continuations", ours)}
        time_in_turn(ways, [prompts[0][:5]])
        seconds = time_in_turn(ways, prompts)
        kernels = kernels_of(partial(ours, prompts[0], 2))
        all_kernels += kernels
        times = ", ".join(f"{name} {1000 * statistics.mean(seconds[name]) / new_tokens:.1f}" for name in ways)
        print(f"  Decoding {title}, ms a token: {times}; our kernels: {dict(kernels)}", flush=True)
    return all_kernels


def project_full_fine_tune(shape, layers, steps, longest):
    """The step that recipes/pythia_full.py takes on one large GPU: fp32 weights, autocast, packed rows, two passes.

    Returns the hours that the paper's epochs would take, without evaluation and saving.
    """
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
    print(
        f"Full fine-tune: {step:.3f} s a step of {PAPER_BATCH}, {sum(tokens[2:]) / sum(seconds[2:]):,.0f} real tokens/s"
    )
    return step * PAPER_EPOCHS * PAPER_EXAMPLES / PAPER_BATCH / 3600


def measure_lora(name, kind, shape, sizes, findings):
    layers, steps, long, longest, new_tokens = sizes
    rng, vocabulary = np.random.default_rng(0), shape["vocab_size"]
    # Four rows a batch: padded, more could outgrow 80 GiB on the 7B model.
    real = (padded([mathlib_like_example(rng, vocabulary, longest) for _ in range(4)]) for _ in itertools.count())
    limited = next(batch for batch in real if (batch["hierarchy_levels"].diff() == -1).any())
    checks = [is_exact(kind, shape, batch) for batch in (limited, random_batch(2, long // 8, vocabulary, DEVICE))]
    findings.add(name, "inexact", checks.count(False))

    model = build(kind, shape, layers, torch.bfloat16)
    time, memory, kernels = compare("Mathlib-like", model, [limited, *itertools.islice(real, 3 * steps)])
    findings.add(name, "mathlib time", time)
    worst = [random_batch(1, long, vocabulary, DEVICE) for _ in range(steps + 1)]
    time, worst_memory, worst_kernels = compare(f"{long} tokens, random levels", model, worst)
    findings.add(name, "random time", time)
    findings.add(name, "memory", max(memory, worst_memory))
    findings.add(name, "second calls", on_cudnn(kernels + worst_kernels))
    prompts = [mathlib_like_example(rng, vocabulary, longest)["input_ids"] for _ in range(2)]
    findings.add(name, "decoding calls", on_cudnn(time_decoding(model, prompts, new_tokens)))
    return all(checks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="Tiny shapes, whose figures say nothing about a real run.")
    parser.add_argument("--findings", type=Path, help="Write each figure to this file as it comes, and print no table.")
    options = parser.parse_args()
    if DEVICE == "cpu" and not options.small:
        parser.error("there is no GPU; --small runs tiny shapes on a CPU")
    sizes = Sizes(4, 1, 64, 128, 2) if options.small else Sizes(32, 12, 4096, LONGEST, 24)
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", f"with torch {torch.__version__}")
    findings, all_exact = Findings(options.findings), True
    for name, kind, shape in zip(MODELS, (GPTNeoXConfig, LlamaConfig), (PYTHIA, LLAMA), strict=True):
        print(f"{name}{', shrunk' if options.small else ''}, LoRA in bf16")
        all_exact &= measure_lora(name, kind, SMALL if options.small else shape, sizes, findings)
        gc.collect()
    hours = project_full_fine_tune(SMALL if options.small else PYTHIA, sizes.layers, sizes.steps, sizes.longest)
    findings.add(MODELS[0], "hours", hours)
    if not options.findings:
        print(f"\n{table(findings.rows(options.small))}")
    raise SystemExit(not all_exact)


if __name__ == "__main__":
    main()
