"""What this package raises when the user, not the package, must change something."""

import importlib
from types import ModuleType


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
