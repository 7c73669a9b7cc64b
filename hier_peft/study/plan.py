"""A study's settings to its parts, and where each keeps its results."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from hier_peft.config import CONFIG_NAME, HierarchyConfig
from hier_peft.errors import HierPeftError
from hier_peft.files import digest, write_whole
from hier_peft.generation.lookup import LOOKUP
from hier_peft.study import splits
from hier_peft.study.parts import Part
from hier_peft.study.settings import FIXED_LIST, Search, Study
from hier_peft.training.arguments import by_setting
from hier_peft.training.output_folder import is_finished

Arguments = list[str | Path]
STAGES = ("train", "evaluate", "search")
_MODEL_OPTIONS = ("dtype", "base_model", "prompt_format", "trust_remote_code", "lookup", "automation")


class Plan:
    """`split` is the one to measure on. The data and the trained models are the same for both."""

    def __init__(self, study: Study, output: Path, split: str) -> None:
        self.study, self.output, self.split = study, output, split
        searched = splits.searched_theorems(study.search)
        self._splits_theorems = bool(searched)
        if study.search and study.search.files and not searched:
            raise HierPeftError(f"search: files needs held-out theorems, and {study.search.theorems} holds none.")
        self._data_settings = {
            "data": [source.model_dump() for source in study.data],
            "held_out": study.held_out,
            "searched theorems": digest(sorted(theorem.name for theorem in searched)),
        }
        folder = output / "_data"
        write_steps = partial(splits.write_steps, study, folder)
        self.data = Part("Splitting the data", folder, self._data_settings, write_steps, is_awaited=True)
        # Seed by seed, so that a study that is cut short has whole pairs.
        self.trainings = {(arm, seed): self._training(arm, seed) for seed in study.seeds for arm in study.arms}
        self.evaluations = {run: self._evaluation(*run) for run in self.trainings}
        search = study.search
        self.searches = {
            (arm, seed): self._search(search, arm, seed)
            for arm, seed in self.trainings
            if search and arm in search.arms and seed in search.seeds
        }
        if search and search.together:
            shared = {seed: partial(self._search_together, search, seed) for seed in search.seeds}
            for (_, seed), part in self.searches.items():
                part.start_together = shared[seed]
        wanted = {FIXED_LIST: search and search.fixed_tactics, LOOKUP: search and search.lookup}
        self.untrained = {name: self._untrained(search, name) for name in wanted if search and wanted[name]}

    def parts(self, arms: list[str] | None = None, stages: list[str] | None = None) -> list[Part]:
        """In the order to run them. Provers with no model are first, since they show at once whether Lean is set up."""
        by_stage = dict(zip(STAGES, (self.trainings, self.evaluations, self.searches), strict=True))
        chosen = [parts for stage, parts in by_stage.items() if not stages or stage in stages]
        runs = [run for run in self.trainings if not arms or run[0] in arms]
        wants_search = not stages or "search" in stages
        first = [part for name, part in self.untrained.items() if wants_search and (not arms or name in arms)]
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

    def _search(self, search: Search, arm: str, seed: int) -> Part:
        training = self.trainings[arm, seed]
        folder = training.folder / f"_{self.split}-proofs"
        options = search.options | {"seed": seed}

        def start() -> Arguments:
            return self._prove(search, folder, options | {"model": training.folder})

        return Part(
            f"Searching with {arm}, seed {seed}", folder, self._search_settings(search, options), start, training
        )

    def _search_together(self, search: Search, seed: int, parts: list[Part]) -> Arguments:
        provers = [f"--prover={part.folder.relative_to(self.output)}={part.folder.parent}" for part in parts]
        return [*self._prove(search, parts[0].folder, search.options | {"seed": seed, "output": self.output}), *provers]

    def _untrained(self, search: Search, name: str) -> Part:
        folder, tactics = self.output / name / f"_{self.split}-proofs", search.fixed_tactics or []
        options = {name: value for name, value in search.options.items() if name not in _MODEL_OPTIONS}

        def start() -> Arguments:
            trust = {"trust_remote_code": search.options.get("trust_remote_code")}  # It is for the theorems too.
            if name == LOOKUP:
                return self._prove(search, folder, options | trust | {"lookup": True})
            write_whole(folder / "tactics.txt", "\n".join(tactics) + "\n")
            return self._prove(search, folder, options | trust | {"tactics": folder / "tactics.txt"})

        settings = self._search_settings(search, options) | ({} if name == LOOKUP else {"fixed_tactics": tactics})
        return Part(f"Searching with {'lookup' if name == LOOKUP else 'the fixed list'}", folder, settings, start)

    def _search_settings(self, search: Search, options: dict[str, Any]) -> dict[str, Any]:
        deciding = {name: value for name, value in options.items() if name not in ("workers", "memory_limit")}
        return {"theorems": search.theorems, "files": search.files, "limit": search.limit, **deciding}

    def _prove(self, search: Search, folder: Path, options: dict[str, Any]) -> Arguments:
        theorems: dict[str, Any] = {"theorems": search.theorems, "split": self.split, "limit": search.limit}
        if self._splits_theorems:
            theorems = {"theorems": folder / "theorems.jsonl", "withhold": search.theorems}
            splits.write_theorems(search, self.split, theorems["theorems"])
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in (theorems | {"output": folder} | options).items()
            if value is not None and value is not False
        ]
        return ["-u", "-m", "hier_peft", "prove", *flags]
