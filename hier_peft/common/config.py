"""The flow loss's settings, and `hierarchy_config.json`, the file that holds them."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from hier_peft import USER_AGENT
from hier_peft.common.errors import HierPeftError, needing_libraries
from hier_peft.common.files import as_path, changes, read_record, write_record
from hier_peft.common.hub import find_file
from hier_peft.common.levels import AUTO, PROVERS, Level

if TYPE_CHECKING:
    from hier_peft.taggers.spans import Tagger

CONFIG_NAME = "hierarchy_config.json"
FORMAT_VERSION = 3
"""In version 1, the prompt format "deepseek-prover" meant the layout that is now called "deepseek-prover-bare".
Version 3 adds `start_token`. A file has the oldest version that can hold it."""
SCHEDULES = ("linear", "uniform")
DEEPSEEK, DEEPSEEK_STEPS, DEEPSEEK_BARE = "deepseek-prover", "deepseek-prover-steps", "deepseek-prover-bare"
"""The first leaves the layout to the data. A model is saved with the one that it saw."""


class Unchosen(str):
    """A default that can be told from the same value as a user's choice."""


class HierarchySettings(TypedDict, total=False):
    """`HierarchyConfig`'s fields, as keywords."""

    weight: float | str
    num_layers: int
    schedule: str
    tagger: "str | Tagger"
    merge_levels: Sequence[str]
    prompt_format: str | None


@dataclass(frozen=True)
class HierarchyConfig:
    """How the flow loss is computed and weighted.

    Args:
        weight: λ in `loss = lm_loss + λ · flow_loss`. At 0 the flow loss is measured but not trained on.
            "auto" lets a Trainer's regularizer steer λ, within bounds, towards 8% of the starting flow loss.
            If none is given, it is "auto", or for a resumed run the one that it began with.
        num_layers: L. Only the first L layers that have attention can be regularized.
        schedule: "linear" gives layer l = 1 … L the weight α = 1 − l/L; "uniform" gives each of them 1.
        tagger: The name of a tagger, or any object with `tag(text)`. Only a name is ever saved. With "auto",
            each example gets the tagger of the prover that printed it.
        merge_levels: Names of neighbouring levels to treat as one, such as `("case", "type", "instance")`.
        prompt_format: The name or template of the prompt that the model is trained on, for those who load it.
        start_token: Whether training examples began with the tokenizer's start token. Saving fills it in. With None,
            a prompt gets whatever transformers makes of the tokenizer's files.

    Example:
        >>> HierarchyConfig(num_layers=4).layer_weights()
        [0.75, 0.5, 0.25]
    """

    weight: float | str = Unchosen("auto")
    num_layers: int = 4
    schedule: str = "linear"
    tagger: "str | Tagger" = AUTO
    merge_levels: Sequence[str] = ()
    prompt_format: str | None = None
    start_token: bool | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.weight != "auto":
            if not _is_number(self.weight, Real) or not 0 <= float(self.weight) < math.inf:
                raise HierPeftError(f'weight must be "auto" or a finite number that is 0 or more, not {self.weight!r}.')
            object.__setattr__(self, "weight", float(self.weight))
        if not _is_number(self.num_layers, Integral) or self.num_layers < 1:
            raise HierPeftError(f"num_layers must be a whole number that is 1 or more, not {self.num_layers!r}.")
        if self.schedule not in SCHEDULES:
            raise HierPeftError(f"schedule must be one of {', '.join(SCHEDULES)}, not {self.schedule!r}.")
        if self.schedule == "linear" and self.num_layers == 1:
            raise HierPeftError(
                'num_layers=1 with schedule="linear" regularizes nothing, since α = 1 − l/L is 0 in layer L. '
                'Use num_layers=2 or more, or schedule="uniform".'
            )
        if not isinstance(self.tagger, str) and not callable(getattr(self.tagger, "tag", None)):
            raise HierPeftError(f"tagger must be a name or an object with a tag(text) method, not {self.tagger!r}.")
        names = [level.name.lower() for level in Level]
        if not isinstance(self.merge_levels, list | tuple) or any(name not in names for name in self.merge_levels):
            raise HierPeftError(f"merge_levels must be a list of names out of {names}, not {self.merge_levels!r}.")
        if not isinstance(self.prompt_format, str | None):
            raise HierPeftError(f"prompt_format must be a name or a template, not {self.prompt_format!r}.")
        if not isinstance(self.start_token, bool | None):
            raise HierPeftError(f"start_token must be true or false, not {self.start_token!r}.")
        # Plain values compare equal after a trip through JSON.
        object.__setattr__(self, "num_layers", int(self.num_layers))
        object.__setattr__(self, "merge_levels", tuple(self.merge_levels))

    def layer_weights(self) -> list[float]:
        """α of the layers that are regularized, first layer first. Layers with α = 0 are left out."""
        if self.schedule == "uniform":
            return [1.0] * self.num_layers
        return [1 - layer / self.num_layers for layer in range(1, self.num_layers)]

    def updated(self, **settings: Any) -> "HierarchyConfig":
        """A copy with some settings changed."""
        known = [one.name for one in fields(self)]
        if unknown := [name for name in settings if name not in known]:
            raise HierPeftError(f"Unknown setting {', '.join(unknown)}. The settings are {', '.join(known)}.")
        return replace(self, **settings)

    def to_dict(self) -> dict[str, Any]:
        settings = {one.name: getattr(self, one.name) for one in fields(self)}
        if not isinstance(self.tagger, str):
            kind = self.tagger if isinstance(self.tagger, type) else type(self.tagger)
            settings["tagger"] = getattr(self.tagger, "saved_name", f"{kind.__module__}.{kind.__qualname__}")
        if self.start_token is None:
            del settings["start_token"]
        version = version_for(self.prompt_format) if self.start_token is None else FORMAT_VERSION
        return {"format_version": version, **settings, "merge_levels": list(self.merge_levels)}

    def differences(self, saved: "HierarchyConfig") -> list[str]:
        """One phrase for each setting that is not what it was in `saved`."""
        before = saved.to_dict()
        if is_narrowed(self.prompt_format, saved.prompt_format):
            before["prompt_format"] = DEEPSEEK
        if self.tagger == AUTO and saved.tagger in PROVERS:  # A save names the one that the data chose.
            before["tagger"] = AUTO
        del before["format_version"]
        before.pop("start_token", None)
        return changes(before, self.to_dict())

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        write_record(Path(folder, CONFIG_NAME), self.to_dict())

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], **hub_options: Any) -> "HierarchyConfig":
        """Read the settings from a folder or a hub repository. `hub_options` are those of `hf_hub_download`."""
        path = _locate(name_or_path, hub_options)
        settings = read_record(path, FORMAT_VERSION)
        migrate_prompt_format(settings, settings.pop("format_version"))
        try:
            return cls(weight=0.1, tagger="lean").updated(**settings)  # What a file that lacks these has always meant.
        except ValueError as error:
            raise HierPeftError(f"{path}: {error}") from error


