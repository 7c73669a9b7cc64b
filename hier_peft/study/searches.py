"""The parts of one of a study's searches: a run of `prove` for each model, and for each prover that has none."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import write_whole
from hier_peft.proving.tactics.lookup import LOOKUP
from hier_peft.study import splits
from hier_peft.study.parts import Arguments, Part
from hier_peft.study.settings import FIXED_LIST, StudySearch

_MODEL_OPTIONS = ("dtype", "base_model", "prompt_format", "trust_remote_code", "lookup", "automation")


class SearchParts:
    def __init__(
        self, name: str, search: StudySearch, output: Path, split: str, trainings: Mapping[tuple[str, int], Part]
    ) -> None:
        self.search, self._output, self._split = search, output, split
        self._title, self._folder = (
            (f"Searching {name}", f"_{split}-proofs-{name}") if name else ("Searching", f"_{split}-proofs")
        )
        self._splits_theorems = bool(splits.searched_theorems(search))
        if search.files and not self._splits_theorems:
            raise HierPeftError(f"search: files needs held-out theorems, and {search.theorems} holds none.")
        self.trained = {
            (arm, seed): self._trained(arm, seed, training)
            for (arm, seed), training in trainings.items()
            if arm in search.arms and seed in search.seeds
        }
        shared = {seed: partial(self._together, seed) for seed in search.seeds if search.together}
        for (_, seed), part in self.trained.items():
            part.start_together = shared.get(seed)
        wanted = {FIXED_LIST: search.fixed_tactics, LOOKUP: search.lookup}
        self.untrained = {prover: self._untrained(prover) for prover in wanted if wanted[prover]}

    def _trained(self, arm: str, seed: int, training: Part) -> Part:
        folder, options = training.folder / self._folder, self.search.options | {"seed": seed}
        start = partial(self._prove, folder, options | {"model": training.folder})
        return Part(f"{self._title} with {arm}, seed {seed}", folder, self._settings(options), start, training)

    def _together(self, seed: int, parts: list[Part]) -> Arguments:
        provers = [f"--prover={part.folder.relative_to(self._output)}={part.folder.parent}" for part in parts]
        return [*self._prove(parts[0].folder, self.search.options | {"seed": seed, "output": self._output}), *provers]

    def _untrained(self, prover: str) -> Part:
        search, folder = self.search, self._output / prover / self._folder
        tactics = search.fixed_tactics or []
        options = {name: value for name, value in search.options.items() if name not in _MODEL_OPTIONS}

        def start() -> Arguments:
            trust = {"trust_remote_code": search.options.get("trust_remote_code")}  # It is for the theorems too.
            if prover == LOOKUP:
                return self._prove(folder, options | trust | {"lookup": True})
            write_whole(folder / "tactics.txt", "\n".join(tactics) + "\n")
            return self._prove(folder, options | trust | {"tactics": folder / "tactics.txt"})

        settings = self._settings(options) | ({} if prover == LOOKUP else {"fixed_tactics": tactics})
        return Part(f"{self._title} with {'lookup' if prover == LOOKUP else 'the fixed list'}", folder, settings, start)

    def _settings(self, options: dict[str, Any]) -> dict[str, Any]:
        deciding = {name: value for name, value in options.items() if name not in ("workers", "memory_limit")}
        return {"theorems": self.search.theorems, "files": self.search.files, "limit": self.search.limit, **deciding}

    def _prove(self, folder: Path, options: dict[str, Any]) -> Arguments:
        search = self.search
        theorems: dict[str, Any] = {"theorems": search.theorems, "split": self._split, "limit": search.limit}
        if self._splits_theorems:
            theorems = {"theorems": folder / "theorems.jsonl", "withhold": search.theorems}
            splits.write_theorems(search, self._split, theorems["theorems"])
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in (theorems | {"output": folder, "tag_states": True} | options).items()
            if value is not None and value is not False
        ]
        return ["-u", "-m", "hier_peft", "prove", *flags]
