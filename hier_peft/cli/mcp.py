"""`hier-peft mcp`"""

from typing import Any

import hier_peft
from hier_peft.cli import options
from hier_peft.proving.agents.calls import McpSettings


@options.flags(McpSettings)
def command(**keywords: Any) -> None:
    """Offer fill and repair to a coding agent, as an MCP server on standard input and output."""
    hier_peft.serve_mcp(**keywords)
