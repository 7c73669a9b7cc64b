"""A study's settings, read from YAML and checked before any work starts."""

import dataclasses
import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hier_peft.errors import HierPeftError
from hier_peft.taggers import get_tagger
from hier_peft.training.arguments import DEFAULTS, RecipeArguments, read_yaml, settings_from

VALIDATION, TEST = "validation", "test"
FIXED_LIST = "fixed-list"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")
_SET_BY_THE_STUDY = {
    "train": {"train_data", "eval_data", "train_split", "eval_split", "seed", "output_dir", "config", "dry_run"}
    | {"overwrite_output_dir", "resume_from_checkpoint", "columns"},
    "search": {"theorems", "output", "split", "model", "tactics", "server", "limit", "seed", "json"},
}
Section = TypeVar("Section")


@dataclass
class DataEntry:
    source: str
    split: str | None = None
    columns: list | None = None
    skip_bad_rows: bool = False


@dataclass
class Search:
    theorems: str
    arms: list
    seeds: list | None = None
    files: list | None = None
    limit: int | None = None
    fixed_tactics: list | None = None
    options: dict = field(default_factory=dict)


@dataclass
class Study:
    """The first of `arms` is the baseline. docs/study.md describes each setting."""

    data: list
    arms: dict
    seeds: list
    recipe: str = "lora"
    train: dict = field(default_factory=dict)
    held_out: float = 0.05
    evaluation_steps: int | None = None
    search: Any = None

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    def train_settings(self, arm: str) -> dict[str, Any]:
        return self.train | self.arms[arm]

    def recipe_options(self, arm: str) -> RecipeArguments:
        return settings_from(self.recipe, self.train_settings(arm), f"arm {arm}").build(RecipeArguments)


def read_study(path: Path) -> Study:
    mapping = read_yaml(path)
    try:
        study = _section(Study, mapping, "")
        study.data = [
            _section(DataEntry, {"source": entry} if isinstance(entry, str) else entry, "data: ")
            for entry in study.data
        ]
        _check(study)
        if study.search is not None:
            study.search = _section(Search, study.search, "search: ")
            _check_search(study.search, study)
    except HierPeftError as error:
        raise HierPeftError(f"{path}: {error}") from error
    return study


def _section(kind: type[Section], mapping: Any, where: str) -> Section:
    if not isinstance(mapping, dict):
        raise HierPeftError(f"{where}expected lines of the form `setting: value`, not {mapping!r:.60}.")
    fields = {entry.name: entry for entry in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for name, value in mapping.items():
        if name not in fields:
            close = difflib.get_close_matches(str(name), fields, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(fields)}."
            raise HierPeftError(f"{where}{name} is not a setting. {hint}")
        expected: Any = fields[name].type
        if expected is not Any and not isinstance(value, expected):
            raise HierPeftError(
                f"{where}{name} must be of type {getattr(expected, '__name__', expected)}, not {value!r:.60}."
            )
    for name, entry in fields.items():
        if entry.default is entry.default_factory is dataclasses.MISSING and not mapping.get(name):
            raise HierPeftError(f"{where}{name} is missing.")
    return kind(**mapping)


def _check(study: Study) -> None:
    if study.recipe not in DEFAULTS:
        raise HierPeftError(f"recipe must be one of {', '.join(DEFAULTS)}, not {study.recipe!r}.")
    if not 0 < study.held_out < 0.5:
        raise HierPeftError(f"held_out is the share of each held-out split, between 0 and 0.5, not {study.held_out}.")
    _require_count("evaluation_steps", study.evaluation_steps)
    if any(type(seed) is not int or not 0 <= seed < 2**32 for seed in study.seeds) or _repeats(study.seeds):
        raise HierPeftError(f"seeds must be different whole numbers, 0 or more, not {study.seeds!r:.60}.")
    for arm, settings in study.arms.items():
        if not isinstance(arm, str) or not _NAME.fullmatch(arm) or arm == FIXED_LIST:
            raise HierPeftError(
                f"{arm!r:.60} cannot name an arm, which names a folder. Use letters, digits, - and _, "
                f"and not {FIXED_LIST}."
            )
        if not isinstance(settings, dict):
            raise HierPeftError(f"arm {arm} must hold settings, as in {{hierarchy_weight: 0}}, not {settings!r:.60}.")
        _refuse_reserved(study.train_settings(arm), "train")
        config = study.recipe_options(arm).hierarchy_config()
        get_tagger(config.tagger, config.merge_levels)


def _check_search(search: Search, study: Study) -> None:
    search.seeds = search.seeds or study.seeds
    for name, chosen, known in (("arms", search.arms, list(study.arms)), ("seeds", search.seeds, study.seeds)):
        if any(item not in known for item in chosen) or _repeats(chosen):
            raise HierPeftError(f"search: {name} must be different ones out of {known}, not {chosen!r:.60}.")
    if study.baseline not in search.arms:
        raise HierPeftError(f"search: arms must include {study.baseline}, the first arm, which is the baseline.")
    _require_count("search: limit", search.limit)
    if any(not isinstance(tactic, str) or len(tactic.splitlines()) != 1 for tactic in search.fixed_tactics or ()):
        raise HierPeftError("search: each of fixed_tactics must be one line of text.")
    search.options = {str(name).replace("-", "_"): value for name, value in search.options.items()}
    _refuse_reserved(search.options, "search")
    if type(search.options.get("k", 1)) is not int:
        raise HierPeftError("search: k must be one number. `hier-peft compare --k` reads smaller ones from a run.")


def _repeats(items: list[Any]) -> bool:
    return len(set(items)) < len(items)


def _require_count(name: str, count: int | None) -> None:
    if count is not None and count < 1:
        raise HierPeftError(f"{name} must be 1 or more, not {count}.")


def _refuse_reserved(settings: dict[str, Any], section: str) -> None:
    if reserved := sorted(settings.keys() & _SET_BY_THE_STUDY[section]):
        raise HierPeftError(f"{section}: the study sets {', '.join(reserved)} itself.")
