"""The local generator against stock `generate`, and its log-probabilities against a plain forward pass.

python benchmarks/generation.py ../shared/data/mathlib/leandojo.json --model runs/lora
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from hier_peft.data import read_examples
from hier_peft.models.decoding.decoders import Hypothesis
from hier_peft.proving import Request
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.tactics.local import LocalGenerator


def stock(generator: LocalGenerator, request: Request) -> None:
    prompt = torch.tensor([generator.format.prompt_ids(request.text)], device=generator.model.device)
    beam = {"num_beams": request.count, "do_sample": False, "length_penalty": 0.0}
    torch.manual_seed(request.seed)
    generator.model.generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        num_return_sequences=request.count,
        max_new_tokens=request.settings.max_new_tokens,
        use_cache=True,
        eos_token_id=generator.tokenizer.eos_token_id,
        pad_token_id=generator.tokenizer.pad_token_id,
        **(beam if request.settings.decoding == "beam" else {"do_sample": True, "top_k": 0}),
    ).tolist()


@torch.inference_mode()
def plain_log_probability(generator: LocalGenerator, state: str, hypothesis: Hypothesis) -> float:
    ids = torch.tensor([*generator.format.prompt_ids(state), *hypothesis.tokens], device=generator.model.device)
    logits = generator.model(input_ids=ids[None, :-1], logits_to_keep=len(hypothesis.tokens)).logits[0]
    return float(logits.float().log_softmax(-1).gather(1, ids[-len(hypothesis.tokens) :, None]).sum())


def timed(work: Callable[[], object]) -> torch.Tensor:
    """CPU seconds and wall seconds."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return torch.tensor([time.process_time() - cpu, time.perf_counter() - wall])


def measure_speed(generator: LocalGenerator, requests: dict[str, list[Request]]) -> None:
    warm_up = Request("⊢ True", 2, 0, SearchSettings(max_new_tokens=2))
    stock(generator, warm_up)
    generator.generate(warm_up)
    print("| Decoding | Stock, CPU s | Ours, CPU s | CPU ratio | Wall ratio | Lowest CPU ratio |")
    print("|---|---|---|---|---|---|")
    for decoding, group in requests.items():
        pairs = [(timed(partial(stock, generator, one)), timed(partial(generator.generate, one))) for one in group]
        their_mean, our_mean = (torch.stack(times).mean(0) for times in zip(*pairs, strict=True))
        cpu_ratio, wall_ratio = their_mean / our_mean
        lowest = min(theirs[0] / ours[0] for theirs, ours in pairs)
        cells = f"{their_mean[0]:.2f} | {our_mean[0]:.2f} | {cpu_ratio:.1f} | {wall_ratio:.1f} | {lowest:.1f}"
        print(f"| {decoding} | {cells} |", flush=True)


def measure_error(generator: LocalGenerator, requests: list[Request]) -> None:
    """Against a plain pass in float64, beside the error that rounding gives a plain pass."""
    found = [
        (request.text, hypothesis)
        for request, hypotheses in zip(requests, generator.decode(requests), strict=True)
        for hypothesis in hypotheses[::4]
    ]
    plain = torch.tensor([plain_log_probability(generator, *pair) for pair in found])
    generator.model.double()
    exact = torch.tensor([plain_log_probability(generator, *pair) for pair in found])
    ours = torch.tensor([hypothesis.log_probability for _, hypothesis in found])
    errors = f"ours {(ours - exact).abs().max():.1e}, a plain pass {(plain - exact).abs().max():.1e}"
    print(f"Largest error in the log-probabilities of {len(found)} candidates: {errors}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Steps in any layout that the recipes read.")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--prompt-format", default="llmstep")
    parser.add_argument("--states", type=int, default=4, help="Drawn at random.")
    parser.add_argument("--candidates", type=int, default=32)
    parser.add_argument("--max-new-tokens", type=int, default=24)
    parser.add_argument("--error-only", action="store_true")
    options = parser.parse_args()

    generator = LocalGenerator.load(options.model, options.prompt_format)
    all_states = [example.text for example in read_examples(options.data)]
    states = random.Random(0).sample(all_states, options.states)
    median = statistics.median(len(generator.format.prompt_ids(state)) for state in all_states)
    print(f"Prompt tokens: {[len(generator.format.prompt_ids(state)) for state in states]}; the data's median {median}")
    requests = {}
    for decoding in ("sample", "beam"):
        settings = SearchSettings(decoding=decoding, max_new_tokens=options.max_new_tokens)
        requests[decoding] = [Request(state, options.candidates, seed, settings) for seed, state in enumerate(states)]
    if not options.error_only:
        measure_speed(generator, requests)
    measure_error(generator, [requests["sample"][0], requests["beam"][-1]])


if __name__ == "__main__":
    main()
