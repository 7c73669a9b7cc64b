"""Our own files: versioned records, replacement that is whole or not at all, and locks.

The rule that all writing follows: we delete or replace only what we wrote, and only once its replacement is whole.
"""

import hashlib
import os
from pathlib import Path

from hier_peft.errors import HierPeftError

MAX_TEXT_BYTES = 16 * 2**20
PathLike = str | os.PathLike[str]


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def read_text(path: Path, max_bytes: int | None = MAX_TEXT_BYTES) -> str:
    try:
        if max_bytes is not None and path.stat().st_size > max_bytes:
            raise HierPeftError(f"{path}: larger than {max_bytes // 2**20} MB. Split it into smaller files.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise HierPeftError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise HierPeftError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise HierPeftError(f"{path}: holds NUL bytes, as UTF-16 does. Save the file as UTF-8.")
    return text
