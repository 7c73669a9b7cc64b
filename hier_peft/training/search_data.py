"""Training data that a search has written, and a round in which it has found nothing."""

import shutil
from pathlib import Path

from hier_peft.common.config import CONFIG_NAME
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import writing
from hier_peft.common.user_files.folders import FOUND_STEPS_NAME, PAIRS_NAME
from hier_peft.models.adapter_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from hier_peft.models.card_file import CARD_NAME
from hier_peft.models.quantization import QUANTIZATION_NAME
from hier_peft.models.saved import SavedModel
from hier_peft.models.seen import SEEN_NAME
from hier_peft.training.arguments import LayeredSettings, RecipeArguments
from hier_peft.training.output_folder import OutputFolder
from hier_peft.training.recipes import Recipe


def fit_searches(settings: LayeredSettings, recipe: Recipe) -> None:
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


def carry_over(options: RecipeArguments, folder: OutputFolder) -> None:
    """Make the model the result as it is, so that a loop of searching and training can go on from `folder`."""
    saved, trusts = SavedModel.find(options.model_name_or_path, {}), options.trust_remote_code
    files = {name: saved.file(name) for name in (CONFIG_NAME, SEEN_NAME, QUANTIZATION_NAME, CARD_NAME)}
    with folder.claimed(), writing(folder.path):
        folder.start_draft()
        if saved.is_adapter:
            files |= {name: saved.file(name, saved.subfolder) for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)}
        else:
            saved.load_base(trust_remote_code=trusts).save_pretrained(folder.draft)
        saved.load_tokenizer(trusts, None).save_pretrained(folder.draft)
        for name, file in files.items():
            if file and not (name == CARD_NAME and (folder.draft / name).exists()):
                shutil.copyfile(file, folder.draft / name)
        folder.finish({"model": options.model_name_or_path})
