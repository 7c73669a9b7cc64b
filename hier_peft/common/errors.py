"""What this package raises when the user, not the package, must change something."""

import importlib
from numbers import Integral
from types import ModuleType


class HierPeftError(ValueError):
    """Bad input or settings. The message names the cause and the fix; commands print it without a traceback.

    Example:
        >>> try:
        ...     hier_peft.HierarchyConfig(weight=-1)
        ... except hier_peft.HierPeftError as error:
        ...     message = str(error)
    """


class HierarchyWarning(UserWarning):
    """Training goes on, but the flow loss does less, or costs more, than the user may expect.

    Example:
        >>> warnings.simplefilter("error", hier_peft.HierarchyWarning)  # to stop instead
    """


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a job, after it had saved what the same call needs to resume."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("The job was stopped. The same call resumes it.")
        self.signal_number = signal_number


def require_counts(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Integral) and value >= 1):
            raise HierPeftError(f"{name} must be a whole number that is 1 or more, not {value!r}.")


def import_extra(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional dependency, or answer with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        package = package or error.name
        raise HierPeftError(f"{purpose} needs {package}. Install it with: pip install {package}") from error
