"""Fetch a data file once. A transfer that is cut off goes on where it stopped, and is never taken for the whole."""

import hashlib
import http.client
import re
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from huggingface_hub import cached_assets_path
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from hier_peft import USER_AGENT
from hier_peft.errors import HierPeftError
from hier_peft.files import locked
from hier_peft.terminal import progress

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
    if is_url(source) and local.lower().endswith(".lean") and not trust_remote_code:
        raise HierPeftError(
            f"{source.partition('?')[0]} is a Lean file, which can run any code. Read {local}, and if you trust it, "
            "pass --trust-remote-code."
        )
    return local


def download(url: str) -> Path:
    name = re.sub(r"[^\w.-]", "_", Path(urllib.parse.urlsplit(url).path).name).strip(".") or "data"
    folder = cached_assets_path("hier_peft", "downloads", hashlib.sha256(url.encode()).hexdigest()[:16])
    target, partial = folder / name, folder / f"{name}.partial"
    with locked(folder / f"{name}.lock"):
        try:
            if not target.is_file():
                _continue_download(url, partial)
                partial.replace(target)
        except (OSError, http.client.HTTPException) as error:
            raise HierPeftError(
                f"{url} could not be downloaded: {error}. The same command goes on where this one stopped. "
                "Or fetch the file yourself, and pass its path, as in --train_data."
            ) from error
    return target


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError | http.client.HTTPException) and getattr(error, "code", 0) not in (401, 403, 404)


@retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(ATTEMPTS), wait=wait_exponential(0.5), reraise=True)
def _continue_download(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.is_file() else 0
    request = urllib.request.Request(url, headers={"User-Agent": USER_AGENT})  # Some hosts turn Python's own away.
    if have:
        request.add_header("Range", f"bytes={have}-")
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink(missing_ok=True)
        raise
    with response:
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page, not data")
        have = have if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
        size = None if response.length is None else have + response.length
        with partial.open("ab" if have else "wb") as file, progress(partial.stem, size) as advance:
            advance(have)
            while chunk := response.read1(2**20):
                file.write(chunk)
                advance(len(chunk))
    if size is not None and partial.stat().st_size != size:
        raise OSError(f"the transfer ended after {partial.stat().st_size:,} of {size:,} bytes")
