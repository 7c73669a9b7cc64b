"""A fingerprint of all that some Lean texts import from a project, so that a change to it is noticed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from hier_peft.files import digest
from hier_peft.lean.theorems import imports_of
from hier_peft.toolchain.finding import Toolchain

_KEYWORDS = {"prelude", "module", "public", "meta", "import", "all"}


def digest_of_imports(texts: Iterable[str], toolchain: Toolchain) -> str:
    """It covers imports of imports, and leaves out Lean's own library, for which the version stands."""
    built, sources = (_folders(toolchain, variable) for variable in ("LEAN_PATH", "LEAN_SRC_PATH"))
    waiting = {module for text in texts for module in _modules(text)}
    hashes: dict[str, list[str]] = {}
    while waiting:
        module = waiting.pop()
        source, compiled = _find(sources, module, ".lean"), _find(built, module, ".olean")
        # Lake keeps a hash beside each compiled file, which spares reading Mathlib's gigabytes.
        compiled = compiled and (_find(built, module, ".olean.hash") or compiled)
        hashes[module] = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (source, compiled) if file]
        if source:
            waiting |= _modules(source.read_text(encoding="utf-8-sig", errors="replace")) - hashes.keys()
    return digest(sorted(entry for entry in hashes.items() if entry[1]))


def _modules(text: str) -> set[str]:
    return {word for line in imports_of(text).split("\n") for word in line.partition("--")[0].split()} - _KEYWORDS


def _folders(toolchain: Toolchain, variable: str) -> list[Path]:
    folders = (
        Path(toolchain.project or "", entry)
        for entry in toolchain.environment.get(variable, "").split(os.pathsep)
        if entry
    )
    return [folder for folder in folders if not folder.resolve().is_relative_to(toolchain.sysroot)]


def _find(folders: list[Path], module: str, suffix: str) -> Path | None:
    name = module.replace(".", "/").replace("«", "").replace("»", "") + suffix
    return next((folder / name for folder in folders if (folder / name).is_file()), None)
