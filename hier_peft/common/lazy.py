"""Package exports that are imported on first use."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hier_peft.common.errors import needing_libraries


def lazy_exports(package: str, file: str) -> tuple[list[str], Callable[[str], Any]]:
    """The `__all__` and `__getattr__` of a package that lists its exports once, under `if TYPE_CHECKING:`."""
    (block,) = (node for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.If))
    imports = (node for node in block.body if isinstance(node, ast.ImportFrom))
    module_of = {alias.name: str(node.module) for node in imports for alias in node.names}

    def get(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with needing_libraries(f"{package}.{name}"):
            return getattr(importlib.import_module(module_of[name]), name)

    return list(module_of), get
