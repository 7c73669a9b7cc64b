"""A model card that says how the model was regularized, on what, with what result, and how to use it."""

import functools
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCard

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import write_whole
from hier_peft.common.hub import find_file
from hier_peft.common.terminal import warn
from hier_peft.data.prompts.formats import get_prompt_format
from hier_peft.models.adapter_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from hier_peft.models.card_example import (
    REPOSITORY_PLACEHOLDER,
    Loading,
    loading_whole_model,
    naming,
    naming_base,
    usage,
)
from hier_peft.models.card_file import CARD_NAME, OURS, TAGS, TRAINERS, fault_of, read_card, without_boilerplate
from hier_peft.models.embeddings import saved_vocabulary_size
from hier_peft.models.quantization import QUANTIZATION_NAME, quantization_of
from hier_peft.taggers.guess import language_of

_LOCAL_MODEL = "a local model"
_METHOD = "[hierarchical attention](https://huggingface.co/papers/2504.19188)"
_REWARDS = {"reward": "Reward", "rewards/accuracies": "Share of pairs ranked rightly"}
"""As TRL logs them."""


@dataclass(frozen=True)
class Training:
    """The run that a card describes."""

    trainer: Any
    config: HierarchyConfig
    tokenizer: Any
    objective: str
    """What the trainer's own loss is called: LM, DPO or GRPO."""
    example_format: str | None
    data_description: str | None
    earlier_adapter: str | None
    had_limited_pairs: bool
    evaluates_on_seen: bool
    resumed_at: int
    """The steps that had been taken when this run began."""
    changes_on_resuming: list[str]
    was_continued_elsewhere: bool = False


def write_card(folder: Path, adapter: Path, training: Training) -> None:
    """Put our section into the folder's README.md, keeping what others wrote there. `adapter` is where one would be."""
    path = folder / CARD_NAME
    if fault := fault_of(path):
        warn(f"{path} stays as it is, without our section, because its front matter cannot be read: {fault}")
        return
    card, trainer = read_card(path), training.trainer
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    base = str(getattr(getattr(model, "config", None), "name_or_path", "") or "")
    card.data["tags"] = list(dict.fromkeys([*(card.data.get("tags") or []), *TAGS]))
    card.text = without_boilerplate(card.text)
    if is_hub_name(base):
        card.data["base_model"] = base
    else:
        _drop_local_base(card, base)
    text, is_adapter = card.text, (adapter / ADAPTER_CONFIG).is_file()
    card.data["library_name"] = "peft" if is_adapter else "transformers"
    card.data["pipeline_tag"] = "text-generation"

    base_text = _describe_model(base) if base else "none"
    if quantization_of(model):
        base_text += f", quantized with bitsandbytes as in `{QUANTIZATION_NAME}`"
    facts = {"Base model": base_text, "Licence": _licence(card, base), **_lora_shape(adapter)}
    if not training.was_continued_elsewhere:
        facts |= _facts(training)
    section = [
        f"# A theorem-proving {'adapter' if is_adapter else 'model'}\n",
        f"{_summary(training)}\n",
        "| | |\n|---|---|",
        *(f"| {label} | {value} |" for label, value in facts.items()),
        f"\n{_usage(folder, adapter, training, model)}",
    ]
    if OURS.is_edited(text):
        warn(f"Our section of {path} was edited. It now stands as your own text, below the one for this save.")
    card.text = OURS.put(text, "\n".join(section), at_top=True)
    write_whole(path, str(card))


def _licence(card: ModelCard, base: str) -> str:
    """The one that the user has put into the card. Until then it is the base's, whose terms the weights are under."""
    bases = _licence_of(base) if base else None
    if not card.data.get("license") and bases:
        card.data["license"] = bases
    if not (own := card.data.get("license")):
        return "not stated here or by the base model"
    if own == bases:
        return f"{as_code(str(own))}, as the base model's"
    return as_code(str(own))


@functools.cache
def _licence_of(model: str) -> Any:
    with suppress(HierPeftError):  # A hub that is down must not cost the save.
        if (path := find_file(model, CARD_NAME)) and not fault_of(path):
            return read_card(path).data.get("license")
    return None


def _lora_shape(adapter: Path) -> dict[str, str]:
    """As it was saved, which a conversion may have changed."""
    config = json.loads((adapter / ADAPTER_CONFIG).read_bytes()) if (adapter / ADAPTER_CONFIG).is_file() else {}
    if config.get("peft_type") != "LORA":
        return {}
    ranks = sorted({config["r"], *(config.get("rank_pattern") or {}).values()})
    return {"LoRA rank": f"{', '.join(map(str, ranks))}, with alpha {config['lora_alpha']:g}"}


