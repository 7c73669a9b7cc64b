"""`hier-peft inspect`: what the flow loss will act on in a data set."""

import json
import textwrap
from dataclasses import fields
from typing import Any

from hier_peft.cli import options
from hier_peft.common.user_files.report import Report
from hier_peft.data.inspection import Inspection, InspectSettings, inspect_data


@options.flags(InspectSettings)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Report a data set's layout, lengths and levels, and how much of it the flow loss can act on."""
    facts = inspect_data(**keywords)
    print(json.dumps(facts, indent=2) if as_json else _describe(facts))


def _describe(facts: Inspection) -> str:
    report: dict[str, Any] = {field.name: facts.get(field.name) for field in fields(Report)}
    lines = [
        f"{Report(**report)}\n",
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


def _cost_of_shortening(facts: Inspection) -> str:
    tokens, uncut, lost = facts["tokens_lost"], facts["limited_examples_uncut"], facts["limited_examples_lost"]
    cost = f"The length limit costs {tokens:,} tokens ({tokens / (tokens + facts['tokens']):.1%})."
    if uncut:
        kept = f"{uncut - lost:,} ({1 - lost / uncut:.1%})"
        cost += f" Of the {uncut:,} examples that have a limited pair uncut, {kept} keep one."
    return cost
