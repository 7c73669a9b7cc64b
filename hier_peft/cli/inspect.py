"""`hier-peft inspect`: what the regularizer will do with a data set."""

import json
import textwrap
from dataclasses import fields
from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.data.inspection import DEFAULT_TOKENIZER
from hier_peft.prompts.formats import PROMPT_FORMATS
from hier_peft.sources.report import Report


def command(
    data: Annotated[str, typer.Argument(help="A file, a folder, an archive, or OWNER/NAME on the hub.")],
    model: Annotated[
        str | None,
        typer.Option("--model", "--tokenizer", help=f"Whose tokenizer to use. Default: {DEFAULT_TOKENIZER}."),
    ] = None,
    prompt_format: Annotated[
        str | None, typer.Option(help=f"{', '.join(PROMPT_FORMATS)}, or a template with {{state}}.")
    ] = None,
    tagger: options.Tagger = "auto",
    merge_levels: options.MergeLevels = None,
    max_length: options.MaxLength = 1024,
    split: options.Split = None,
    columns: options.Columns = None,
    skip_bad_rows: options.SkipBadRows = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Look at this many examples only.")] = None,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Report a data set's layout, lengths and levels, and how much of it the regularizer can act on."""
    facts = hier_peft.inspect_data(**options.keywords(locals()))
    report = Report(**{field.name: facts[field.name] for field in fields(Report)})
    print(json.dumps(facts, indent=2) if as_json else f"{report}\n\n{_describe(facts)}")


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
