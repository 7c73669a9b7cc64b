"""`hier_peft.serve`: answer an editor's tactics until stopped."""

import os
import socket
from contextlib import ExitStack, closing
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.common.files import PathLike
from hier_peft.common.settings import Count, Option, Positive, job
from hier_peft.common.terminal import handling_stop_signals, note
from hier_peft.lean.pool import PoolOptions
from hier_peft.lean.toolchain.finding import find_toolchain
from hier_peft.lean.toolchain.projects import project_around
from hier_peft.proving.search.settings import SearchSettings
from hier_peft.proving.serving import limits
from hier_peft.proving.serving.project import EditedProject
from hier_peft.proving.serving.suggester import Suggester
from hier_peft.proving.tactics.choice import Model, SourceChoice
from hier_peft.proving.tactics.options import SourceOptions
from hier_peft.proving.tactics.request import Request
from hier_peft.proving.tactics.source import TacticSource

_SECONDS_TO_STOP = 3
_NAME_IT = "Start the server in yours, or name it with --project."
_FIELD_NAMES = {
    "name": "the theorem's name",
    "declaration": "its statement",
    "proof_so_far": "the proof so far",
    "context": "the project's context",
}


@dataclass(frozen=True)
class ServeSettings(PoolOptions, SourceOptions):
    model: "Model | None" = None
    _: KW_ONLY
    project: Annotated[
        PathLike | None,
        Option("The Lake project that gives goals their context. Default: the one around this folder.", str),
    ] = None
    host: Annotated[
        str, Option(f"Where to listen. Beyond loopback, the variable {limits.KEY_VARIABLE} must hold a key.")
    ] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), Option("0 takes any free one.")] = limits.DEFAULT_PORT
    samples: Annotated[Count, Option("The most suggestions in a reply, beside those of automation.")] = 8
    max_new_tokens: Annotated[Count | None, Option("The most tokens in a suggestion. Default: 128.")] = None
    time_limit: Annotated[Positive, Option("Seconds for a request, its time in the queue included.")] = 60.0
    queue: Annotated[Count, Option("The most requests in progress.")] = 32


@job(ServeSettings)
def serve(settings: ServeSettings) -> None:
    """Suggest tactics to LeanCopilot, llmstep and `hier_suggest`. It returns after Ctrl-C or SIGTERM.

    Example:
        >>> hier_peft.serve("runs/mine")
    """
    choice, host, port = SourceChoice(**settings.helping_sources()), settings.host, settings.port
    search = SearchSettings.create(beam=choice.has_beam, **settings.part(SearchSettings))
    uvicorn = import_extra("uvicorn", "The server")
    from hier_peft.proving.serving.app import is_loopback, make_app

    key = os.environ.get(limits.KEY_VARIABLE)
    if not key and not is_loopback(host):
        raise HierPeftError(
            f"On {host}, other machines could use the model. Set {limits.KEY_VARIABLE} to a key, or leave --host out "
            f"and reach this machine through a tunnel: ssh -N -L {port}:localhost:{port} THIS_MACHINE"
        )
    # The port is taken first, so that a clash shows before the model has been loaded.
    with _bound(host, port) as listener, ExitStack() as stack:
        source = choice.source
        _note_missing_fields(source)
        if not choice.server:  # A fault shows now, and the first answer is quick.
            source.generate(Request("⊢ True", 1, 0, search, prefix="t"))
        folder, project = settings.project or project_around(Path()), None
        if source.uses_context and folder:
            project = stack.enter_context(closing(EditedProject(find_toolchain(folder), settings)))
        elif settings.lookup or source.shows_context:
            raise HierPeftError(f"Lookup, and a model whose prompt shows context, draw on a Lake project. {_NAME_IT}")
        elif source.uses_context:
            note(f"Without a Lake project, goals get no earlier steps and no lemmas. {_NAME_IT}")
        suggester = Suggester(source, search, settings.queue, project)
        app = make_app(suggester, key, is_loopback(host))
        options = {"log_level": "warning", "lifespan": "off", "timeout_graceful_shutdown": _SECONDS_TO_STOP}
        server = uvicorn.Server(uvicorn.Config(app, proxy_headers=False, **options))
        # uvicorn raises the signal again once it has stopped, which would end our caller too.
        with handling_stop_signals(lambda _: setattr(server, "should_exit", True)):
            listener.listen()
            shown = f"[{host}]" if ":" in host else host
            note(f"Listening on http://{shown}:{listener.getsockname()[1]}. Ctrl-C stops it.")
            try:
                server.run([listener])
            finally:
                suggester.close()


def _bound(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise HierPeftError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port.") from error
    return listener


def _note_missing_fields(source: TacticSource) -> None:
    if fields := source.prompt_fields:
        note(
            f"This model's prompt also shows {' and '.join(_FIELD_NAMES[name] for name in fields)}. LeanCopilot and "
            "llmstep send only the state, so they get worse suggestions than `hier_suggest`, which "
            "`hier-peft install-tactic` writes into your project."
        )
