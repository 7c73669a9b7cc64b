"""Whether `recipes/grpo.py` raises Lean's reward while the flow loss falls, on the demo's drills.

    python -m benchmarks.grpo_drills --output runs/grpo-drills --seeds 1 2 3

Each seed fine-tunes a small decoder from scratch without the flow loss, and then gives it to the recipe. The model has
a vocabulary of its own, since on a CPU TRL computes every position's logits, which with Pythia's takes most of a
step. The same command resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

import hier_peft
from hier_peft.data import get_prompt_format, read_examples
from hier_peft.demo.settings import DRILLS
from hier_peft.training.output_folder import is_finished

FORMAT = "deepseek-prover-steps"
FINE_TUNING = {"max_steps": 1500, "total_batch_size": 8, "learning_rate": 2e-3, "hierarchy_weight": 0}
GRPO = {"max_steps": 150, "learning_rate": 1e-3, "total_batch_size": 64, "max_completion_length": 64}
SHARE_AT_EACH_END = 0.1


def make_base(folder, seed, format_name=FORMAT):
    prompt_format = get_prompt_format(format_name)
    texts = (prompt_format.at(step.context).prompt(step.text) + step.target for step in read_examples(DRILLS))
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<eos>"]}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=400, show_progress=False, **options))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>").save_pretrained(folder)
    torch.manual_seed(seed)
    shape = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=400, bos_token_id=None, eos_token_id=0, **shape)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def run_seed(folder, seed, weight):
    base, start, end = folder / "base", folder / "fine-tuned", folder / f"grpo-{weight}"
    shared = {"train_data": DRILLS, "seed": seed, "disable_tqdm": True, "prompt_format": FORMAT}
    if not is_finished(start):
        make_base(base, seed)
        plain = {"train_split": None, "eval_split": None, "eval_strategy": "no", "load_best_model_at_end": False}
        hier_peft.train(
            "pythia_full", model=base, output=start, hierarchy_tagger="lean", **plain, **shared, **FINE_TUNING
        )
    if not is_finished(end):
        logging = {"logging_steps": 1, "eval_on_start": True, "per_device_eval_batch_size": 64, "save_steps": 25}
        batch = {"per_device_train_batch_size": 64, "workers": 1}
        hier_peft.train("grpo", model=start, output=end, hierarchy_weight=weight, **logging, **batch, **shared, **GRPO)
    return json.loads((end / "trainer_state.json").read_bytes())["log_history"]


def ends(history, key):
    values = [entry[key] for entry in history if key in entry]
    count = max(round(SHARE_AT_EACH_END * len(values)), 1)
    return f"{fmean(values[:count]):.3g} → {fmean(values[-count:]):.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--weights", nargs="+", default=["auto", "0"])
    args = parser.parse_args()
    runs = [(seed, weight) for seed in args.seeds for weight in args.weights]
    histories = [run_seed(args.output / f"seed-{seed}", seed, weight) for seed, weight in runs]
    print("| Seed | λ | Reward | Flow loss | Held-out reward | Held-out flow loss |\n|---|---|---|---|---|---|")
    for run, history in zip(runs, histories, strict=True):
        cells = (ends(history, key) for key in ("reward", "flow_loss", "eval_reward", "eval_flow_loss"))
        print("|", " | ".join(map(str, (*run, *cells))), "|")


if __name__ == "__main__":
    main()
