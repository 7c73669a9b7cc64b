"""The versions of Lean that our Lean program is written for."""

import re

from hier_peft.errors import HierPeftError
from hier_peft.terminal import note

OLDEST, NEWEST = (4, 15), (4, 33)
"""Tests run on the newest. The rest is from release notes, and from libraries written for those versions."""
SUPPORTED = "Lean {}.{} to {}.{}".format(*OLDEST, *NEWEST)


def release_in(text: str) -> tuple[int, int] | None:
    """Of a `lean-toolchain` line or of `lean --version`. A nightly or a linked toolchain may name none."""
    found = re.search(r"(?:^|:|version )v?(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def require_supported(version: str, whose: str) -> None:
    """`whose` completes "… is Lean 4.9"."""
    if (release := release_in(version)) and release < OLDEST:
        raise HierPeftError(
            f"{whose} Lean {release[0]}.{release[1]}, and hier_peft works with {SUPPORTED}. "
            "Use a project, and a Mathlib, of that range. The model itself can stay as it is."
        )


def note_if_newer(version: str) -> None:
    if (release := release_in(version)) and release > NEWEST:
        note(f"note: Lean {release[0]}.{release[1]} is newer than {SUPPORTED}, which hier_peft knows. Trying it.")
