"""For Axolotl: list `hier_peft.integrations.axolotl.HierarchyPlugin` under `plugins`."""

from typing import Any

from axolotl.integrations.base import BasePlugin
from pydantic import BaseModel

from hier_peft import HierPeftError, add_hierarchy_loss


class HierarchyArgs(BaseModel):
    hierarchy_loss: dict[str, Any] | None = None
    """The keywords of `add_hierarchy_loss`."""


class HierarchyPlugin(BasePlugin):
    def get_input_args(self) -> str:
        return f"{__name__}.HierarchyArgs"

    def post_trainer_create(self, cfg: Any, trainer: Any) -> None:
        if (cfg.context_parallel_size or 1) > 1:
            raise HierPeftError("The flow loss does not support context_parallel_size, which splits an example.")
        add_hierarchy_loss(trainer, **(cfg.hierarchy_loss or {}))
