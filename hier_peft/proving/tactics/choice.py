"""From the user's choice of sources of tactics to the one that a search asks."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from hier_peft.common.config import HierarchyConfig, saved_config
from hier_peft.common.errors import HierPeftError, MissingLibraryError
from hier_peft.common.files import PathLike, as_name, as_path
from hier_peft.common.hub import find_file
from hier_peft.common.settings import Option
from hier_peft.common.terminal import note
from hier_peft.common.user_files.download import local_copy
from hier_peft.data.prompts.formats import get_prompt_format, is_chat_format
from hier_peft.data.prompts.published import PUBLISHED, SLOWEST_TOKENS_A_SECOND, published_format
from hier_peft.data.prompts.tokenizer import load_tokenizer
from hier_peft.models.seen import SEEN_NAME
from hier_peft.proving.tactics.chat import CHAT_SECONDS, ChatGenerator, Usage
from hier_peft.proving.tactics.endpoint import API_KEY_VARIABLE, Endpoint
from hier_peft.proving.tactics.fixed_list import FixedTactics
from hier_peft.proving.tactics.goal_as_theorem import GoalAsTheorem
from hier_peft.proving.tactics.merged import Merged
from hier_peft.proving.tactics.options import BUILT_IN, SERVER_SECONDS, SourceOptions
from hier_peft.proving.tactics.remote import ServerGenerator
from hier_peft.proving.tactics.served_names import ServedModel
from hier_peft.proving.tactics.source import Generator, TacticSource, as_source

if TYPE_CHECKING:
    from hier_peft.models.prover import Prover

Model: TypeAlias = "PathLike | Prover | Generator"
Provers: TypeAlias = "Sequence[PathLike] | Mapping[str, Model | Sequence[str]]"
_FOLDER_NAME = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")
_FOR_MODELS = ("server", "tokenizer", "prompt_format", "base_model", "dtype")
_NO_MODEL = {**dict.fromkeys(_FOR_MODELS), **dict.fromkeys(BUILT_IN, False), "chat": False}


@dataclass(frozen=True, kw_only=True)
class SourceChoice(SourceOptions):
    """The choice is checked at once. A local model is loaded only when `source` is first asked for."""

    poses_goals: Annotated[bool, Option("The model writes whole proofs, and each goal is posed as a theorem.")] = False
    sampling: Annotated[dict[str, int | float] | None, Option("What the user has given of a chat's options.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        has_model = self.model is not None
        if (has_model or bool(self.built_in)) == bool(self.tactics) or (self.server and not has_model):
            raise HierPeftError(
                f"Name the sources of tactics: any of {', '.join(f'--{name}' for name in BUILT_IN)} and --model, "
                "which --server needs too; or --tactics alone."
            )
        if self.chat and (not self.server or self.tokenizer or self.prompt_format or self.poses_goals):
            raise HierPeftError("--chat needs --server and --model, and takes no tokenizer, prompt format or strategy.")
        if self.poses_goals and not has_model:
            raise HierPeftError("--strategy whole-proof is for a model that writes whole proofs. Name it with --model.")
        if ((self.base_model or self.dtype) and (self.server or not has_model)) or (
            self.prompt_format and not has_model
        ):
            raise HierPeftError("--base-model and --dtype need a local model, and --prompt-format a model or a server.")
        if self.tokenizer and not self.server:
            raise HierPeftError("--tokenizer is for --server. A local model brings its own.")
        if self.tactics or self.server:
            self.source  # noqa: B018 (it takes no time, and a mistake should show before Lean starts)

    @property
    def has_beam(self) -> bool:
        return self.model.has_beam if isinstance(self.model, TacticSource) else self.server is None

    @property
    def built_in(self) -> list[str]:
        """The names of those that are on."""
        return [name for name in BUILT_IN if getattr(self, name)]

    @cached_property
    def format_name(self) -> str | None:
        """Of the model's prompts, as far as one can tell without loading it."""
        if self.prompt_format or self.chat or self.model is None:
            return self.prompt_format
        if not isinstance(self.model, str | os.PathLike):
            prompt_format = self._model.format if isinstance(self.model, Generator) else self._prover().prompt_format
            return prompt_format.name if prompt_format else None
        return (self._saved and self._saved.prompt_format) or published_format(as_name(self.model))

    @cached_property
    def _saved(self) -> HierarchyConfig | None:
        # A served name may look like one on the hub and be another model.
        own = str(self.model) if Path(str(self.model)).is_dir() else None
        places = (
            (own, as_name(self.tokenizer) if self.tokenizer else None) if self.server else (as_name(str(self.model)),)
        )
        return next(filter(None, map(saved_config, filter(None, places))), None)

    @property
    def reply_seconds(self) -> float:
        """How long a published prover may take for a reply."""
        published = PUBLISHED.get(self.format_name or "")
        return published.max_new_tokens / SLOWEST_TOKENS_A_SECOND if published else 0.0

    @property
    def list_length(self) -> int | None:
        return len(self.source.tactics) if self.tactics and isinstance(self.source, FixedTactics) else None

    @cached_property
    def source(self) -> TacticSource:
        if isinstance(self.tactics, str | os.PathLike):
            return FixedTactics.from_file(local_copy(as_name(self.tactics)))
        if self.tactics:
            return FixedTactics(self.tactics)
        sources = [BUILT_IN[name]() for name in self.built_in]
        if self.model is not None:
            sources.insert(0, GoalAsTheorem(self._model) if self.poses_goals else self._model)
        return Merged(sources) if sources[1:] else sources[0]

    @property
    def usage(self) -> Usage | None:
        return self._model.usage if self.chat and isinstance(self._model, ChatGenerator) else None

    @cached_property
    def _model(self) -> TacticSource:
        if self.server and self.chat:
            endpoint = Endpoint(self.server, os.environ.get(API_KEY_VARIABLE))
            note(f"Goals, their declarations and related parts of your project are sent to {endpoint.url}.")
            timeout = self.server_timeout or CHAT_SECONDS
            served = ServedModel(endpoint, str(self.model), timeout, self.server_retries, is_hosted=True)
            return ChatGenerator(served, self.chat_rounds, self.sampling or {})
        if self.server:
            return self._on_server(self.server, str(self.model))
        return as_source(self.model) if isinstance(self.model, Generator) else self._local()

    def _on_server(self, url: str, model: str) -> TacticSource:
        source = as_name(self.tokenizer) if self.tokenizer else None
        folder = model if Path(model).is_dir() else None
        saved, name = self._saved, self.format_name
        if not name:
            raise HierPeftError("A server does not say how its model is prompted. Name that with --prompt-format.")
        # Only the need for a chat template makes us look for the served name on the hub.
        if source is None and (is_chat_format(name) or Path(model, "tokenizer_config.json").is_file()):
            source = model
        try:
            tokenizer = load_tokenizer(source, self.trust_remote_code, trained_with=saved) if source else None
        except MissingLibraryError:
            raise
        except HierPeftError as error:
            hint = "" if self.tokenizer else " Name the served model's tokenizer with --tokenizer."
            raise HierPeftError(f"{error}{hint}") from error
        prompt = get_prompt_format(name, tokenizer)
        key = os.environ.get(API_KEY_VARIABLE)
        timeout = self.server_timeout or max(SERVER_SECONDS, self.reply_seconds)
        generator = ServerGenerator(url, model, prompt, api_key=key, timeout=timeout, retries=self.server_retries)
        generator.seen_theorems.read(*(find_file(place, SEEN_NAME) for place in (folder, source) if place))
        return generator

    def _local(self) -> TacticSource:
        from hier_peft.proving.tactics.local import LocalGenerator  # Only a local model brings in torch.

        model = self.model
        if isinstance(model, str | os.PathLike):
            options = {"base_model": self.base_model and as_name(self.base_model), "dtype": self.dtype}
            given = {name: value for name, value in options.items() if value}
            return LocalGenerator.load(
                as_name(model), self.prompt_format, self.batch_size, trust_remote_code=self.trust_remote_code, **given
            )
        model = self._prover()
        if not (chosen := self.prompt_format or model.prompt_format):
            raise HierPeftError("This model was saved without its prompt format. Pass it as prompt_format=.")
        return LocalGenerator(model.model, model.tokenizer, chosen, self.batch_size)

    def _prover(self) -> "Prover":
        from hier_peft.models.prover import Prover

        if not isinstance(self.model, Prover):
            raise HierPeftError(
                f"model must be a name, a folder or what load_prover returns, not a {type(self.model).__name__}. "
                "Save a model that is in memory, and pass its folder."
            )
        return self.model


