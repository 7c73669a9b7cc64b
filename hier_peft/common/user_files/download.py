"""Fetch a data file once. A transfer that is cut off goes on where it stopped, and is never taken for the whole."""

import hashlib
import os
import re
import urllib.parse
from http import HTTPStatus
from pathlib import Path

import httpx2
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from hier_peft import USER_AGENT
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import as_path, is_lean_file, locked
from hier_peft.common.terminal import progress

ATTEMPTS = 4
TIMEOUT_SECONDS = 60


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def without_secrets(source: str) -> str:
    """How a source is shown and stored. A URL's query may hold a key, and it may have a password before its host."""
    return re.sub(r"(?<=://)[^/]*@", "", re.split(r"[?#]", source)[0], count=1) if is_url(source) else source


def local_copy(source: str) -> str:
    """What a URL was downloaded to. Any other source is returned as it is."""
    return str(download(source)) if is_url(source) else source


def local_source(source: str, trust_remote_code: bool) -> str:
    """`local_copy`, for what Lean is to read. A Lean file runs as the user's own would."""
    local = local_copy(source)
    if is_url(source) and is_lean_file(local) and not trust_remote_code:
        raise HierPeftError(
            f"{without_secrets(source)} is a Lean file, which can run any code. Read {local}, and if you trust it, "
            "pass --trust-remote-code."
        )
    return local


def assets_cache() -> Path:
    """Hugging Face's, by its documented variables. `huggingface_hub` would add a fifth to the slim install."""
    home = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    return as_path(os.path.expandvars(os.environ.get("HF_ASSETS_CACHE", Path(home, "assets"))))


def download(url: str) -> Path:
    name = re.sub(r"[^\w.-]", "_", Path(urllib.parse.urlsplit(url).path).name).strip(".") or "data"
    folder = assets_cache() / "hier_peft" / "downloads" / hashlib.sha256(url.encode()).hexdigest()[:16]
    target, partial = folder / name, folder / f"{name}.partial"
    with locked(folder / f"{name}.lock"):
        try:
            if not target.is_file():
                _continue_download(url, partial)
                partial.replace(target)
        except (OSError, ImportError, httpx2.HTTPError, httpx2.InvalidURL) as error:  # A proxy may need a package.
            cause = str(error).partition("\n")[0]
            if isinstance(error, httpx2.HTTPStatusError):  # Its own words have the URL.
                cause = f"the server answered {error.response.status_code} {error.response.reason_phrase}".strip()
            raise HierPeftError(
                f"{without_secrets(url)} could not be downloaded: {cause}. The same command tries again. "
                "Or fetch the file yourself, and pass its path, as in --train_data."
            ) from None
    return target


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx2.HTTPStatusError):
        return error.response.status_code not in (401, 403, 404)
    return isinstance(error, httpx2.TransportError)


def _version_of(response: httpx2.Response) -> str:
    """What tells this file from a later one at its address. Without that, a transfer must start again."""
    tag = response.headers.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else response.headers.get("Last-Modified", "")


@retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(ATTEMPTS), wait=wait_exponential(0.5), reraise=True)
def _continue_download(url: str, partial: Path) -> None:
    """The client raises an error if the body ends before its announced length."""
    noted = partial.with_suffix(".version")
    version = noted.read_text() if noted.is_file() and partial.is_file() else ""
    have = partial.stat().st_size if version else 0
    # Uncompressed, since a range counts the bytes as they are sent.
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    if have:
        headers |= {"Range": f"bytes={have}-", "If-Range": version}
    with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS) as response:
        goes_on = have > 0 and response.status_code == HTTPStatus.PARTIAL_CONTENT
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE or (
            goes_on and _version_of(response) != version
        ):
            partial.unlink(missing_ok=True)
            raise httpx2.RemoteProtocolError("the file has changed on the server")
        response.raise_for_status()
        if response.headers.get("Content-Type", "").lower().startswith("text/html"):
            raise OSError("the server sent a web page, not data")
        if not goes_on:
            have = 0
            partial.unlink(missing_ok=True)
            noted.write_text(_version_of(response))
        size = have + int(length) if (length := response.headers.get("Content-Length")) else None
        with partial.open("ab") as file, progress(partial.stem, size) as advance:
            advance(have)
            for chunk in response.iter_raw():
                advance(file.write(chunk))
