"""`hier-peft study`"""

import json
from typing import Any

import hier_peft
from hier_peft.cli import options
from hier_peft.study.options import StudyOptions


@options.flags(StudyOptions)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Train with and without the flow loss over several seeds, evaluate, search and report. Run it again to resume."""
    from hier_peft.study.report import as_markdown

    summary = hier_peft.run_study(**keywords)

    if keywords["dry_run"]:
        print(*(f"{'done ' if part['done'] else 'to do'}  {part['title']}" for part in summary["parts"]), sep="\n")
    elif "parts" not in summary:
        print(json.dumps(summary) if as_json else as_markdown(summary))
