"""HTTP to a completions server: its address and key, a deadline for each reply, and further tries."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar, cast

import httpx2
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from hier_peft import USER_AGENT
from hier_peft.common.errors import HierPeftError
from hier_peft.common.terminal import printable
from hier_peft.proving.tactics.request import NoAnswerError, PromptTooLongError, ServerError

API_KEY_VARIABLE = "HIER_PEFT_API_KEY"
MAX_REPLY_BYTES = 256 * 2**20
_MAX_PAUSE = 60.0
MAX_WAIT_FOR_A_RATE_LIMIT = 900.0
_SECONDS_BETWEEN_LOOKS = 0.1
_PASSING_STATUSES = (408, 409)
_WAIT_IN_BODY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')
_SECONDS = re.compile(r"\d{1,9}(?:\.\d+)?")
_CONTEXT_IS_FULL = re.compile(r"context.(length|size|window)|maximum model length", re.IGNORECASE)

Outcome = TypeVar("Outcome")


class TryAgain(Exception):
    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


class RateLimited(TryAgain):
    """It is waited out, and counts as no failed try."""


class Unfinished(TryAgain):
    """The server has the request, and may be at work on it."""


class BadRequest(ServerError):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes
    pause: float
    """The seconds that the server asks us to wait before another try."""


def _never() -> bool:
    return False


class Endpoint:
    """`url` is the address under which the server has `completions` and `models`."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self.url = _base_url(url)
        self._api_key = (api_key or "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise HierPeftError("The API key has characters that no HTTP header can hold.")
        key = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        # It follows no redirect, which would take the prompt to a host that the user did not name. Each request
        # has a connection of its own, since a server may close an idle one just as it is used again.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        try:
            self._client = httpx2.Client(base_url=self.url, headers={"User-Agent": USER_AGENT, **key}, limits=limits)
        except (ImportError, ValueError) as error:
            raise HierPeftError(f"The proxy that the environment names cannot be used: {error}") from error

    def send(
        self, route: str, body: dict[str, Any] | None, timeout: float, is_given_up: Callable[[], bool] = _never
    ) -> Reply:
        """A POST, or with no body a GET. Raises `TryAgain` unless a whole reply comes within `timeout` seconds."""
        reply: Future[Reply] = Future()

        def exchange() -> None:
            try:
                reply.set_result(self._exchange(route, body, timeout))
            except Exception as error:
                reply.set_exception(error)

        # The client's timeout starts again with every byte, so a reply that drips would never reach it.
        threading.Thread(target=exchange, daemon=True).start()
        _wait(timeout, is_given_up, reply)
        try:
            return reply.result(0)
        except (TimeoutError, httpx2.ReadTimeout):
            raise Unfinished("timed out") from None
        except httpx2.HTTPError as error:
            raise TryAgain(self.quote(str(error))) from None

    def refusal(self, reply: Reply, route: str) -> Exception:
        """What to raise for a status of 300 or more."""
        status, text = reply.status, reply.body[: 2**16].decode(errors="replace")
        cause = f"status {status}, {self.quote(text) or 'no message'}"
        if status == 429 and "insufficient_quota" not in text:
            in_body = _WAIT_IN_BODY.search(text)
            return RateLimited(cause, float(in_body[1]) if in_body else reply.pause)
        if status >= 500 or status in _PASSING_STATUSES:
            return TryAgain(cause, reply.pause)
        if status == 413 or _CONTEXT_IS_FULL.search(text):
            return PromptTooLongError(cause)
        if status == 403 and "flagged" in text:  # So OpenRouter answers a prompt that its filter has stopped.
            return BadRequest(f"{self.url}/{route} answered {cause}.")
        hint = f" Put the API key in {API_KEY_VARIABLE}." if status in (401, 403) else ""
        return (BadRequest if status in (400, 422) else ServerError)(f"{self.url}/{route} answered {cause}.{hint}")

    def retrying(
        self,
        attempt: Callable[[], Outcome],
        retries: int,
        first_pause: float,
        is_given_up: Callable[[], bool] = _never,
    ) -> Outcome:
        failures: list[TryAgain] = []

        def is_over(tries: RetryCallState) -> bool:
            failures.append(last := cast(TryAgain, tries.outcome and tries.outcome.exception()))
            if isinstance(last, RateLimited):
                return tries.idle_for + tries.upcoming_sleep > MAX_WAIT_FOR_A_RATE_LIMIT
            return sum(not isinstance(one, RateLimited) for one in failures) > retries

        def pause(tries: RetryCallState) -> float:
            last = cast(TryAgain, tries.outcome and tries.outcome.exception())
            own = wait_exponential(first_pause, _MAX_PAUSE)(tries)
            return max(own, last.pause if isinstance(last, RateLimited) else min(last.pause, _MAX_PAUSE))

        def sleep(seconds: float) -> None:
            _pause(seconds, is_given_up)

        try:
            return Retrying(sleep, is_over, pause, retry_if_exception_type(TryAgain), reraise=True)(attempt)
        except RateLimited as error:
            minutes = MAX_WAIT_FOR_A_RATE_LIMIT / 60
            raise ServerError(f"{self.url} has a rate limit that lasts over {minutes:g} minutes: {error}.") from None
        except TryAgain as error:
            raise ServerError(f"{self.url} gave no answer in {retries + 1} tries: {error}.") from None

    def quote(self, text: str) -> str:
        """What a server said, fit to be printed."""
        text = text.replace(self._api_key, "[key]") if self._api_key else text
        return printable(" ".join(text[:2000].split())[:300])

    def _exchange(self, route: str, body: dict[str, Any] | None, timeout: float) -> Reply:
        deadline, content = time.monotonic() + timeout, bytearray()
        with self._client.stream("POST" if body else "GET", route, json=body, timeout=timeout) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(content) > MAX_REPLY_BYTES:
                    raise ServerError(f"{self.url} sent more than {MAX_REPLY_BYTES // 2**20} MB in one reply.")
        pause = response.headers.get("Retry-After", "")
        return Reply(response.status_code, bytes(content), float(pause) if _SECONDS.fullmatch(pause) else 0.0)


def _pause(seconds: float, is_given_up: Callable[[], bool]) -> None:
    _wait(seconds, is_given_up, Future())


def _wait(seconds: float, is_given_up: Callable[[], bool], for_reply: "Future[Reply]") -> None:
    deadline = time.monotonic() + seconds
    while not for_reply.done() and (left := deadline - time.monotonic()) > 0:
        if is_given_up():
            raise NoAnswerError("nobody waits for the model's answer any more")
        wait([for_reply], min(left, _SECONDS_BETWEEN_LOOKS))


def _base_url(url: str) -> str:
    try:
        parts = httpx2.URL(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.host and (parts.port is None or 0 < parts.port < 2**16)
    except (httpx2.InvalidURL, ValueError):
        is_valid = False
    if not is_valid:
        raise HierPeftError("A server's address looks like http://localhost:8000/v1.")
    if parts.userinfo or parts.query:
        raise HierPeftError(f"A server's address takes no password or query. Put the API key in {API_KEY_VARIABLE}.")
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat") or "/v1"
    return str(parts.copy_with(path=path, fragment=None))
