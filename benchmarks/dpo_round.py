"""Whether the flow loss helps in a round of plain DPO, on the models of the study in studies/cpu-structure.yaml.

    python -m benchmarks.dpo_round runs/structure steps.jsonl --output runs/dpo-round

Each seed's baseline searches a sample of its training theorems, and is then trained on the pairs of that search, with
and without the flow loss. The study's test theorems are searched with the study's budget. The same command resumes.

The settings and these hypotheses were committed before the first run. One holds if the 95% interval of its difference
in pass rate, over all three seeds, lies above 0.
    H3: DPO with `auto` proves more than DPO without the flow loss.
    H4: DPO without the flow loss proves more than the model before the round.
"""

import argparse
import json
import random
from pathlib import Path

import hier_peft
from hier_peft.lean import FileTheorem
from hier_peft.proving.runs.metrics import difference_in_words
from hier_peft.study.analysis.comparison import paired_budget
from hier_peft.study.analysis.runs import read_runs, seen_in
from hier_peft.study.statistics import pooled
from hier_peft.training.output_folder import is_finished

SEEDS, TRAINING_THEOREMS = (1, 2, 3), 600
SEARCH = {"k": 8, "expansions": 3, "max_new_tokens": 24, "workers": 4}
# The rate is the LoRA recipe's, at which `auto` is known to act within 150 steps. One pair a pass needs no padding.
DPO = {
    **{"learning_rate": 5e-4, "num_train_epochs": 1, "total_batch_size": 8, "per_device_train_batch_size": 1},
    **{"max_length": 384, "hierarchy_tagger": "lean", "eval_fraction": 0.05, "disable_tqdm": True},
    "loss_type": "sigmoid",  # Plain DPO, without the recipe's likelihood term.
    "train_on_held_out": True,  # A search marks every theorem of a list, and these are the study's training theorems.
}
WEIGHTS = {"dpo": 0, "dpo-auto": "auto"}


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def training_theorems(study, steps):
    trained_on = {row["theorem"] for row in rows_of(study / "_data/train.jsonl")}
    places = sorted(
        {(row["file"], row["line"], row["theorem"]) for row in rows_of(steps) if row["theorem"] in trained_on}
    )
    return [
        FileTheorem(name, file, line) for file, line, name in sorted(random.Random(0).sample(places, TRAINING_THEOREMS))
    ]


def run(study, steps, output):
    starts = {f"seed-{seed}": study / f"baseline/seed-{seed}" for seed in SEEDS}
    hier_peft.prove_all(training_theorems(study, steps), output / "pairs", prover=starts, pairs=True, **SEARCH)
    models = {}
    for seed, (name, start) in zip(SEEDS, starts.items(), strict=True):
        for arm, weight in WEIGHTS.items():
            models[f"{arm}/{name}"] = folder = output / arm / name
            if not is_finished(folder):
                data = output / "pairs" / name
                hier_peft.train(
                    "dpo", model=start, train_data=data, output=folder, hierarchy_weight=weight, seed=seed, **DPO
                )
    hier_peft.prove_all(starts["seed-1"] / "_test-proofs/theorems.jsonl", output / "proofs", prover=models, **SEARCH)


def report(study, output):
    folders = {arm: [output / f"proofs/{arm}/seed-{seed}" for seed in SEEDS] for arm in WEIGHTS}
    folders = {"before": [study / f"baseline/seed-{seed}/_test-proofs" for seed in SEEDS]} | folders
    whole = {arm: [read_runs(folder)[0] for folder in own] for arm, own in folders.items()}
    seen = seen_in([run for own in whole.values() for run in own])
    runs = {arm: [run.without(seen) for run in own] for arm, own in whole.items()}
    theorems = len(runs["before"][0].results)
    print("Pairs:", *(len(rows_of(output / f"pairs/seed-{seed}/pairs.jsonl")) for seed in SEEDS))
    for arm, own in runs.items():
        print(f"{arm} proves", *(len(run.lengths(None)) for run in own), f"of {theorems}")
    for arm in WEIGHTS:
        final = [json.loads((output / f"{arm}/seed-{seed}/all_results.json").read_bytes()) for seed in SEEDS]
        for key in ("train_limited_example_share", "train_flow_loss", "eval_rewards/accuracies"):
            print(f"{arm}, {key}:", *(f"{metrics[key]:.3g}" for metrics in final))
    for ours, baseline in (("dpo-auto", "dpo"), ("dpo", "before"), ("dpo-auto", "before")):
        over_seeds = pooled(list(map(paired_budget, runs[baseline], runs[ours])), theorems)
        words = difference_in_words(over_seeds["difference"], over_seeds["difference_interval"])
        print(f"{ours} against {baseline}: {over_seeds['won']} won, {over_seeds['lost']} lost. {words}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path, help="The finished study's folder.")
    parser.add_argument("steps", type=Path, help="The training steps that `extract` wrote for it.")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    run(args.study, args.steps, args.output)
    report(args.study, args.output)


if __name__ == "__main__":
    main()
