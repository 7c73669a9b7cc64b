"""Proof search against real Lean, and the comparison of runs. Only a local model brings in torch."""

import importlib
from typing import TYPE_CHECKING, Any

_EXPORTS = {
    "compare_runs": "comparison",
    "Result": "results",
}
__all__ = list(_EXPORTS)

if TYPE_CHECKING:
    from hier_peft.proving.comparison import compare_runs as compare_runs
    from hier_peft.proving.results import Result as Result


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)
