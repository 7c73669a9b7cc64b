"""Compiling our Lean program, once for each toolchain."""

import hashlib
import os
import tempfile
from pathlib import Path

from hier_peft.common.files import locked
from hier_peft.common.terminal import note
from hier_peft.lean.toolchain.finding import Toolchain, cache_folder
from hier_peft.lean.toolchain.processes import run_to_end
from hier_peft.lean.toolchain.versions import NEWEST, SUPPORTED, UnsupportedLeanError, release_in

PROGRAM = Path(__file__).parent / "program"
# Each imports only from those before it.
_PARTS = (
    *("Goals", "Basic", "Source", "Declaration", "Last", "Refusals", "Allowed", "Kernel", "Gate", "Step", "Pose"),
    *("Compare", "Repeats", "Site", "Readings", "Answer", "Outline", "Record", "Holes", "Parts", "Resting", "Fill"),
    *("Facts", "Relevance", "Fits", "Values", "Refute", "Tree", "Draft", "Names", "Mend", "Surroundings"),
)
MODULES = (*(f"HierPeft/{part}" for part in _PARTS), "Main")


def program_path(toolchain: Toolchain) -> Path:
    """Where the program for this toolchain is, or will be once built."""
    digest = hashlib.sha256(f"{toolchain.version}\n{toolchain.sysroot}\n".encode())
    for module in MODULES:
        digest.update((PROGRAM / f"{module}.lean").read_bytes())
    return cache_folder() / "programs" / f"hier-peft-lean-{digest.hexdigest()[:16]}"


def build_program(toolchain: Toolchain) -> Path:
    """The program's path, after building it if need be. Safe to call from several threads and processes."""
    program = program_path(toolchain)
    if not program.exists():
        with locked(program.with_suffix(".lock")):
            if not program.exists():
                note("Building the program that drives Lean. This takes about a minute, once.")
                with tempfile.TemporaryDirectory(dir=program.parent) as folder:
                    _compile(toolchain, Path(folder)).replace(program)
    return program


def _compile(toolchain: Toolchain, folder: Path) -> Path:
    environment = toolchain.environment | {"LEAN_PATH": str(folder)}
    (folder / "HierPeft").mkdir()
    for module in MODULES:
        outputs = ["-o", f"{folder / module}.olean", "-c", f"{folder / module}.c"]
        done = run_to_end([toolchain.lean, *outputs, f"{module}.lean"], environment, PROGRAM)
        if done.returncode != 0:
            raise UnsupportedLeanError(
                f"{toolchain.version} does not fit: hier_peft's Lean program is written for {SUPPORTED}, "
                f"and this version cannot compile it.\n{(done.stdout + done.stderr).strip()[:2000]}"
            )
    # Linked against Lean's shared library, the program is small, and interpreted tactics find Lean's native code.
    library = toolchain.sysroot / "lib" / "lean"
    # An older `leanc` would take this flag for a library called `eanshared`.
    shared = ["-leanshared"] if (release_in(toolchain.version) or NEWEST) >= (4, 17) else []
    link = [*shared, "-lleanshared", "-Xlinker", "-rpath", "-Xlinker", str(library), "-o", "program"]
    leanc = toolchain.sysroot / "bin" / "leanc"
    command: list[str | Path] = [leanc, "-O1", "-DNDEBUG", *(f"{module}.c" for module in MODULES), *link]
    done = run_to_end(command, os.environ | environment, folder)  # A C compiler has variables of its own.
    if done.returncode != 0:
        raise UnsupportedLeanError(
            f"{leanc} could not build hier_peft's Lean program. It needs a working C compiler.\n"
            f"{(done.stdout + done.stderr).strip()[-2000:]}"
        )
    return folder / "program"
