"""The server's routes: LeanCopilot's protocol, llmstep's, our own tactic's, and a health check."""

import asyncio
import ipaddress
import secrets
from collections.abc import Callable
from http import HTTPStatus
from itertools import islice
from typing import Annotated, Any, TypeVar

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from starlette.requests import ClientDisconnect

from hier_peft.data.prompts.context import completed, context_from_text
from hier_peft.lean.facts import Facts
from hier_peft.proving.search.shortening import simpler_forms
from hier_peft.proving.serving import limits
from hier_peft.proving.serving.suggester import Refusal, StateInFile, Suggester, Suggestion

Text = Annotated[str, StringConstraints(max_length=limits.MAX_TEXT_CHARACTERS)]
State = Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1)]


class EditorRequest(BaseModel):
    state: State
    prefix: Annotated[str, StringConstraints(max_length=limits.MAX_PREFIX_CHARACTERS)] | None = None

    def surroundings(self) -> tuple[str, str, str, str]:
        """The theorem's name, header, declaration and proof so far."""
        return "", "", "", ""

    def place(self) -> StateInFile | None:
        return None


class LeanCopilotQuestion(EditorRequest):
    state: State = Field(alias="input")


class LlmstepQuestion(EditorRequest):
    state: State = Field(alias="tactic_state")


class OwnQuestion(EditorRequest):
    name: Text = ""
    header: Text = ""
    declaration: Text = ""
    proof_so_far: Text = ""
    file: Text = ""
    above: str = ""
    facts: Facts | None = None

    def place(self) -> StateInFile | None:
        return StateInFile(self.file, self.above, self.facts) if self.facts else None

    def surroundings(self) -> tuple[str, str, str, str]:
        return self.name, self.header, self.declaration, self.proof_so_far


class TacticToShorten(BaseModel):
    tactic: Annotated[str, StringConstraints(max_length=limits.MAX_TACTIC_CHARACTERS)]


Asked = TypeVar("Asked", bound=BaseModel)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def make_app(suggester: Suggester, key: str | None, is_local: bool) -> FastAPI:
    """`is_local` says that it listens on loopback, where any other `Host` is a web page's doing."""
    app = FastAPI(openapi_url=None, dependencies=[Depends(_guard(key, is_local))])

    @app.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> JSONResponse:
        # Closing spares us the rest of a body that was not read.
        return JSONResponse({"error": str(refusal)}, refusal.status, {"Connection": "close"})

    async def suggestions(request: Request, kind: type[EditorRequest]) -> list[Suggestion]:
        question = await _read(request, kind)
        context = completed(context_from_text(*question.surroundings()), question.state)
        return await suggester.suggest(
            question.state, question.prefix or "", context, request.receive, question.place()
        )

    @app.post("/generate")
    async def for_lean_copilot(request: Request) -> dict[str, Any]:
        found = await suggestions(request, LeanCopilotQuestion)
        return {"outputs": [{"output": one.tactic, "score": one.score} for one in found]}

    @app.post("/")
    async def for_llmstep(request: Request) -> dict[str, Any]:
        return {"suggestions": [one.tactic for one in await suggestions(request, LlmstepQuestion)]}

    @app.post("/suggest")
    async def for_our_tactic(request: Request) -> dict[str, Any]:
        return {"suggestions": [one.tactic for one in await suggestions(request, OwnQuestion)]}

    @app.post("/simpler")
    async def for_shortening(request: Request) -> dict[str, Any]:
        tactic = (await _read(request, TacticToShorten)).tactic
        return {"simpler": list(islice(simpler_forms(tactic), limits.MAX_SIMPLER_FORMS))}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "in_progress": suggester.in_progress}

    return app


def _guard(key: str | None, is_local: bool) -> Callable[[Request], Any]:
    async def guard(request: Request) -> None:
        # We serve no pages, so every page is foreign. One whose name now points at us sends that name as the Host.
        if "origin" in request.headers:
            raise Refusal(HTTPStatus.FORBIDDEN, "Requests from web pages are refused.")
        host = request.headers.get("host", "localhost")
        name, _, port = host.rpartition(":")
        if is_local and not is_loopback(name if name and port.isdecimal() else host):
            raise Refusal(HTTPStatus.FORBIDDEN, "Ask for this server as localhost or 127.0.0.1.")
        given = request.headers.get("authorization", "").encode("latin-1")
        if key and not secrets.compare_digest(given, f"Bearer {key}".encode()):
            message = f"Send the server's {limits.KEY_VARIABLE} in the header `Authorization: Bearer KEY`."
            raise Refusal(HTTPStatus.UNAUTHORIZED, message)

    return guard


async def _read(request: Request, kind: type[Asked]) -> Asked:
    """As JSON, whatever the Content-Type, since clients send none or a wrong one."""
    too_large = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may have {limits.MAX_BODY_BYTES:,} bytes."
    if int(request.headers.get("content-length", 0)) > limits.MAX_BODY_BYTES:
        raise Refusal(*too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(limits.SECONDS_FOR_BODY):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.MAX_BODY_BYTES:
                    raise Refusal(*too_large)
        return kind.model_validate_json(body)
    except (TimeoutError, ClientDisconnect):
        message = f"The request was not complete within {limits.SECONDS_FOR_BODY:g} s."
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, message) from None
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE if fault["type"] == "string_too_long" else HTTPStatus.BAD_REQUEST
        raise Refusal(status, f"{fault['loc'][0] if fault['loc'] else 'The request'}: {fault['msg']}.") from None