def _drop_local_base(card: ModelCard, base: str) -> None:
    if card.data.get("base_model") == base:
        card.data.pop("base_model")
    card.data["tags"] = [tag for tag in card.data.get("tags") or [] if not tag.startswith("base_model:")]
    if "/" in base:
        card.text = TRAINERS.changed(card.text, lambda theirs: theirs.replace(base, Path(base).name))


def _summary(training: Training) -> str:
    if training.was_continued_elsewhere:
        return (
            f"These weights were last trained without `hier_peft` and its flow loss of {_METHOD}, which had been "
            "attached to an earlier trainer. The figures of that one no longer describe them, and are left out."
        )
    if not training.config.weight:
        return f"A baseline for {_METHOD}, fine-tuned with `hier_peft`: the flow loss was measured but not trained on."
    if training.trainer.state.global_step and not training.had_limited_pairs:
        return (
            f"Fine-tuned with `hier_peft`, but **the flow loss of {_METHOD} had nothing to act on**: no training "
            "example had a token that comes after one of a higher level. This is a plain fine-tune."
        )
    return (
        f"Fine-tuned with `hier_peft`, which adds the flow loss of {_METHOD} to the {training.objective} loss: it "
        "penalises attention that runs against the order context < case < type < instance < goal."
    )


def _facts(training: Training) -> dict[str, str]:
    trainer, dataset = training.trainer, training.trainer.train_dataset
    rows = f"{len(dataset):,} rows" if hasattr(dataset, "__len__") else "not recorded"
    settings = {key: value for key, value in training.config.to_dict().items() if key != "format_version"}
    steps, kept, resumed_at = trainer.state.global_step, step_of_saved_weights(trainer), training.resumed_at
    # A resumed run has its checkpoint's rates, whatever the arguments say.
    rates = getattr(trainer.lr_scheduler, "base_lrs", None) if resumed_at else None
    facts = {}
    if training.earlier_adapter:
        facts["Continued from"] = _describe_model(training.earlier_adapter)
    facts |= {
        "Proof language": language_of(settings["tagger"]) or "not recorded",
        "Data": training.data_description or rows,
        "Steps": f"{steps:,}" if kept == steps else f"{kept:,}, the best checkpoint of a run of {steps:,}",
    }
    if resumed_at:
        facts["Resumed"] = f"after step {resumed_at:,}"
        if training.changes_on_resuming:
            facts["Resumed"] += f", before which {as_code('; '.join(training.changes_on_resuming))}"
    return facts | {
        "Peak learning rate": f"{max(rates or [trainer.args.learning_rate]):g}",
        "Batch size, all devices and accumulation": str(trainer.get_total_train_batch_size(trainer.args)),
        **{
            f"`{key}`": as_code(json.dumps(value, ensure_ascii=False))
            for key, value in settings.items()
            if value is not None
        },
        **_losses_of_saved_weights(trainer, training.objective, resumed_at, training.evaluates_on_seen),
    }


def _describe_model(name: str) -> str:
    return as_code(name) if is_hub_name(name) else f"{_LOCAL_MODEL}, {as_code(Path(name).name)}"


def _usage(folder: Path, adapter: Path, training: Training, model: Any) -> str:
    trainer, weights, is_adapter = training.trainer, adapter / ADAPTER_WEIGHTS, (adapter / ADAPTER_CONFIG).is_file()
    is_mixed = trainer.args.bf16 or trainer.args.fp16
    loading = Loading(
        trainer.hub_model_id or trainer.args.hub_model_id or REPOSITORY_PLACEHOLDER,
        is_adapter,
        saved_vocabulary_size(weights, model) if is_adapter and weights.is_file() else None,
        has_tokenizer=(folder / "tokenizer_config.json").is_file(),
        in_float32=getattr(model, "dtype", None) == torch.float32 and not is_mixed,
        subfolder="" if adapter == folder else adapter.relative_to(folder).as_posix(),
    )
    with suppress(HierPeftError):  # A misspelt format must not cost the save.
        if training.example_format:
            prompt_format = get_prompt_format(training.example_format, training.tokenizer)
            return usage(loading, prompt_format, training.tokenizer, training.config)
    return usage(loading, None, training.tokenizer, training.config)


