"""Which further round of training makes the study's provers better: one on found steps, or one of DPO.

    python -m benchmarks.rounds runs/structure steps.jsonl --output runs/rounds

Both rounds draw on the same sample of the study's training theorems. One fine-tunes on the steps that lookup and
automation find for them. The other is DPO on the pairs of the model's own search. The flow loss is off in both.

With the first seed, each round tries three settings on the validation theorems. The one that proves most is then
tested with every seed, and a tie goes to the earlier. A round helps if the 95% interval of its gain in pass rate lies
above 0. These rules and the settings were committed before any round ran. The same command resumes.
"""

import argparse
import json
import random
from pathlib import Path

import hier_peft
from hier_peft.lean import FileTheorem, read_held_out
from hier_peft.proving.runs.metrics import in_points
from hier_peft.study.analysis.comparison import paired_budget
from hier_peft.study.analysis.runs import read_runs
from hier_peft.study.settings import TEST, VALIDATION
from hier_peft.study.splits import split_of_searched
from hier_peft.study.statistics import pooled
from hier_peft.training.output_folder import is_finished

SEEDS, TRAINING_THEOREMS, SECONDS_FOR_SOURCES = (1, 2, 3), 600, 3
SEARCH = {"k": 8, "expansions": 3, "max_new_tokens": 24, "workers": 4}
"""The study's."""
TRAINING = {
    **{"hierarchy_weight": 0, "max_length": 384, "eval_fraction": 0, "disable_tqdm": True},
    **{"total_batch_size": 8, "per_device_train_batch_size": 1},  # One example a pass needs no padding.
    "train_on_held_out": True,  # A search marks every theorem of a list, and these are the study's training theorems.
}
SETTINGS = {
    "lora": [(5e-4, 1), (5e-4, 3), (2e-3, 3)],
    "dpo": [(5e-5, 1), (5e-4, 1), (5e-4, 3)],
}
"""For each round's recipe, learning rates with their epochs. The first are the recipe's defaults."""
BEFORE = "before"


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def label(recipe, setting):
    return "{}-{:g}-x{}".format(recipe, *setting)


class Rounds:
    def __init__(self, study, steps, output):
        self.study, self.steps, self.output = study, steps, output
        self.held_out = steps.with_suffix(".theorems.jsonl")

    def start(self, seed):
        return self.study / f"baseline/seed-{seed}"

    def find_data(self):
        trained_on = {row["theorem"] for row in rows_of(self.study / "_data/train.jsonl")}
        places = {(row["file"], row["line"], row["theorem"]) for row in rows_of(self.steps)}
        drawn = random.Random(0).sample(sorted(place for place in places if place[2] in trained_on), TRAINING_THEOREMS)
        theorems = [FileTheorem(name, file, line) for file, line, name in sorted(drawn)]
        sources = {"lookup": True, "automation": True, "time_limit": SECONDS_FOR_SOURCES, "withhold": self.held_out}
        hier_peft.prove_all(theorems, self.output / "found", **sources)
        starts = {f"seed-{seed}": self.start(seed) for seed in SEEDS}
        hier_peft.prove_all(theorems, self.output / "pairs", prover=starts, pairs=True, **SEARCH)

    def trained(self, recipe, setting, seed):
        folder = self.output / label(recipe, setting) / f"seed-{seed}"
        if not is_finished(folder):
            data = self.output / (f"pairs/seed-{seed}" if recipe == "dpo" else "found")
            flags = {"learning_rate": setting[0], "num_train_epochs": setting[1], "seed": seed, **TRAINING}
            hier_peft.train(recipe, model=self.start(seed), train_data=data, output=folder, **flags)
        return folder

    def search(self, split, settings, seeds):
        """Each model's runs, one for each seed. `settings` are pairs of a recipe and one of its settings."""
        models = {BEFORE: [self.start(seed) for seed in seeds]}
        for recipe, setting in settings:
            models[label(recipe, setting)] = [self.trained(recipe, setting, seed) for seed in seeds]
        provers = {f"{name}/{folder.name}": folder for name, folders in models.items() for folder in folders}
        theorems = [theorem for theorem in read_held_out(self.held_out) if split_of_searched(theorem.name) == split]
        hier_peft.prove_all(theorems, self.output / split, prover=provers, **SEARCH)
        return {
            name: [read_runs(self.output / split / name / folder.name)[0] for folder in folders]
            for name, folders in models.items()
        }


def proved(run):
    return len(run.lengths(None))


def gain(before, after):
    over_seeds = pooled(list(map(paired_budget, before, after)), len(before[0].results))
    points = in_points(over_seeds["difference"], over_seeds["difference_interval"])
    return f"{points} | {over_seeds['won']}, {over_seeds['lost']}"


def report(split, runs):
    print(f"| Model | Proved of {len(runs[BEFORE][0].results)} {split} theorems | Gain, points | Won, lost |")
    print("|---|---|---|---|")
    for name, own in runs.items():
        counts = ", ".join(str(proved(run)) for run in own)
        print(f"| {name} | {counts} | {'|' if name == BEFORE else gain(runs[BEFORE], own)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path, help="The folder of a study whose baselines have been trained.")
    parser.add_argument("steps", type=Path, help="The training steps that `extract` wrote for it.")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    rounds = Rounds(args.study, args.steps, args.output)
    rounds.find_data()
    tried = rounds.search(VALIDATION, [(recipe, one) for recipe in SETTINGS for one in SETTINGS[recipe]], SEEDS[:1])
    report(VALIDATION, tried)
    chosen = [
        (recipe, max(settings, key=lambda setting: proved(tried[label(recipe, setting)][0])))
        for recipe, settings in SETTINGS.items()
    ]
    tested = rounds.search(TEST, chosen, SEEDS)
    report(TEST, tested)
    steps, pairs = (tested[label(*choice)] for choice in chosen)
    print(f"Found steps against DPO: {gain(pairs, steps)}")


if __name__ == "__main__":
    main()
