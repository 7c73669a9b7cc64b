"""All that we tell the user while a job runs: notes, warnings and progress."""

import io
import re
import sys
import warnings
from typing import Any

from hier_peft.errors import HierarchyWarning

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with whatever a terminal would obey, and not show, written as an escape."""
    return _CONTROL_CHARACTER.sub(lambda control: ascii(control[0])[1:-1], text)


def set_up_terminal() -> None:
    """For commands: print our warnings without a line of code, and escape symbols that the output cannot encode."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    usual = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> str:
        is_ours = issubclass(category, HierarchyWarning)
        return f"warning: {message}\n" if is_ours else usual(message, category, *args, **kwargs)

    warnings.formatwarning = plain