def says_base_is_local(card: Path) -> bool:
    return card.is_file() and f"| Base model | {_LOCAL_MODEL}".encode() in card.read_bytes()


def card_to_publish(path: Path, repo_id: str, local_base: str | None) -> str:
    """The card, if there is one, for readers who have the repository and not the machine that it was trained on."""
    if fault := fault_of(path):
        raise HierPeftError(f"The hub cannot take {path}, whose front matter cannot be read: {fault}")
    card = read_card(path)
    if local_base is not None:
        _drop_local_base(card, local_base)
        card.text = (
            "\n**The base of this adapter is not on the hub, so it must be named.** Load your copy of it and pass that "
            "to `PeftModel.from_pretrained`, or give its folder to `hier_peft` as `base_model=` or `--base-model`.\n"
        ) + OURS.changed(card.text, naming_base)
    card.text = OURS.changed(card.text, lambda section: naming(section, repo_id))
    text = str(card)
    for place in (Path(local_base or ""), path.parent.absolute(), path.parent.resolve()):
        text = text.replace(str(place), place.name) if place.is_absolute() and place.name else text
    return text


def copy_card_for_merged_model(adapter_card: Path, folder: Path) -> None:
    def for_merged(section: str) -> str:
        section = section.replace("-proving adapter", "-proving model, with its adapter merged in")
        return loading_whole_model(section.replace(f" as in `{QUANTIZATION_NAME}`", " and dequantized for the merge"))

    if fault_of(adapter_card):
        write_whole(folder / CARD_NAME, adapter_card.read_bytes())
        return
    card = ModelCard.load(adapter_card)
    card.data["library_name"] = "transformers"
    card.data["tags"] = [tag for tag in card.data.get("tags") or [] if not tag.startswith("base_model:adapter:")]
    card.text = OURS.changed(card.text, for_merged)
    write_whole(folder / CARD_NAME, str(card))


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)) and not Path(name).exists()


def as_code(text: str) -> str:
    """Text that stays text in a cell of a Markdown table."""
    text = re.sub(r"\s+", " ", text).replace("|", "\\|").replace("-->", "-- >")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{text}{fence}" if len(fence) == 1 else f"{fence} {text} {fence}"


def step_of_saved_weights(trainer: Any) -> int:
    """The last step, unless the run has ended and gone back to its best checkpoint."""
    state = trainer.state
    if trainer.args.load_best_model_at_end and state.best_model_checkpoint and _end_of_run(state) is not None:
        return int(str(state.best_model_checkpoint).rpartition("-")[2])
    return state.global_step


def _losses_of_saved_weights(trainer: Any, objective: str, resumed_at: int, evaluates_on_seen: bool) -> dict[str, str]:
    """Each is labelled with what it covers."""
    step, history, end = step_of_saved_weights(trainer), trainer.state.log_history, _end_of_run(trainer.state)
    # Whatever is logged once the run has ended is about the weights that it left.
    entries = [entry for entry in history[:end] if entry["step"] <= step]
    if end is not None:
        entries += [entry | {"step": step} for entry in history[end:]]
    logged = {key: (value, entry["step"]) for entry in entries for key, value in entry.items() if value is not None}

    span = f"steps {resumed_at + 1:,} to {trainer.state.global_step:,}" if resumed_at else "training"
    losses = {f"{objective.lower()}_loss": f"{objective} loss", "flow_loss": "Flow loss"}
    labels = {
        key: f"{name}, last training log" for key, name in (losses | _REWARDS | {"hierarchy_weight": "λ"}).items()
    }
    labels |= {f"train_{key}": f"{name}, mean over {span}" for key, name in losses.items()}
    labels["train_limited_example_share"] = f"Share of examples with a limited pair, over {span}"
    for key, name in {"loss": f"{objective} loss", "flow_loss": "Flow loss", **_REWARDS}.items():
        at = logged.get(f"eval_{key}", (None, step))[1]
        when = "last evaluation" if at == step else f"evaluation at step {at:,}"
        labels[f"eval_{key}"] = f"{name}, {when}"
        if evaluates_on_seen:
            labels[f"eval_{key}"] += ", on theorems that were also trained on"
    return {label: f"{logged[key][0]:.4g}" for key, label in labels.items() if key in logged}


def _end_of_run(state: Any) -> int | None:
    for index, entry in enumerate(state.log_history):
        # A run that was resumed from a finished one has that one's end in its history too.
        if "train_loss" in entry and entry["step"] == state.global_step:
            return index
    return None
