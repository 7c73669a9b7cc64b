"""What this package raises when the user, not the package, must change something."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from types import ModuleType

# Models and training need most of these together, so one command brings them all.
_LEFT_OUT_OF_SLIM = (
    *("torch", "transformers", "peft", "accelerate", "safetensors", "huggingface_hub"),
    *("datasets", "scipy", "yaml", "tqdm"),
)
WHAT_TO_INSTALL = {
    **dict.fromkeys(_LEFT_OUT_OF_SLIM, '"hier-peft-slim[full]"'),
    "pyarrow": "pyarrow",
    "bitsandbytes": "bitsandbytes",
    "deepspeed": "deepspeed",
    "matplotlib": "matplotlib",
    "fastapi": "fastapi uvicorn",
    "uvicorn": "fastapi uvicorn",
    "mcp": "mcp",
    "rattler": "py-rattler",
    "trl": "trl",
}
"""For each library that an install may lack, by the name that it is imported under."""


class HierPeftError(ValueError):
    """Bad input or settings. The message names the cause and the fix; commands print it without a traceback.

    Example:
        >>> try:
        ...     hier_peft.HierarchyConfig(weight=-1)
        ... except hier_peft.HierPeftError as error:
        ...     message = str(error)
    """


class MissingLibraryError(HierPeftError, ImportError):
    """A library is not installed. It is an `ImportError` too, since importing one of our names can raise it."""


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


@contextmanager
def needing_libraries(purpose: str) -> Iterator[None]:
    """Inside the block, a library that an install may lack is reported with the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in WHAT_TO_INSTALL:
            raise
        message = f"{purpose} needs {error.name}. Install it with: pip install {WHAT_TO_INSTALL[error.name]}"
        raise MissingLibraryError(message) from None


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import a library that an install may lack."""
    with needing_libraries(purpose):
        return importlib.import_module(module)
