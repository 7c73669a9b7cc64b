"""`hier-peft compare`"""

import json
from typing import Annotated, Any

import typer

import hier_peft
from hier_peft.cli import options
from hier_peft.common.errors import HierPeftError
from hier_peft.study.analysis.settings import CompareSettings


@options.flags(CompareSettings)
def command(
    as_json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    **keywords: Any,
) -> None:
    """Compare two proof-search runs on the same theorems, and say whether the difference could be chance."""
    from hier_peft.study.analysis.tables import as_markdown, print_comparison

    if as_json and markdown:
        raise HierPeftError("Choose one of --json and --markdown.")
    comparison = hier_peft.compare(**keywords)
    if as_json or markdown:
        print(json.dumps(comparison) if as_json else as_markdown(comparison))
    else:
        print_comparison(comparison)
