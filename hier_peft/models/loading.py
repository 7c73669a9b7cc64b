"""Load what was saved, with its base, tokenizer and prompt, to use it, train it further or merge it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from hier_peft.config import CONFIG_NAME, HierarchyConfig
from hier_peft.data.prompts import PromptFormat, get_prompt_format
from hier_peft.data.questions import Question
from hier_peft.data.statements import context_from_text, is_statement
from hier_peft.data.tokenizer import decode_continuation, load_tokenizer
from hier_peft.errors import HierPeftError
from hier_peft.models.card import copy_card_for_merged_model
from hier_peft.models.quantization import QUANTIZATION_NAME, load_quantization
from hier_peft.terminal import warn


@dataclass
class Prover:
    model: Any
    tokenizer: Any
    config: HierarchyConfig
    prompt_format: PromptFormat | None
    """None if the model was saved without one."""
    trained_with: dict[str, Any] | None = None
    """The saved `weight`, `num_layers` and `schedule`. None if the model was saved without the regularizer."""
    _has_warned: bool = field(default=False, init=False, repr=False, compare=False)

    def suggest(
        self,
        state: str,
        count: int = 4,
        max_new_tokens: int = 64,
        *,
        name: str | None = None,
        declaration: str | None = None,
        proof_so_far: str | Sequence[str] | None = None,
        header: str = "",
    ) -> list[str]:
        """Up to `count` different tactics for a proof state, likeliest first, by beam search.

        The other arguments are for prompts that show them. One that is missing stays empty, with a warning.

        Args:
            name: The theorem's name.
            declaration: The theorem up to its `:= by`.
            proof_so_far: The tactics that lead to the state; `[]` at the start of a proof.
            header: The imports and `open`s above the theorem.
        """
        if self.prompt_format is None:
            raise HierPeftError(
                "This model was saved without its prompt format. Pass the one that it was trained on, as in "
                'load_prover(…, prompt_format="llmstep").'
            )
        given = context_from_text(name, header, declaration, proof_so_far)
        is_source = is_statement(state)
        missing = [field for field in self.prompt_format.fields if getattr(given, field) is None]
        if missing and not is_source and not self._has_warned:
            self._has_warned = True
            message = (
                f"This model's prompt also shows {' and '.join(missing)}. Pass that to suggest(), or it stays empty."
            )
            warn(message, stacklevel=2)
        context = replace(given, declaration=given.declaration or "", proof_so_far=given.proof_so_far or ())
        question = Question(self.prompt_format.at(context), state, wants_whole_proof=is_source)
        prompt = torch.tensor([question.format.prompt_ids(state, self.tokenizer)], device=self.model.device)

        def answers(sequences: torch.Tensor) -> list[str]:
            return [decode_continuation(self.tokenizer, ids) for ids in sequences[:, prompt.shape[1] :].tolist()]

        def are_answered(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor(list(map(question.is_answered, answers(sequences))), device=sequences.device)

        sequences = self.model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=max_new_tokens,
            num_beams=count,
            num_return_sequences=count,
            do_sample=False,
            use_cache=True,
            eos_token_id=self.tokenizer.eos_token_id,
            pad_token_id=self.tokenizer.pad_token_id,
            stopping_criteria=[are_answered] if question.ends_early else None,
        )
        return list(dict.fromkeys(filter(None, map(question.parse, answers(sequences)))))


def load_prover(
    name_or_path: str | os.PathLike[str],
    *,
    trainable: bool = False,
    prompt_format: str | None = None,
    base_model: str | None = None,
    quantized: bool = True,
    trust_remote_code: bool = False,
    **model_options: Any,
) -> Prover:
    """Load a saved adapter or model from a folder or the hub. One trained without us gets the default settings.

    Args:
        trainable: Load it to train on: pass `.model`, `.tokenizer` and `.config` to a Trainer and the regularizer.
        prompt_format: Overrides the saved one.
        base_model: Overrides the base that an adapter names, as when that was a folder on another machine.
        quantized: Whether a QLoRA adapter's base is quantized as it was in training.
        model_options: For `from_pretrained`. The defaults are a GPU if there is one, and float32 on a CPU.
    """
    name = str(name_or_path)
    saved = HierarchyConfig.from_pretrained(name) if _find(name, CONFIG_NAME) else None
    config = saved or HierarchyConfig()
    is_adapter = _find(name, "adapter_config.json") is not None
    has_gpu = torch.cuda.is_available()
    options: dict[str, Any] = {
        "device_map": "auto" if has_gpu else "cpu",
        "dtype": "auto" if has_gpu else torch.float32,
    }
    if is_adapter and quantized and (quantization := _find(name, QUANTIZATION_NAME)):
        options["quantization_config"] = load_quantization(Path(quantization))
    source = (base_model or PeftConfig.from_pretrained(name).base_model_name_or_path) if is_adapter else name
    try:
        model: Any = AutoModelForCausalLM.from_pretrained(
            str(source), trust_remote_code=trust_remote_code, **(options | model_options)
        )
    except (OSError, ValueError) as error:
        hint = (
            " If the adapter's base is somewhere else now, name it with base_model= or --base-model."
            if is_adapter
            else ""
        )
        raise HierPeftError(f"{source} cannot be loaded: {error}{hint}") from error
    if is_adapter:
        model = PeftModel.from_pretrained(model, name, is_trainable=trainable)
    tokenizer = load_tokenizer(name if _find(name, "tokenizer_config.json") else str(source), trust_remote_code)
    config = config.updated(prompt_format=prompt_format or config.prompt_format)
    prompt = get_prompt_format(config.prompt_format, tokenizer) if config.prompt_format else None
    trained_with = {key: getattr(saved, key) for key in ("weight", "num_layers", "schedule")} if saved else None
    return Prover(model.train(trainable), tokenizer, config, prompt, trained_with)


def merge_adapter(adapter: str | os.PathLike[str], output_dir: str | os.PathLike[str], **options: Any) -> Path:
    """Write the adapter and its base as one plain model. `options` are those of `load_prover`.

    A QLoRA adapter is merged into the dequantized 4-bit weights, since those are what it was trained against.
    """
    output = Path(output_dir)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise HierPeftError(f"{output} is not empty. Merge into a new folder.")
    prover = load_prover(adapter, **options)
    if not isinstance(prover.model, PeftModel):
        raise HierPeftError(f"{adapter} is a whole model already, not an adapter.")
    model: Any = prover.model
    if getattr(model.get_base_model(), "is_quantized", False):
        # Merging into 4-bit weights would round most of the adapter away.
        model = PeftModel.from_pretrained(model.unload().dequantize(), str(adapter))
    model.merge_and_unload(safe_merge=True).save_pretrained(output)
    prover.tokenizer.save_pretrained(output)
    if _find(str(adapter), CONFIG_NAME):
        prover.config.save_pretrained(output)
    if card := _find(str(adapter), "README.md"):
        copy_card_for_merged_model(Path(card), output)
    return output


def _find(name_or_path: str, file_name: str) -> str | None:
    """The local path of a file that the folder or repository may have."""
    try:
        return cached_file(name_or_path, file_name, _raise_exceptions_for_missing_entries=False)
    except (OSError, ValueError) as error:
        raise HierPeftError(f"{name_or_path} is neither a folder nor a hub repository that opens: {error}") from error
