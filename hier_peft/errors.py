"""What this package raises when the user, not the package, must change something."""

import importlib
import io
import sys
import warnings
from types import ModuleType
from typing import Any


class HierPeftError(ValueError):
    """Bad input or settings. The message names the cause and the fix; commands print it without a traceback."""


class HierarchyWarning(UserWarning):
    """Training goes on, but the regularizer does less, or costs more, than the user may expect."""


def import_extra(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional dependency, or answer with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        package = package or error.name
        raise HierPeftError(f"{purpose} needs {package}. Install it with: pip install {package}") from error


def set_up_terminal() -> None:
    """For commands: print our warnings without a line of code, and escape symbols that the output cannot encode."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    usual = warnings.formatwarning

    def plain(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> str:
        is_ours = issubclass(category, HierarchyWarning)
        return f"warning: {message}\n" if is_ours else usual(message, category, *args, **kwargs)

    warnings.formatwarning = plain
