"""`hier-peft serve`"""

from typing import Any

import hier_peft
from hier_peft.cli import options
from hier_peft.proving.serving.server import ServeSettings


@options.flags(ServeSettings)
def command(**keywords: Any) -> None:
    """Suggest tactics in the editor, to LeanCopilot, llmstep or our own hier_suggest."""
    hier_peft.serve(**keywords)
