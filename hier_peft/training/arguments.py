"""A recipe's settings: its defaults, then presets, then a YAML file, then flags."""

import argparse
import dataclasses
import difflib
import functools
import inspect
import json
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, cast

from transformers import HfArgumentParser, TrainingArguments
from transformers.hf_argparser import string_to_bool

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_name, as_path
from hier_peft.data.prompts.formats import PROMPT_FORMATS
from hier_peft.training.recipes import Recipe, get_recipe
from hier_peft.training.yaml_files import read_yaml

SETTINGS = Path(__file__).parent / "settings"
PRESETS = SETTINGS / "presets.yaml"
_UNSET = object()
_ALIASES = {"--model": "model_name_or_path", "--output": "output_dir", "--limit": "max_train_samples"}
_PATHS = ("model_name_or_path", "train_data", "eval_data", "output_dir", "resume_from_checkpoint")
_NAMES = ("activation_checkpointing", "gradient_checkpointing")
CHECKPOINTING = next(name for name in _NAMES if name in TrainingArguments.__dataclass_fields__)
"""The name that the installed transformers has for it. We take either."""


def _option(default: Any, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


@dataclass
class RecipeArguments:
    model_name_or_path: str = _option("", "A hub name or a folder. An adapter is trained further.")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = _option(
        "auto", "Of the loaded weights. auto is half precision on a GPU, if that suits the model, or else float32."
    )
    attn_implementation: str | None = _option(None, "Such as sdpa or flash_attention_2. By default the model's own.")
    trust_remote_code: bool = _option(False, "Run code from the model's repository.")

    train_data: list[str] | None = _option(None, "One or more files, folders, archives, URLs or hub names.")
    eval_data: list[str] | None = _option(None, "The same. Without it or --eval_split, theorems are held out.")
    train_split: str | None = _option(None, "The split of --train_data, if it has several.")
    eval_split: str | None = _option(None, "The split of --eval_data, or else of --train_data.")
    eval_fraction: float = _option(0.1, "The share of examples to hold out, by theorem. 0 turns evaluation off.")
    train_on_held_out: bool = _option(False, "Keep the steps of held-out, benchmark and evaluation theorems.")
    columns: list[str] | None = _option(None, "Your columns by role, as in state=goal,tactic=next.")
    skip_bad_rows: bool = _option(False, "Report bad rows and go on.")
    prompt_format: str = _option("llmstep", f"{', '.join(PROMPT_FORMATS)}, or a template.")
    max_length: int = _option(1024, "Tokens an example.")
    max_train_samples: int | None = _option(None, "Train on a random sample of this size.")
    max_eval_samples: int | None = _option(None, "Evaluate on a random sample of this size.")

    hierarchy_weight: str = _option(str(HierarchyConfig.weight), "λ, or auto. At 0 the flow loss is only measured.")
    hierarchy_num_layers: int = _option(HierarchyConfig.num_layers, "L, the depth to which layers are regularized.")
    hierarchy_schedule: str = _option(HierarchyConfig.schedule, "linear (α = 1 − l/L) or uniform (α = 1).")
    hierarchy_tagger: str = _option(
        HierarchyConfig.tagger, "auto, lean, lean-paper, coq, isabelle or an installed one."
    )
    hierarchy_merge_levels: list[str] | None = _option(None, "Levels to treat as one, as in: case type instance.")

    lora_r: int = _option(16, "The rank of LoRA.")
    lora_alpha: int = _option(32, "LoRA's update is scaled by this over the rank.")
    lora_dropout: float = _option(0.0, "Dropout on LoRA's input.")
    lora_target_modules: list[str] | None = _option(None, "By default all linear layers, so Q and K among them.")

    total_batch_size: int | None = _option(None, "Examples a step on all devices. It sets the accumulation.")
    dry_run: bool = _option(False, "Check data and settings, estimate steps and memory, and load no weights.")
    overwrite_output_dir: bool = _option(
        False, "Start again, and replace the run in --output_dir once this one is whole."
    )
    allow_changed_settings: bool = _option(False, "Resume although model, data or hierarchy settings have changed.")

    def hierarchy_config(self) -> HierarchyConfig:
        weight: float | str = self.hierarchy_weight
        with suppress(ValueError):
            weight = float(weight)
        return HierarchyConfig(
            weight=weight,
            num_layers=self.hierarchy_num_layers,
            schedule=self.hierarchy_schedule,
            tagger=self.hierarchy_tagger,
            merge_levels=self.hierarchy_merge_levels or (),
            prompt_format=self.prompt_format,
        )


@dataclass
class RewardArguments:
    """Of the recipe grpo."""

    project: str | None = _option(None, "The Lake project that has the statements' imports.")
    header: str | None = _option(None, "Lean text to put before each statement, in place of its own header.")
    ignore_own_prompts: bool = _option(False, "Ask in --prompt_format even where a row has a prompt or messages.")
    workers: int | None = _option(None, "Lean processes a rank. By default its share of the cores, 8 at most.")
    memory_limit: int = _option(8192, "Megabytes for each Lean process.")
    lean_timeout: float = _option(120.0, "Seconds for one answer.")


@dataclass
class LayeredSettings:
    """Settings by name, before they are fitted to the machine."""

    values: dict[str, Any]
    given: set[str]
    """Those that the user chose, which are never adapted."""
    changes: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    """Sentences on what a launcher asked for and does not get."""
    from_presets: set[str] = dataclasses.field(default_factory=set)

    def has_chosen(self, name: str) -> bool:
        return name in self.given and bool(self.values.get(name))

    def is_default(self, name: str) -> bool:
        return name not in self.given | self.from_presets

    def current(self, name: str) -> Any:
        fields = RecipeArguments.__dataclass_fields__ | TrainingArguments.__dataclass_fields__
        return self.values[name] if name in self.values else fields[name].default

    def change(self, name: str, value: Any, reason: str) -> None:
        if (before := self.current(name)) != value and (before, value) != (None, False):
            self.changes.append(f"{name}: {before} → {value} ({reason})")
        self.values[name] = value

    def adapt(self, name: str, value: Any, reason: str) -> None:
        if name not in self.given:
            self.change(name, value, reason)

    def take(self, name: str, value: Any, source: str) -> None:
        """A choice that the user made somewhere else. One made here wins."""
        self.adapt(name, value, f"from {source}")
        self.given.add(name)
        if self.current(name) != value:
            self.notes.append(f"Not used: {name} {value} of {source}, since it is set to {self.current(name)}.")

    def build(self, kind: type) -> Any:
        names = {field.name for field in dataclasses.fields(kind)}
        try:
            return kind(**{name: value for name, value in self.values.items() if name in names})
        except (ValueError, OSError) as error:
            raise HierPeftError(str(error)) from error


class _AddUp(argparse.Action):
    """For a list that is given several times. argparse would keep only the last."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if earlier is _UNSET else earlier + values)


class _Parser(HfArgumentParser):
    source = "the command line"

    def add_argument(self, *flags: str, **options: Any) -> argparse.Action:
        if options.get("nargs") == "+":
            options["action"] = _AddUp
        return super().add_argument(*flags, **options)

    def error(self, message: str) -> NoReturn:
        # The usage that argparse would print is a hundred lines long.
        raise HierPeftError(f"{self.source}: {message}. --help lists our settings, and --help_all all.")

    def given(self, argv: list[str], source: str) -> dict[str, Any]:
        """The settings that `argv` names, and no defaults."""
        self.source = source
        namespace = argparse.Namespace(**{action.dest: _UNSET for action in self._actions})
        namespace, unknown = self.parse_known_args(argv, namespace)
        if unknown:
            flag = unknown[0].partition("=")[0]
            close = difflib.get_close_matches(flag, self._option_string_actions, 1)
            self.error(f"{flag} is not a setting" + (f" (did you mean {close[0]}?)" if close else ""))
        return {_canonical(name): value for name, value in vars(namespace).items() if value is not _UNSET}

    def given_in(self, mapping: dict[str, Any], source: str) -> dict[str, Any]:
        """The same for a YAML mapping. Going through the flags checks types, and reads `1e-5` as a number."""
        argv = []
        mapping = {_canonical(name): value for name, value in mapping.items()}
        for name, value in mapping.items():
            if name == "columns" and isinstance(value, Mapping):
                value = [f"{role}={column}" for role, column in value.items()]
            if isinstance(value, list):
                argv += [f"--{name}", *map(str, value)]
            elif value is False and name.endswith("_strategy"):
                argv.append(f"--{name}=no")  # YAML reads a bare `no` as false.
            elif value is not None:
                argv.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
        cleared = {name: None for name, value in mapping.items() if value is None}
        if unknown := cleared.keys() - {action.dest for action in self._actions}:
            raise HierPeftError(f"{source}: {', '.join(unknown)} is not a setting.")
        return self.given(argv, source) | cleared


def _canonical(name: str) -> str:
    name = _ALIASES.get(f"--{name}", name.replace("-", "_"))
    return CHECKPOINTING if name in _NAMES else name


def by_setting(mapping: Mapping[str, Any], source: object) -> dict[str, Any]:
    """The mapping with each setting under its one name. Two spellings of a setting are an error."""
    spellings: dict[str, str] = {}
    for name in mapping:
        if (first := spellings.setdefault(_canonical(name), name)) != name:
            raise HierPeftError(f"{source}: {first} and {name} are the same setting. Keep one of them.")
    return {setting: mapping[name] for setting, name in spellings.items()}


class _ShortHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:
        theirs, *kinds = cast(HfArgumentParser, parser).dataclass_types
        ours = {field.name: field.metadata["help"] for kind in kinds for field in dataclasses.fields(kind)}
        ours |= {"output_dir": "The run's folder.", "preset": ", ".join(read_yaml(PRESETS)) + "."}
        aliases = {name: f", {alias}" for alias, name in _ALIASES.items()}
        print(inspect.cleandoc(parser.description or ""), end="\n\n")
        for name, text in ours.items():
            default = f" [{value}]" if (value := parser.get_default(name)) else ""
            print(
                textwrap.fill(f"  --{name + aliases.get(name, ''):<29}{text}{default}", 120, subsequent_indent=" " * 33)
            )
        print(
            "\nFlags take dashes or underscores, and may stand in a YAML file that comes first. Every flag of\n"
            f"{theirs.__name__} works too, such as --learning_rate: --help_all lists them all."
        )
        parser.exit()


def parse_settings(recipe: Recipe | str, argv: list[str], description: str | None = None) -> LayeredSettings:
    parser, defaults = _parser_and_defaults(get_recipe(recipe), description)
    # The deepspeed launcher puts the rank before the script's own arguments.
    first = 1 if argv and argv[0].startswith(("--local_rank=", "--local-rank=")) else 0
    if argv[first:] and not argv[first].startswith("-"):
        argv = [*argv[:first], "--config", *argv[first:]]
    flags = parser.given(argv, "the command line")
    in_files: dict[str, Any] = {}
    for path in flags.pop("config", ()):
        in_files |= parser.given_in(by_setting(read_yaml(as_path(path)), path), path)
    return _combined(parser, defaults, in_files | flags)


def settings_from(recipe: Recipe | str, mapping: dict[str, Any], source: str) -> LayeredSettings:
    """The settings that a YAML file with this content would give. Errors name `source`."""
    parser, defaults = _parser_and_defaults(get_recipe(recipe), None)
    return _combined(parser, defaults, parser.given_in(mapping, source))


@functools.cache
def _parser_and_defaults(recipe: Recipe, description: str | None) -> tuple[_Parser, dict[str, Any]]:
    kinds: list[Any] = [recipe.trainer_arguments, RecipeArguments]
    if recipe.trl_method == "GRPO":
        kinds.append(RewardArguments)
    # Where TRL has a setting of the same name, such as max_length, ours takes its place and both get the value.
    parser = _Parser(kinds, description=description, allow_abbrev=False, add_help=False, conflict_handler="resolve")
    parser.add_argument("--help", "-h", action=_ShortHelp, nargs=0, help="Show the flags that most runs need.")
    parser.add_argument("--help_all", "--help-all", action="help", help="Show every flag.")
    for alias, name in _ALIASES.items():
        parser.add_argument(alias, dest=name, type=int if alias == "--limit" else str, help=f"The same as --{name}.")
    parser.add_argument(
        "--config", nargs="+", metavar="FILE", help="YAML files of settings. They may come first, bare."
    )
    parser.add_argument("--preset", nargs="+", choices=list(read_yaml(PRESETS)), help="Named settings.")
    if _NAMES[0] != CHECKPOINTING:
        parser.add_argument(f"--{_NAMES[0]}", f"--{_NAMES[0].replace('_', '-')}", type=string_to_bool)
    for action in parser._actions:
        if action.type is string_to_bool:  # Those whose default is None would insist on a value.
            action.nargs, action.const = "?", True

    defaults: dict[str, Any] = {}
    for name in recipe.defaults:
        defaults |= parser.given_in(read_yaml(SETTINGS / name), name)
    parser.set_defaults(**defaults)  # For --help.
    return parser, defaults


def _combined(parser: _Parser, values: dict[str, Any], chosen: dict[str, Any]) -> LayeredSettings:
    presets: dict[str, Any] = {}
    for name in chosen.pop("preset", None) or ():
        presets |= parser.given_in(read_yaml(PRESETS)[name], name)
    values = {name: value for name, value in (values | presets | chosen).items() if value is not None}
    values |= {name: _as_names(values[name]) for name in _PATHS if name in values}
    return LayeredSettings(values, set(chosen), from_presets=set(presets))


def _as_names(given: str | list[str]) -> str | list[str]:
    """A single source is a plain name, as scripts that read the settings expect."""
    names = list(map(as_name, [given] if isinstance(given, str) else given))
    return names[0] if len(names) == 1 else names
