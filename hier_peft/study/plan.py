"""A study's settings to its parts, and where each keeps its results."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from hier_peft.common.config import CONFIG_NAME, HierarchyConfig
from hier_peft.common.files import digest, write_whole
from hier_peft.study import splits
from hier_peft.study.parts import Arguments, Part
from hier_peft.study.searches import SearchParts
from hier_peft.study.settings import Study
from hier_peft.training.arguments import by_setting
from hier_peft.training.output_folder import is_finished

STAGES = ("train", "evaluate", "search")


class Plan:
    """`split` is the one to measure on. The data and the trained models are the same for both."""

    def __init__(self, study: Study, output: Path, split: str) -> None:
        self.study, self.output, self.split = study, output, split
        self._data_settings = {
            "data": [source.model_dump() for source in study.data],
            "held_out": study.held_out,
            "searched theorems": digest(splits.searched_names(study)),
        }
        folder = output / "_data"
        write_steps = partial(splits.write_steps, study, folder)
        self.data = Part("Splitting the data", folder, self._data_settings, write_steps, is_awaited=True)
        # Seed by seed, so that a study that is cut short has whole pairs.
        self.trainings = {(arm, seed): self._training(arm, seed) for seed in study.seeds for arm in study.arms}
        self.evaluations = {run: self._evaluation(*run) for run in self.trainings}
        self.searches = {
            name: SearchParts(name, search, output, search.split or split, self.trainings)
            for name, search in study.searches.items()
        }

    def parts(self, arms: list[str] | None = None, stages: list[str] | None = None) -> list[Part]:
        """In the order to run them. Provers with no model are first, since they show at once whether Lean is set up."""
        stages, searches = stages or list(STAGES), list(self.searches.values())
        by_stage = dict(
            zip(STAGES, ([self.trainings], [self.evaluations], [one.trained for one in searches]), strict=True)
        )
        chosen = [parts for stage in STAGES if stage in stages for parts in by_stage[stage]]
        runs = [run for run in self.trainings if not arms or run[0] in arms]
        untrained = (entry for search in searches if "search" in stages for entry in search.untrained.items())
        first = [part for name, part in untrained if not arms or name in arms]
        return [self.data, *first, *(parts[run] for run in runs for parts in chosen if run in parts)]

    def _training(self, arm: str, seed: int) -> Part:
        folder, settings = self.output / arm / f"seed-{seed}", self.study.train_settings(arm) | {"seed": seed}

        def start() -> Arguments | None:
            if is_finished(folder):
                return None
            files = {
                "train_data": splits.steps_file(self.data.folder, splits.TRAIN),
                "eval_data": splits.steps_file(self.data.folder, splits.VALIDATION),
                "output_dir": folder,
            }
            path = folder / "_settings.yaml"
            chosen = by_setting(self.study.train, "train") | by_setting(self.study.arms[arm], arm) | {"seed": seed}
            complete = (
                {"disable_tqdm": True}
                | self._begun_with(arm)
                | chosen
                | {name: str(file) for name, file in files.items()}
            )
            write_whole(path, yaml.safe_dump(complete, sort_keys=False))
            return ["-u", "-m", "hier_peft", "train", self.study.recipe, f"--config={path}"]

        identity = {"recipe": self.study.recipe, **settings, **self._data_settings}
        return Part(f"Training {arm}, seed {seed}", folder, identity, start, needs=self.data)

    def _begun_with(self, arm: str) -> dict[str, Any]:
        """The weight of the arm's earlier seeds, so that a change of the default does not split an arm."""
        saved = (
            file
            for place in ("seed-*", "seed-*/checkpoint-*")
            for file in (self.output / arm).glob(f"{place}/{CONFIG_NAME}")
        )
        if (file := next(saved, None)) is None or not self.study.recipe_settings(arm).is_default("hierarchy_weight"):
            return {}
        return {"hierarchy_weight": HierarchyConfig.from_pretrained(file).weight}

    def _evaluation(self, arm: str, seed: int) -> Part:
        training, baseline = self.trainings[arm, seed], self.study.recipe_options(self.study.baseline)
        folder, levels = training.folder / f"_{self.split}-steps", baseline.hierarchy_config().to_dict()
        settings = {
            "steps": self.study.evaluation_steps,
            "max_length": baseline.max_length,
            "trust_remote_code": self.study.recipe_options(arm).trust_remote_code,
            "levels": {name: levels[name] for name in ("num_layers", "schedule", "tagger", "merge_levels")},
        }
        steps = splits.steps_file(self.data.folder, self.split)
        arguments: Arguments = [
            "-m",
            "hier_peft.study.evaluation",
            training.folder,
            steps,
            folder,
            json.dumps(settings),
        ]
        return Part(f"Evaluating {arm}, seed {seed}", folder, settings, lambda: arguments, needs=training)
