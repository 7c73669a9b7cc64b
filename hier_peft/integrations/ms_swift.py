"""For ms-swift: importing this module makes `hierarchy_loss` one of its `callbacks`."""

import os
from typing import Any

import yaml
from swift.callbacks import TrainerCallback, callbacks_map

from hier_peft import HierPeftError, add_hierarchy_loss


class HierarchyCallback(TrainerCallback):
    def on_init_end(self, *args: Any, **kwargs: Any) -> None:
        if self.trainer.template.sequence_parallel_size > 1:
            raise HierPeftError("The flow loss does not support sequence_parallel_size, which splits an example.")
        # A plug-in can add no setting to ms-swift, but its YAML can set a variable.
        settings = yaml.safe_load(os.environ.get("HIERARCHY_LOSS", "{}"))
        if not isinstance(settings, dict):
            raise HierPeftError(f"HIERARCHY_LOSS holds settings, as in {{weight: 0.1}}, not {settings!r}.")
        add_hierarchy_loss(self.trainer, **settings)


callbacks_map["hierarchy_loss"] = HierarchyCallback
