"""`hier-peft compare-sources`"""

import json
from typing import Any

import hier_peft
from hier_peft.cli import options
from hier_peft.study.analysis.settings import CompareSourcesSettings


@options.flags(CompareSourcesSettings)
def command(as_json: options.Json = False, **keywords: Any) -> None:
    """Measure every source of tactics against Lean's own try?, on your theorems. Run it again to resume."""
    from hier_peft.study.analysis.tables import sources_as_markdown

    table = hier_peft.compare_sources(**keywords)
    print(json.dumps(table) if as_json else sources_as_markdown(table))
