"""`hier_peft.serve_mcp`: the tools `fill` and `repair`, over the Model Context Protocol."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from typing import Annotated, Any

from pydantic import Field

from hier_peft import __version__
from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.settings import job
from hier_peft.common.terminal import progress_listeners
from hier_peft.proving.agents.calls import Call, Calls, McpSettings, Tool, fill_tool, repair_tool

MAX_SECONDS = 3600
_SECONDS_BETWEEN_REPORTS = 1.0
_DESCRIPTIONS = {
    "fill": (
        "Search for a proof of each `sorry` in a Lean 4 file, or in the declaration at one line. Answers with an edit "
        "that Lean has checked, a counterexample if the goal is false, or what is left to prove and likely lemmas."
    ),
    "repair": (
        "Mend the Lean 4 proofs that have errors in a file, or in the declaration at one line, by the smallest change. "
        "It changes no statement. Answers with an edit that Lean has checked, or the failing step and its goal."
    ),
}


@job(McpSettings)
def serve_mcp(settings: McpSettings) -> None:
    """Serve a coding agent on standard input and output. It returns when the agent closes them.

    Example:
        >>> hier_peft.serve_mcp(project="MyProject/")
    """
    import_extra("mcp", "The server for agents")
    from mcp.server import MCPServer

    server = MCPServer("hier-peft", version=__version__, log_level="WARNING")
    # A diff names its file from the current folder.
    with closing(Calls(settings)) as calls, chdir(calls.root), ThreadPoolExecutor() as threads:
        running: list[Call] = []
        for name, tool in (("fill", fill_tool), ("repair", repair_tool)):
            handler = _handler(tool, calls, threads, running, settings.time_limit)
            server.tool(name, description=_DESCRIPTIONS[name], structured_output=False)(handler)
        try:
            server.run("stdio")
        finally:
            for call in running:
                call.deadline.is_cancelled = True


def _handler(tool: Tool, calls: Calls, threads: ThreadPoolExecutor, running: list[Call], usual_limit: float) -> Any:
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver.exceptions import ToolError

    async def handle(
        context: Context,
        path: Annotated[str, Field(description="A saved .lean file, from the project's root.")],
        line: Annotated[int | None, Field(ge=1, description="Any line of the one declaration to work on.")] = None,
        hints: Annotated[list[str] | None, Field(description="Names of lemmas that you suspect are needed.")] = None,
        time_limit: Annotated[float, Field(gt=0, le=MAX_SECONDS, description="Seconds to the answer.")] = usual_limit,
        write: Annotated[bool, Field(description="Change the file, and not only show the edit.")] = False,
    ) -> str:
        call, start, doing = Call(path, line, hints or (), time_limit), time.monotonic(), ["Loading the file"]

        def listen(description: str, *_: object) -> None:
            doing[0] = description

        running.append(call)
        work = threads.submit(calls.run, tool, call)
        work.add_done_callback(lambda _: running.remove(call))
        answer = asyncio.wrap_future(work)
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody may be left to ask.
        progress_listeners.append(listen)
        try:
            while not answer.done() and (left := start + time_limit - time.monotonic()) > 0:
                await context.report_progress(time.monotonic() - start, time_limit, doing[0])
                await asyncio.wait([answer], timeout=min(left, _SECONDS_BETWEEN_REPORTS))
            if not answer.done():  # It goes on loading, which the next call is then spared.
                return f"Lean was still busy with the file after {time_limit:g} s. Nothing was changed. Call again."
            return answer.result().text(write)
        except HierPeftError as error:
            raise ToolError(str(error)) from None
        except BaseException:
            call.deadline.is_cancelled = True
            raise
        finally:
            progress_listeners.remove(listen)

    return handle
