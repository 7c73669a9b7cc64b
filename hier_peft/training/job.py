"""`hier_peft.train`, and the frame of a recipe's script: the two ways to start a run."""

import os
import runpy
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import PathLike, as_path
from hier_peft.common.terminal import as_command, is_main_rank, note
from hier_peft.training.arguments import by_setting
from hier_peft.training.child_process import run_python, torchrun
from hier_peft.training.memory_estimate import estimate_memory
from hier_peft.training.preflight import Flags, Preflight, preflight
from hier_peft.training.recipes import Recipe, get_recipe
from hier_peft.training.run import Run
from hier_peft.training.search_data import carry_over
from hier_peft.training.yaml_files import read_yaml

Setting = PathLike | float | bool | Sequence[PathLike] | Mapping[str, object] | None


def train(recipe: str, config: PathLike | None = None, **settings: Setting) -> Path:
    """Train a model with a recipe. The same call resumes one that was interrupted.

    On several GPUs it starts a process for each, and waits for them.

    Args:
        recipe: `lora`, `qlora`, `pythia_full`, `dpo` or `grpo`.
        config: A YAML file of settings, over which the keywords win.
        settings: The recipe's flags, such as `model_name_or_path`, `train_data`, `output_dir` and `hierarchy_weight`,
            and any of `TrainingArguments`. `hier-peft train lora --help` lists them.

    Returns:
        The folder with the adapter or model. Its `all_results.json` has the final losses.

    Example:
        >>> hier_peft.train("lora", train_data="steps.jsonl", output_dir="runs/mine")
        steps.jsonl: 80 examples from 80 rows
        ...
        PosixPath('runs/mine')
    """
    kind = get_recipe(recipe)
    chosen = by_setting(read_yaml(as_path(config)), config) if config else {}
    chosen |= by_setting({name: _plain(value) for name, value in settings.items()}, "train()")
    checked = preflight(kind, chosen)
    if (ranks := checked.ranks_to_start) == 1:
        _carry_out(kind, chosen, checked, runpy.run_path(kind.script)["train"])
        return checked.folder.path
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(chosen, file, sort_keys=False)
        if status := run_python([*_launcher(ranks), kind.script, file.name]):
            raise HierPeftError(
                f"Training on {ranks} processes ended with status {status}. The cause is printed above."
            )
    return checked.folder.path


def run_recipe(recipe: Recipe | str, train: Callable[[Any], object], description: str | None = None) -> None:
    """The frame of a script: read its command line, check all that can be checked, and call `train`.

    Started bare on several GPUs, it replaces this process with torchrun.
    """
    with as_command():
        checked = preflight(get_recipe(recipe), sys.argv[1:], description)
        if (ranks := checked.ranks_to_start) > 1:
            os.execv(sys.executable, [sys.executable, *_launcher(ranks), *sys.argv])
        _carry_out(get_recipe(recipe), sys.argv[1:], checked, train)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _launcher(ranks: int) -> Sequence[str]:
    note(f"Starting one process on each of {ranks} GPUs.")
    return torchrun(ranks)


def _carry_out(recipe: Recipe, flags: Flags, checked: Preflight, train: Callable[[Run], object]) -> None:
    if not checked.options.train_data:
        model, place = checked.options.model_name_or_path, checked.folder.path
        note(*checked.settings.notes, f"There is nothing to train on, so {place} gets {model} unchanged.")
        if is_main_rank() and not checked.options.dry_run:
            carry_over(checked.options, checked.folder)
        return
    run: Run = recipe.run_class(recipe, flags)
    run.say(*run.plan())
    if run.options.dry_run:
        run.say(*estimate_memory(run), "Dry run: all checks passed, and nothing was trained.")
    else:
        train(run)


def _plain(value: Setting) -> object:
    """As YAML would hold it."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
