"""The options that say where candidates come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from hier_peft.common.files import PathLike
from hier_peft.common.settings import Count, Option, Settings, options_of
from hier_peft.proving.tactics.automation.source import Automation
from hier_peft.proving.tactics.lookup import Lookup
from hier_peft.proving.tactics.settings import DEFAULT_BATCH_SIZE
from hier_peft.proving.tactics.source import TacticSource

if TYPE_CHECKING:
    from hier_peft.proving.tactics.choice import Model

SERVER_SECONDS = 300.0
_option = partial(Option, panel="Tactics")


@dataclass(frozen=True, kw_only=True)
class SourceOptions(Settings):
    model: Annotated[
        "Model | None",
        _option("An adapter or a model. From Python, also what load_prover returns, or a Generator.", str),
    ] = None
    tactics: Annotated[
        PathLike | Sequence[str] | None,
        _option("A fixed list in place of a model: a file with one tactic a line or, from Python, a list.", str),
    ] = None
    # The sources that need no model, in the order of their turns. A field that names its class is all that one needs.
    lookup: Annotated[
        bool | None,
        _option("The steps that the project took at the most similar earlier states. On for fill, repair and serve."),
        Lookup,
    ] = None
    automation: Annotated[
        bool | None,
        _option("Lean's own tactics, given the goal's definitions and fitting lemmas. On for fill, repair and serve."),
        Automation,
    ] = None
    prompt_format: Annotated[str | None, _option("A name or a template. Default: the model's saved one.", str)] = None
    base_model: Annotated[PathLike | None, _option("Where the adapter's base is now.", str)] = None
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        _option("float32, bfloat16 or float16. Default: float32 on a CPU."),
    ] = None
    trust_remote_code: Annotated[bool, _option("Run the model's own code, and any in rows of statements.")] = False
    batch_size: Annotated[Count, Option("The most candidates in one pass of a local model.", panel="Machine")] = (
        DEFAULT_BATCH_SIZE
    )
    server: Annotated[
        str | None, _option("An OpenAI-compatible server that has the model, such as http://localhost:8000/v1.")
    ] = None
    chat: Annotated[bool, _option("The server's model is a chat model, which is shown Lean's errors.")] = False
    chat_rounds: Annotated[Count, _option("The most answers that a chat model gives for one goal.")] = 4
    tokenizer: Annotated[
        PathLike | None,
        _option("With a server: the model's tokenizer, so that prompts go as the token ids of training.", str),
    ] = None
    server_timeout: Annotated[
        Annotated[float, Field(gt=0, le=86400)] | None,
        _option(f"Seconds for a whole reply. Default: {SERVER_SECONDS:g}, or more for a chat or published prover."),
    ] = None
    server_retries: Annotated[int, Field(ge=0, le=100), _option("Further tries before a server is given up.")] = 4

    def for_choice(self) -> dict[str, Any]:
        """The keywords of `SourceChoice`. A search fills in what is not given, which a chat model must not be sent."""
        given = {name: vars(self).get(name) for name in ("temperature", "top_p", "max_new_tokens")}
        sampling = {name: value for name, value in given.items() if value is not None}
        return self.part(SourceOptions) | {"sampling": sampling}

    def helping_sources(self) -> dict[str, Any]:
        """For the jobs that help and do not measure: the built-in sources are on, unless there is a fixed list."""
        unset = [name for name in BUILT_IN if getattr(self, name) is None]
        return self.for_choice() | dict.fromkeys(unset, not self.tactics)


BUILT_IN: dict[str, Callable[[], TacticSource]] = {
    field.name: note
    for field, annotation, _ in options_of(SourceOptions)
    for note in annotation.__metadata__
    if isinstance(note, type) and issubclass(note, TacticSource)
}