def saved_config(name_or_path: str, **hub_options: Any) -> HierarchyConfig | None:
    """The settings in a folder or a hub repository, if it has any."""
    path = find_file(name_or_path, CONFIG_NAME, **hub_options)
    return HierarchyConfig.from_pretrained(path) if path else None


def describe_settings(trained_with: Mapping[str, Any] | None) -> str:
    """A model's saved `weight`, `num_layers` and `schedule` in a few words."""
    if trained_with is None:
        return "saved without the flow loss"
    weight = trained_with["weight"]
    layers = f", L = {trained_with['num_layers']}, {trained_with['schedule']} α" if weight else ""
    return f"λ = {weight if isinstance(weight, str) else format(weight, 'g')}{layers}"


def is_narrowed(named: str | None, saved: str | None) -> bool:
    """Whether `saved` is the prompt format `named`, narrowed to the layout that the data was in."""
    return named == DEEPSEEK and saved in (DEEPSEEK_STEPS, DEEPSEEK_BARE)


def version_for(prompt_format: str | None) -> int:
    """The oldest version of a stored file in which this name means what it does now."""
    return 2 if prompt_format == DEEPSEEK else 1


def migrate_prompt_format(stored: dict[str, Any], version: int) -> None:
    if version == 1 and stored.get("prompt_format") == DEEPSEEK:
        stored["prompt_format"] = DEEPSEEK_BARE


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _locate(name_or_path: str | os.PathLike[str], hub_options: dict[str, Any]) -> Path:
    path = as_path(name_or_path)
    if path.is_dir():
        path = path / (hub_options.get("subfolder") or "") / CONFIG_NAME
        if not path.is_file():
            raise HierPeftError(f"{path.parent} has no {CONFIG_NAME}: it was not saved with the flow loss added.")
    if path.is_file():
        return path

    with needing_libraries(f"{name_or_path} is not a folder here, and looking on the hub"):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(str(name_or_path), CONFIG_NAME, **{"user_agent": USER_AGENT, **hub_options}))
    except (OSError, ValueError, EntryNotFoundError) as error:
        raise HierPeftError(
            f"{name_or_path} is neither a folder nor a hub repository with a {CONFIG_NAME}: {error}"
        ) from error
