"""The part of a model card that says how the model was regularized, on what, with what result, and how to load it."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, ModelCardData

from hier_peft.config import HierarchyConfig
from hier_peft.files import write_whole
from hier_peft.models.quantization import QUANTIZATION_NAME, quantization_of
from hier_peft.terminal import warn

START, END = "<!-- hier_peft: start -->", "<!-- hier_peft: end -->"
TAGS = ["hier_peft", "theorem-proving", "arxiv:2504.19188"]
LOSSES = {
    "lm_loss": "LM loss, last training log",
    "flow_loss": "Flow loss, last training log",
    "hierarchy_weight": "λ, last training log",
    "train_lm_loss": "LM loss, mean over training",
    "train_flow_loss": "Flow loss, mean over training",
    "train_limited_example_share": "Share of training examples with a limited pair",
    "eval_loss": "LM loss, last evaluation",
    "eval_flow_loss": "Flow loss, last evaluation",
}
REPOSITORY_PLACEHOLDER = "this-folder-or-repository"


def write_card(folder: Path, trainer: Any, config: HierarchyConfig, data_description: str | None) -> None:
    """Put our section into the folder's README.md, keeping what others wrote there."""
    path = folder / "README.md"
    if fault := _fault_of(path):
        warn(f"{path} stays as it is, without our section, because its front matter cannot be read: {fault}")
        return
    card = ModelCard.load(path) if path.is_file() else ModelCard(f"---\n{ModelCardData(tags=TAGS).to_yaml()}\n---\n")
    others = re.sub(f"{re.escape(START)}.*?{re.escape(END)}", "", card.text, flags=re.DOTALL)
    if "# Model Card for Model ID" in others:
        others = ""  # The hub's blank form, which PEFT writes for every new adapter.

    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    base = str(getattr(getattr(model, "config", None), "name_or_path", "") or "")
    tags = [*(card.data.get("tags") or []), *TAGS]
    if is_hub_name(base):
        card.data["base_model"] = base
        base_text = as_code(base)
    else:
        card.data.pop("base_model", None)
        tags = [tag for tag in tags if not tag.startswith("base_model:")]
        base_text = f"a local model, {as_code(Path(base).name)}" if base else "none"
        others = others.replace(base, Path(base).name) if "/" in base else others
    if quantization_of(model):
        base_text += f", quantized with bitsandbytes as in `{QUANTIZATION_NAME}`"
    is_adapter = (folder / "adapter_config.json").is_file()
    card.data["tags"] = list(dict.fromkeys(tags))
    card.data["library_name"] = "peft" if is_adapter else "transformers"
    card.data["pipeline_tag"] = "text-generation"

    facts = {
        "Base model": base_text,
        "Data": data_description or _describe_dataset(trainer.train_dataset),
        "Steps": f"{trainer.state.global_step:,}",
        "Peak learning rate": f"{trainer.args.learning_rate:g}",
        "Batch size, all devices and accumulation": str(trainer.get_total_train_batch_size(trainer.args)),
        **{f"`{name}`": as_code(json.dumps(value, ensure_ascii=False)) for name, value in _settings(config).items()},
    }
    logged = {key: value for entry in trainer.state.log_history for key, value in entry.items()}
    facts.update({label: f"{logged[key]:.4g}" for key, label in LOSSES.items() if key in logged})
    name = trainer.hub_model_id or trainer.args.hub_model_id or REPOSITORY_PLACEHOLDER
    card.text = f"\n{START}\n{_section(config, facts, name, is_adapter)}\n{END}\n\n{others.strip()}\n"
    write_whole(path, str(card))


@contextmanager
def sparing_broken_card(folder: Path) -> Iterator[None]:
    """PEFT and the Trainer stop saving at a README.md that they cannot parse. Inside the block they do not see it."""
    path = folder / "README.md"
    aside = path.rename(folder / f"README.{uuid.uuid4().hex}.md") if _fault_of(path) else None
    try:
        yield
    finally:
        if aside:
            aside.replace(path)


def _fault_of(card: Path) -> str | None:
    try:
        if card.is_file():
            ModelCard.load(card)
    except (ValueError, TypeError, yaml.YAMLError) as error:
        return " ".join(str(error).split())
    return None


def with_repository_name(card_text: str, name: str) -> str:
    return re.sub(r'(?m)^((?:model|tokenizer) = Auto\w+\.from_pretrained)\(".*"\)$', rf'\1("{name}")', card_text)


def copy_card_for_merged_model(adapter_card: Path, folder: Path) -> None:
    if _fault_of(adapter_card):
        write_whole(folder / "README.md", adapter_card.read_bytes())
        return
    card = ModelCard.load(adapter_card)
    card.data["library_name"] = "transformers"
    card.data["tags"] = [tag for tag in card.data.get("tags") or [] if not tag.startswith("base_model:adapter:")]
    text = card.text.replace("# A theorem-proving adapter", "# A theorem-proving model, with its adapter merged in")
    text = text.replace(f" as in `{QUANTIZATION_NAME}`", " and dequantized for the merge")
    text = text.replace("from peft import AutoPeftModel", "from transformers import AutoModel")
    card.text = with_repository_name(text.replace("AutoPeftModel", "AutoModel"), REPOSITORY_PLACEHOLDER)
    write_whole(folder / "README.md", str(card))


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)) and not Path(name).exists()


def as_code(text: str) -> str:
    """Text that stays text in a cell of a Markdown table."""
    text = re.sub(r"\s+", " ", text).replace("|", "\\|").replace("-->", "-- >")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{text}{fence}" if len(fence) == 1 else f"{fence} {text} {fence}"


def _settings(config: HierarchyConfig) -> dict[str, Any]:
    return {name: value for name, value in config.to_dict().items() if name != "format_version" and value is not None}


def _describe_dataset(dataset: Any) -> str:
    return f"{len(dataset):,} rows" if hasattr(dataset, "__len__") else "not recorded"


def _section(config: HierarchyConfig, facts: dict[str, str], name: str, is_adapter: bool) -> str:
    method = "[hierarchical attention](https://huggingface.co/papers/2504.19188)"
    summary = (
        f"Fine-tuned with `hier_peft`, which adds the flow loss of {method} to the LM loss: it penalises attention "
        "that runs against the order context < case < type < instance < goal."
        if config.weight
        else f"A baseline for {method}, fine-tuned with `hier_peft`: the flow loss was measured but not trained on."
    )
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    return "\n".join(
        [
            f"# A theorem-proving {'adapter' if is_adapter else 'model'}\n",
            f"{summary}\n",
            "| | |\n|---|---|",
            *(f"| {label} | {value} |" for label, value in facts.items()),
            "\n## How to load it\n",
            "No mask is applied at inference, and `hier_peft` is not needed.\n",
            f"```python\nfrom {library} import {loader}\nfrom transformers import AutoTokenizer\n",
            f"model = {loader}.from_pretrained({json.dumps(name)})",
            f"tokenizer = AutoTokenizer.from_pretrained({json.dumps(name)})\n```",
        ]
    )
