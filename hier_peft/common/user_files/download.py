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


def local_copy(source: str) -> str:
    """What a URL was downloaded to. Any other source is returned as it is."""
    return str(download(source)) if is_url(source) else source


def local_source(source: str, trust_remote_code: bool) -> str:
    """`local_copy`, for what Lean is to read. A Lean file runs as the user's own would."""
    local = local_copy(source)
    if is_url(source) and is_lean_file(local) and not trust_remote_code:
        raise HierPeftError(
            f"{source.partition('?')[0]} is a Lean file, which can run any code. Read {local}, and if you trust it, "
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
            raise HierPeftError(
                f"{url} could not be downloaded: {cause}. The same command goes on where this one stopped. "
                "Or fetch the file yourself, and pass its path, as in --train_data."
            ) from error
    return target


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, httpx2.HTTPStatusError):
        return error.response.status_code not in (401, 403, 404)
    return isinstance(error, httpx2.TransportError)


@retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(ATTEMPTS), wait=wait_exponential(0.5), reraise=True)
def _continue_download(url: str, partial: Path) -> None:
    """The client raises an error if the body ends before its announced length."""
    have = partial.stat().st_size if partial.is_file() else 0
    # Uncompressed, since a range counts the bytes as they are sent.
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink(missing_ok=True)
        response.raise_for_status()
        if response.headers.get("Content-Type", "").lower().startswith("text/html"):
            raise OSError("the server sent a web page, not data")
        have = have if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        size = have + int(length) if (length := response.headers.get("Content-Length")) else None
        with partial.open("ab" if have else "wb") as file, progress(partial.stem, size) as advance:
            advance(have)
            for chunk in response.iter_raw():
                advance(file.write(chunk))
