"""The versions of Lean that our Lean program is written for."""

import re

from hier_peft.common.errors import HierPeftError
from hier_peft.common.lean_text.syntax import is_module
from hier_peft.common.terminal import note

OLDEST, NEWEST = (4, 15), (4, 33)
"""Tests run on the newest. The rest is from release notes, and from libraries written for those versions."""
SUPPORTED = "Lean {}.{} to {}.{}".format(*OLDEST, *NEWEST)
FIRST_WITH_AXIOMS_IN_MODULES = (4, 30)


class UnsupportedLeanError(HierPeftError):
    """This version of Lean cannot do the job."""


def release_in(text: str) -> tuple[int, int] | None:
    """Of a `lean-toolchain` line or of `lean --version`. A nightly or a linked toolchain may name none."""
    found = re.search(r"(?:^|:|version )v?(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def require_supported(version: str, whose: str) -> None:
    """`whose` completes "… is Lean 4.9"."""
    if (release := release_in(version)) and release < OLDEST:
        raise UnsupportedLeanError(
            f"{whose} Lean {release[0]}.{release[1]}, and hier_peft works with {SUPPORTED}. "
            "Use a project, and a Mathlib, of that range. The model itself can stay as it is."
        )


def require_axioms_known(version: str, text: str, file: str) -> None:
    """Before Lean 4.30, every theorem that a `module` imports looks like an axiom, with or without a `sorry` in it."""
    if (release := release_in(version)) and release < FIRST_WITH_AXIOMS_IN_MODULES and is_module(text):
        raise UnsupportedLeanError(
            f"{file} is a `module`, in which Lean {release[0]}.{release[1]} cannot tell the axioms of a proof. "
            "To search or check proofs in it, use Lean {}.{} or newer.".format(*FIRST_WITH_AXIOMS_IN_MODULES)
        )


def note_if_newer(version: str) -> None:
    if (release := release_in(version)) and release > NEWEST:
        note(f"note: Lean {release[0]}.{release[1]} is newer than {SUPPORTED}, which hier_peft knows. Trying it.")
