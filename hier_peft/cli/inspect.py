"""`hier-peft inspect`: what the regularizer will do with a data set."""

import json
import textwrap
from typing import Annotated, Any

import typer

from hier_peft.cli.tag import JsonOption, MergeOption, TaggerOption
from hier_peft.data.prompts import PROMPT_FORMATS
from hier_peft.errors import HierPeftError
from hier_peft.taggers import get_tagger

DEFAULT_TOKENIZER = "EleutherAI/pythia-70m"
# Chat rows can be inspected before a model is chosen.
_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def command(
    data: Annotated[str, typer.Argument(help="A file, a folder, an archive, or OWNER/NAME on the hub.")],
    tokenizer: Annotated[
        str | None, typer.Option("--tokenizer", "--model", help=f"Your model. Default: {DEFAULT_TOKENIZER}.")
    ] = None,
    prompt_format: Annotated[
        str | None, typer.Option(help=f"{', '.join(PROMPT_FORMATS)}, or a template with {{state}}.")
    ] = None,
    tagger: TaggerOption = "lean",
    merge_levels: MergeOption = "",
    max_length: Annotated[int, typer.Option(min=2, help="The most tokens in an example.")] = 1024,
    split: Annotated[str | None, typer.Option(help="train, val, test, or novel_premises/val.")] = None,
    columns: Annotated[list[str] | None, typer.Option(help="Your columns, as in state=before,tactic=next.")] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Count bad rows and go on.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Look at this many examples only.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run the tokenizer's code.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Report a data set's layout, lengths and levels, and how much of it the regularizer can act on."""
    from hier_peft.data.inspection import inspect_data
    from hier_peft.data.sources import open_source

    # Mistakes in these are reported before the seconds that a tokenizer takes to load.
    chosen_tagger = get_tagger(tagger, merge_levels.split(",") if merge_levels else ())
    source = open_source(data, split)
    loaded, tokenizer_name = _load_tokenizer(tokenizer, trust_remote_code)
    inspection = inspect_data(
        source, loaded, prompt_format, chosen_tagger, max_length, split, columns, skip_bad_rows, limit
    )
    facts = inspection.to_dict() | {"tokenizer": tokenizer_name}
    print(json.dumps(facts, indent=2) if as_json else f"{inspection.report}\n\n{_describe(facts)}")


def _load_tokenizer(name: str | None, trust_remote_code: bool) -> tuple[Any, str]:
    from hier_peft.data.tokenizer import load_tokenizer

    if name is not None:
        return load_tokenizer(name, trust_remote_code), name
    try:
        tokenizer, name = load_tokenizer(DEFAULT_TOKENIZER), DEFAULT_TOKENIZER
    except HierPeftError:
        from transformers import ByT5Tokenizer

        tokenizer, name = ByT5Tokenizer(), f"one token a byte, since {DEFAULT_TOKENIZER} cannot be fetched"
    tokenizer.chat_template = _CHATML
    return tokenizer, name


def _describe(facts: dict[str, Any]) -> str:
    lines = [
        f"tokenizer: {facts['tokenizer']}; prompt format: {facts['prompt_format']!r}; tagger: {facts['tagger']}",
        "tokens an example: " + ", ".join(f"{name} {length:,}" for name, length in facts["lengths"].items()),
        "",
        f"{'level':<9}{'tokens':>12}{'share':>8}",
    ]
    for level, tokens in facts["tokens_per_level"].items():
        lines.append(f"{level:<9}{tokens:>12,}{tokens / facts['tokens']:>8.1%}")
    if facts["untagged_examples"]:
        lines += ["", f"The tagger found no proof state in {facts['untagged_examples']:,} examples."]
    if facts["tokens_lost"]:
        lines += ["", textwrap.fill(_cost_of_shortening(facts), 100)]
    return "\n".join([*lines, "", textwrap.fill(facts["verdict"], 100, break_on_hyphens=False)])


def _cost_of_shortening(facts: dict[str, Any]) -> str:
    tokens, uncut, lost = facts["tokens_lost"], facts["limited_examples_uncut"], facts["limited_examples_lost"]
    cost = f"The length limit costs {tokens:,} tokens ({tokens / (tokens + facts['tokens']):.1%})."
    if uncut:
        kept = f"{uncut - lost:,} ({1 - lost / uncut:.1%})"
        cost += f" Of the {uncut:,} examples that have a limited pair uncut, {kept} keep one."
    return cost
