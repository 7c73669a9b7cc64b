"""Where a saved model's files are. An adapter and its base are two repositories, each with a revision of its own."""

import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from peft import PeftConfig, PeftModel
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM

from hier_peft.common.config import HierarchyConfig
from hier_peft.common.errors import HierPeftError
from hier_peft.common.hub import ACCESS_OPTIONS, find_file
from hier_peft.data.prompts.tokenizer import load_tokenizer
from hier_peft.models.adapter_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, adapter_subfolder
from hier_peft.models.embeddings import fit_vocabulary
from hier_peft.models.pissa import changes_base_unrepeatably
from hier_peft.models.seen import SEEN_NAME, seen_by

NAME_THE_BASE = "Name the adapter's base with base_model= or --base-model."
# Of resized embeddings, PEFT saves copies that it has no use for, so only some keys are unexpected.
_UNMATCHED_KEYS = r"(?s).*(missing adapter keys|unexpected adapter keys.*\.lora_)"


@dataclass(frozen=True)
class SavedModel:
    """`base` is the model that holds the full weights, which for a whole model is itself."""

    name: str
    hub_options: dict[str, Any]
    peft_config: Any
    """None for a whole model."""
    base: str
    base_hub_options: dict[str, Any]
    subfolder: str = ""
    """Of the adapter's own files."""

    @classmethod
    def find(
        cls, name: str, options: Mapping[str, Any], base_model: str | None = None, base_revision: str | None = None
    ) -> Self:
        """`options` are those of `from_pretrained`. A `revision` that an adapter's folder cannot have is its base's."""
        access, revision = {key: options[key] for key in ACCESS_OPTIONS if key in options}, options.get("revision")
        own = access if Path(name).is_dir() or not revision else access | {"revision": revision}
        subfolder = adapter_subfolder(name, **own)
        if (adapter_config := find_file(name, ADAPTER_CONFIG, subfolder=subfolder, **own)) is None:
            return cls(name, own, None, name, own)
        with loading(name):
            adapter = PeftConfig.from_pretrained(str(adapter_config.parent))
        if changes_base_unrepeatably(start := getattr(adapter, "init_lora_weights", None)):
            raise HierPeftError(
                f"{name} began with init_lora_weights={start!r}, which changed its base in a way that loading cannot "
                "repeat. Save it as a plain LoRA, with PEFT's path_initial_model_for_weight_conversion. For fast "
                "PiSSA, trainer.save_model() does that, though not in a checkpoint."
            )
        if not (base := base_model or adapter.base_model_name_or_path):
            raise HierPeftError(f"{name} is an adapter for a base that is not on the hub. {NAME_THE_BASE}")
        base_revision = base_revision or (None if "revision" in own else revision)
        base_revision = base_revision or (None if base_model else adapter.revision)
        base_options = dict(access)
        # With none, it is left out as in training: a mirror may resolve an explicit "main" to another commit.
        if base_revision:
            base_options["revision"] = base_revision
        return cls(name, own, adapter, base, base_options, subfolder)

    @property
    def is_adapter(self) -> bool:
        return self.peft_config is not None

    def file(self, file_name: str, subfolder: str = "") -> Path | None:
        return find_file(self.name, file_name, subfolder=subfolder, **self.hub_options)

    def seen_files(self) -> list[Path | None]:
        """The records of what it has been trained on: its own, and its base's."""
        with self._loading_base():
            return [self.file(SEEN_NAME), find_file(self.base, SEEN_NAME, **self.base_hub_options)]

    def load_base(self, **options: Any) -> Any:
        with self._loading_base():
            loaded: Any = AutoModelForCausalLM.from_pretrained(self.base, output_loading_info=True, **options)
        model, found = loaded
        if missing := sorted(found["missing_keys"]):  # transformers has drawn those at random.
            instead = f", and has {min(found['unexpected_keys'])} and others" if found["unexpected_keys"] else ""
            raise HierPeftError(f"{self.base} lacks {len(missing):,} of its weights, such as {missing[0]}{instead}.")
        seen_by(model).read(*self.seen_files())
        return model

    def with_adapter(self, base: Any, trainable: bool = False) -> PeftModel:
        self.fit_vocabulary(base)
        with self._matching_keys():
            return PeftModel.from_pretrained(base, self.name, is_trainable=trainable, **self._adapter_options)

    def load_adapter_weights(self, model: Any) -> None:
        """Into a model that has an adapter of the same shape, to train that further."""
        if not isinstance(model, PeftModel):
            raise HierPeftError(f"{self.name} is an adapter. Give the model to get_peft_model to train it on.")
        with self._matching_keys():
            outcome: Any = model.load_adapter(self.name, "default", is_trainable=True, **self._adapter_options)
        if outcome.missing_keys:  # In an older PEFT, only `from_pretrained` warns of those.
            raise HierPeftError(f"{self.name} does not fit this model at {outcome.missing_keys[0]}.")

    def fit_vocabulary(self, base: Any) -> None:
        weights = self.file(ADAPTER_WEIGHTS, self.subfolder)
        with loading(self.name):
            fit_vocabulary(base, weights)

    def _loading_base(self) -> AbstractContextManager[None]:
        return loading(self.base, f" {NAME_THE_BASE}" if self.is_adapter else "")

    @property
    def _adapter_options(self) -> dict[str, Any]:
        if self.subfolder:
            return self.hub_options | {"subfolder": self.subfolder}
        return self.hub_options

    @contextmanager
    def _matching_keys(self) -> Iterator[None]:
        """PEFT only warns of weights that fit no layer, and the base would then answer in the adapter's place."""
        try:
            with loading(self.name), warnings.catch_warnings():
                warnings.filterwarnings("error", _UNMATCHED_KEYS)
                yield
        except (UserWarning, KeyError) as error:
            raise HierPeftError(f"{self.name} does not fit this model: {error!s:.400}") from error

    def load_tokenizer(self, trust_remote_code: bool, trained_with: HierarchyConfig | None) -> Any:
        """Its own, or else its base's."""
        has_own = self.file("tokenizer_config.json")
        source, options = (self.name, self.hub_options) if has_own else (self.base, self.base_hub_options)
        return load_tokenizer(source, trust_remote_code, trained_with=trained_with, **options)


@contextmanager
def loading(what: str, hint: str = "") -> Iterator[None]:
    """Turn a file that is missing, damaged or does not fit into a message."""
    try:
        yield
    except SafetensorError as error:
        fault = f"a weights file is cut off or damaged ({error})"
        raise HierPeftError(f"{what} cannot be loaded: {fault}.{hint}") from error
    except (OSError, ValueError, ImportError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise HierPeftError(f"{what} cannot be loaded: {error}{hint}") from error
