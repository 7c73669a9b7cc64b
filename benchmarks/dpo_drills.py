"""What a round of DPO does to a small prover, without and with the recipe's likelihood term, on the demo's drills.

    python -m benchmarks.dpo_drills --output runs/dpo-drills

Each seed trains a small decoder from scratch, and stops while it still has much to learn. That model searches some
of its training theorems, and gets one round on the pairs with each loss, at the recipe's learning rate and at ten
times that. All models then search theorems that none has seen. The same command resumes.

The settings and the seeds were committed before any round was run. A pilot with seed 0 had only shown that the model
proves some theorems before the round, and not all.
"""

import argparse
import json
import math
from pathlib import Path
from statistics import fmean

import hier_peft
from benchmarks.grpo_drills import make_base
from hier_peft.common.files import json_line, write_whole
from hier_peft.data import read_examples
from hier_peft.demo.settings import DRILLS
from hier_peft.lean import Statement
from hier_peft.proving.runs.metrics import in_points
from hier_peft.study.analysis.comparison import paired_budget
from hier_peft.study.analysis.runs import read_runs
from hier_peft.study.statistics import pooled
from hier_peft.training.output_folder import is_finished

SEEDS, TEST_THEOREMS, SEARCHED_FOR_PAIRS = (1, 2, 3), 200, 150
FINE_TUNING = {
    **{"max_steps": 300, "total_batch_size": 8, "learning_rate": 2e-3, "hierarchy_weight": 0, "eval_fraction": 0},
    **{"train_split": None, "eval_split": None, "eval_strategy": "no", "load_best_model_at_end": False},
    **{"hierarchy_tagger": "lean", "prompt_format": "llmstep", "disable_tqdm": True},
}
SEARCH = {"expansions": 12, "max_new_tokens": 10, "workers": 1}
K_FOR_PAIRS, K_FOR_TEST = 4, 2
# A search marks every theorem of a list as held out, and these are training theorems.
DPO = {"train_on_held_out": True, "hierarchy_weight": "auto", "disable_tqdm": True}
ARMS = {
    "plain": {"loss_type": "sigmoid"},
    "default": {},
    "plain-5e-4": {"loss_type": "sigmoid", "learning_rate": 5e-4},
    "default-5e-4": {"learning_rate": 5e-4},
}


def split_drills(steps_file):
    """The training theorems and the test theorems. The steps of the first go to the file."""
    steps = list(read_examples(DRILLS))
    theorems = list(dict.fromkeys(Statement(step.theorem, step.context.declaration) for step in steps))
    training, test = theorems[:-TEST_THEOREMS], theorems[-TEST_THEOREMS:]
    names = {theorem.name for theorem in training}
    rows = ({"theorem": step.theorem, "state": step.text, "tactic": step.target} for step in steps)
    write_whole(steps_file, b"".join(json_line(row) for row in rows if row["theorem"] in names))
    return training, test


def fine_tuned(folder, seed, steps_file):
    if not is_finished(folder / "before"):
        make_base(folder / "base", seed, FINE_TUNING["prompt_format"])
        hier_peft.train(
            "pythia_full",
            model=folder / "base",
            train_data=steps_file,
            output=folder / "before",
            seed=seed,
            **FINE_TUNING,
        )
    return folder / "before"


def run_seed(folder, seed):
    training, test = split_drills(folder / "steps.jsonl")
    start = fine_tuned(folder, seed, folder / "steps.jsonl")
    pairs = hier_peft.prove_all(
        training[:SEARCHED_FOR_PAIRS], folder / "pairs", model=start, pairs=True, k=K_FOR_PAIRS, **SEARCH
    )
    for arm, flags in ARMS.items():
        if not is_finished(folder / arm):
            hier_peft.train("dpo", model=start, train_data=pairs, output=folder / arm, seed=seed, **DPO, **flags)
    models = {arm: folder / arm for arm in ("before", *ARMS)}
    hier_peft.prove_all(test, folder / "proofs", prover=models, k=K_FOR_TEST, **SEARCH)


def probability(finals, part):
    """Before and after, as the geometric mean over the seeds."""
    means = (fmean(final[f"{part}_chosen_logp_{when}"] for final in finals) for when in ("before", "after"))
    return " → ".join(f"{math.exp(mean):.3f}" for mean in means)


def report(folders):
    runs = {arm: [read_runs(folder / "proofs" / arm)[0] for folder in folders] for arm in ("before", *ARMS)}
    print("Pairs:", *((folder / "pairs/pairs.jsonl").read_bytes().count(b"\n") for folder in folders))
    print(f"| Model | Proved of {TEST_THEOREMS} | Against before, points | Chosen, trained on | Chosen, held out |")
    print("|---|---|---|---|---|")
    for arm, own in runs.items():
        cells = [arm, ", ".join(str(len(run.lengths(None))) for run in own)]
        if arm in ARMS:
            finals = [json.loads((folder / arm / "all_results.json").read_bytes()) for folder in folders]
            cells += [difference(runs["before"], own), probability(finals, "train"), probability(finals, "eval")]
        print("|", " | ".join(cells), "|")
    for plain, default in (("plain", "default"), ("plain-5e-4", "default-5e-4")):
        print(f"{default} against {plain}: {difference(runs[plain], runs[default])} points")


def difference(baselines, ours):
    over_seeds = pooled(list(map(paired_budget, baselines, ours)), TEST_THEOREMS)
    return in_points(over_seeds["difference"], over_seeds["difference_interval"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    output = parser.parse_args().output
    folders = [output / f"seed-{seed}" for seed in SEEDS]
    for folder, seed in zip(folders, SEEDS, strict=True):
        run_seed(folder, seed)
    report(folders)


if __name__ == "__main__":
    main()
