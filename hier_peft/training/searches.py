"""Training data that a search has written, and a round in which it has found nothing."""

import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

from hier_peft.errors import HierPeftError
from hier_peft.files import writing
from hier_peft.models.public_files import public_files
from hier_peft.models.saved import loading
from hier_peft.sources.folders import FOUND_STEPS_NAME, PAIRS_NAME
from hier_peft.training.arguments import Settings
from hier_peft.training.output_folder import OutputFolder
from hier_peft.training.recipes import Recipe


def fit_searches(settings: Settings, recipe: Recipe) -> None:
    """Take from a search's folder what the recipe trains on, and leave out each search that has none of it."""
    given, kept = settings.values["train_data"], []
    for source in [given] if isinstance(given, str) else given:
        file = Path(source)
        if (file / FOUND_STEPS_NAME).is_file():
            file /= PAIRS_NAME if recipe.takes_pairs else FOUND_STEPS_NAME
            if not file.is_file():
                raise HierPeftError(f"{source} has no {PAIRS_NAME}. Search with `hier-peft prove --pairs`.")
        if file.name in (FOUND_STEPS_NAME, PAIRS_NAME) and file.is_file() and not file.stat().st_size:
            settings.notes.append(f"Not used: {file}, since that search found nothing to train on.")
        else:
            kept.append(str(file) if file.name == PAIRS_NAME else source)
    settings.values["train_data"] = kept[0] if len(kept) == 1 else kept


def carry_over(model: str, folder: OutputFolder) -> None:
    """Make the model the result as it is, so that a loop of searching and training can go on from `folder`."""
    with loading(model):
        source = Path(model if Path(model).is_dir() else snapshot_download(model))
    if not (names := public_files(source, model)):
        raise HierPeftError(f"There is nothing to train on, and {model} has no weights in safetensors to pass on.")
    with folder.claimed(), writing(folder.path):
        folder.start_draft()
        for name in filter(lambda name: (source / name).is_file(), names):
            (folder.draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, folder.draft / name)
        folder.finish({"model": model})
