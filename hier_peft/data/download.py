"""Fetch a data file once. A transfer that is cut off goes on where it stopped, and is never taken for the whole."""

import hashlib
import http.client
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from filelock import FileLock
from huggingface_hub import cached_assets_path
from tqdm.auto import tqdm

from hier_peft.errors import HierPeftError

ATTEMPTS = 4
TIMEOUT_SECONDS = 60


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def download(url: str) -> Path:
    name = re.sub(r"[^\w.-]", "_", Path(urllib.parse.urlsplit(url).path).name).strip(".") or "data"
    folder = cached_assets_path("hier_peft", "downloads", hashlib.sha256(url.encode()).hexdigest()[:16])
    target, partial = folder / name, folder / f"{name}.partial"
    with FileLock(folder / f"{name}.lock"):
        for attempt in range(1, ATTEMPTS + 1):
            if target.is_file():
                break
            try:
                _continue_download(url, partial)
                partial.replace(target)
            except (OSError, http.client.HTTPException) as error:
                status = error.code if isinstance(error, urllib.error.HTTPError) else None
                if status == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    partial.unlink(missing_ok=True)
                if attempt == ATTEMPTS or status in (401, 403, 404):
                    raise HierPeftError(
                        f"{url} could not be downloaded: {error}. The same command goes on where this one stopped. "
                        "Or fetch the file yourself, and pass its path as --train_data."
                    ) from error
                time.sleep(0.5 * attempt)
    return target


def _continue_download(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.is_file() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page, not data")
        have = have if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
        size = None if response.length is None else have + response.length
        bar = tqdm(desc=partial.stem, total=size, initial=have, unit="B", unit_scale=True)
        with partial.open("ab" if have else "wb") as file, bar:
            while chunk := response.read1(2**20):
                file.write(chunk)
                bar.update(len(chunk))
    if size is not None and partial.stat().st_size != size:
        raise OSError(f"the transfer ended after {partial.stat().st_size:,} of {size:,} bytes")
