"""A study's settings, read from YAML and checked before any work starts."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_path
from hier_peft.proving.runs.all_theorems import ProveAllSettings
from hier_peft.proving.tactics.lookup import LOOKUP
from hier_peft.taggers.registry import get_tagger
from hier_peft.training.arguments import LayeredSettings, RecipeArguments, by_setting, settings_from
from hier_peft.training.recipes import LORA, RECIPES
from hier_peft.training.yaml_files import read_yaml

VALIDATION, TEST = "validation", "test"
FIXED_LIST = "fixed-list"
UNTRAINED = {FIXED_LIST: "Fixed list", LOOKUP: "Lookup"}
"""The provers that have no model, by their folders, with their names in a report."""
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")
_SET_BY_THE_STUDY = {
    "train": {"train_data", "eval_data", "train_split", "eval_split", "seed", "output_dir", "config", "dry_run"}
    | {"overwrite_output_dir", "resume_from_checkpoint", "columns"},
    "search": {"theorems", "output", "split", "model", "tactics", "server", "prover", "limit", "seed", "json"}
    | {"withhold"},
}
_FINE_TUNING = tuple(name for name, recipe in RECIPES.items() if recipe.trl_method is None)
Item = TypeVar("Item")
Count = Annotated[int, Field(ge=1)]


def _all_different(items: list[Any]) -> list[Any]:
    if len(set(items)) < len(items):
        raise ValueError("they must be different")
    return items


Different = Annotated[list[Item], Field(min_length=1), AfterValidator(_all_different)]


class _Section(BaseModel, extra="forbid"):
    pass


class DataEntry(_Section):
    source: str
    split: str | None = None
    columns: list[str] | None = None
    skip_bad_rows: bool = False


class StudySearch(_Section):
    theorems: str
    split: Literal["validation", "test"] | None = None
    arms: Different[str]
    seeds: Annotated[list[int], AfterValidator(_all_different), BeforeValidator(lambda seeds: seeds or [])] = []
    files: list[Any] | None = None
    limit: Count | None = None
    fixed_tactics: list[Annotated[str, Field(pattern=r"^[^\r\n]+\n?$")]] | None = None
    lookup: bool = False
    together: bool = False
    options: dict[str, Any] = {}


class Study(_Section):
    """The first of `arms` is the baseline. docs/study.md describes each setting."""

    data: list[
        Annotated[DataEntry, BeforeValidator(lambda entry: {"source": entry} if isinstance(entry, str) else entry)]
    ] = Field(min_length=1)
    arms: dict[str, dict[str, Any]] = Field(min_length=1)
    seeds: Different[Annotated[int, Field(ge=0, lt=2**32, strict=True)]]
    recipe: Literal[_FINE_TUNING] = LORA.name  # type: ignore[valid-type]
    train: dict[str, Any] = {}
    baselines: dict[str, str] = {}
    held_out: float = Field(0.05, gt=0, lt=0.5)
    evaluation_steps: Count | None = None
    searches: dict[str, StudySearch] = {}
    """By name. A file's `search` is the one with no name, or else holds what its `searches` share."""

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    @property
    def pairs(self) -> dict[str, str]:
        """Each arm that is no baseline, and the one that it is compared with."""
        baselines = {self.baseline, *self.baselines.values()}
        return {arm: self.baselines.get(arm, self.baseline) for arm in self.arms if arm not in baselines}

    def train_settings(self, arm: str) -> dict[str, Any]:
        return self.train | self.arms[arm]

    def recipe_settings(self, arm: str) -> LayeredSettings:
        return settings_from(self.recipe, self.train_settings(arm), f"arm {arm}")

    def recipe_options(self, arm: str) -> RecipeArguments:
        return self.recipe_settings(arm).build(RecipeArguments)


def read_study(path: Path, changes: PathLike | None = None) -> Study:
    mapping = _merged(read_yaml(path), read_yaml(as_path(changes)) if changes else {})
    shared, named = mapping.pop("search", None), mapping.get("searches")
    if isinstance(named, dict) and named:
        mapping["searches"] = {name: _merged(shared or {}, own) for name, own in named.items()}
    elif shared is not None and not named:
        mapping["searches"] = {"": shared}
    try:
        study = Study.model_validate(mapping)
        _check_arms(study)
        for name, search in study.searches.items():
            if named and not _NAME.fullmatch(name):
                raise HierPeftError(f"{name!r:.60} cannot name a search. Use letters, digits, - and _.")
            _check_search(search, study)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        faults = (fault if named else fault.replace("searches.", "search", 1) for fault in faults)
        raise HierPeftError(f"{path}: {'; '.join(faults)}. docs/study.md lists the settings.") from error
    except HierPeftError as error:
        raise HierPeftError(f"{path}: {error}") from error
    return study


def _merged(settings: Any, changes: Any) -> Any:
    """Mappings are merged at any depth, and a null removes its key."""
    if not (isinstance(settings, dict) and isinstance(changes, dict)):
        return changes
    changed = settings | {key: _merged(settings.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in changed.items() if not (value is None and settings.get(key) is not None)}


def _check_arms(study: Study) -> None:
    for arm in study.arms:
        if not _NAME.fullmatch(arm) or arm in UNTRAINED:
            raise HierPeftError(
                f"{arm!r:.60} cannot name an arm, which names a folder. Use letters, digits, - and _, "
                f"and not {' or '.join(UNTRAINED)}."
            )
        _refuse_reserved(by_setting(study.train, "train") | by_setting(study.arms[arm], f"arm {arm}"), "train")
        config = study.recipe_options(arm).hierarchy_config()
        get_tagger(config.tagger, config.merge_levels)
    for arm, baseline in study.baselines.items():
        if arm not in study.pairs or baseline not in study.arms:
            raise HierPeftError(
                f"baselines: {arm!r:.60} and {baseline!r:.60} must be arms, and the first must not be a baseline."
            )


def _check_search(search: StudySearch, study: Study) -> None:
    search.seeds = search.seeds or study.seeds
    for name, chosen, known in (("arms", search.arms, list(study.arms)), ("seeds", search.seeds, study.seeds)):
        if any(item not in known for item in chosen):
            raise HierPeftError(f"search: {name} must be out of {known}, not {chosen!r:.60}.")
    if study.baseline not in search.arms:
        raise HierPeftError(f"search: arms must include {study.baseline}, the first arm, which is the baseline.")
    if alone := [arm for arm in search.arms if study.pairs.get(arm, arm) not in search.arms]:
        raise HierPeftError(f"search: arms must include {study.pairs[alone[0]]}, which is the baseline of {alone[0]}.")
    by_setting(search.options, "search")
    search.options = {name.replace("-", "_"): value for name, value in search.options.items()}
    _refuse_reserved(search.options, "search")
    try:
        ProveAllSettings.refuse_unknown(search.options)
        given = {name: value for name, value in search.options.items() if value is not None}
        ProveAllSettings(search.theorems, "", **given)
    except HierPeftError as error:
        raise HierPeftError(f"search: {error}") from error
    if type(search.options.get("k", 1)) is not int:
        raise HierPeftError("search: k must be one number. `hier-peft compare --k` reads smaller ones from a run.")


def _refuse_reserved(settings: dict[str, Any], section: str) -> None:
    if reserved := sorted(settings.keys() & _SET_BY_THE_STUDY[section]):
        raise HierPeftError(f"{section}: the study sets {', '.join(reserved)} itself.")