def named_sources(provers: "Provers | None", options: SourceOptions) -> dict[str, SourceChoice]:
    """A file or a list is a fixed list, and `lookup`, `automation` and `lookup+automation` are those sources.

    Anything else is a model, to which `options` apply. With no provers, the options name the one source, whose
    name is empty.
    """
    keywords = options.for_choice()
    if not provers:
        return {"": SourceChoice(**keywords)}
    if options.model is not None or options.tactics:
        raise HierPeftError("--prover takes the place of --model and --tactics. Give each of those as a --prover.")
    listed = [provers] if isinstance(provers, str | os.PathLike) else provers
    sources: dict[str, SourceChoice] = {}
    for name, given in listed.items() if isinstance(listed, Mapping) else map(_with_name, listed):
        if name in sources or not _FOLDER_NAME.fullmatch(name):
            raise HierPeftError(f"A prover needs a folder name of its own, not {name!r}. Write --prover NAME={given}.")
        is_list = as_path(given).is_file() if isinstance(given, str | os.PathLike) else isinstance(given, Sequence)
        if isinstance(given, str) and set(given.split("+")) <= BUILT_IN.keys():
            own: dict[str, Any] = _NO_MODEL | dict.fromkeys(given.split("+"), True)
        else:
            own = _NO_MODEL | {"tactics": given} if is_list else {"model": given}
        sources[name] = SourceChoice(**keywords | own)
    return sources


def _with_name(prover: PathLike) -> tuple[str, str]:
    name, has_name, source = os.fspath(prover).partition("=")
    if has_name and not as_path(prover).exists():
        return name, source
    path = as_path(prover)
    return path.stem if path.is_file() else path.name, as_name(prover)
