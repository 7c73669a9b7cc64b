"""Run a recipe's script on CPU ranks, along a path that otherwise needs GPUs: as_on_gpus.py SCRIPT FLAG…"""

import os
import runpy
import sys

from accelerate.state import AcceleratorState, DistributedType, PartialState

from hier_peft.training import preflight

sys.argv = sys.argv[1:]

if os.environ.get("ACCELERATE_USE_FSDP"):
    initialize = AcceleratorState.__init__

    def with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
        """accelerate drops its plug-in on a CPU, though FSDP2 itself runs there."""
        initialize(state, *args, **kwargs)
        if fsdp_plugin is not None:
            state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState().distributed_type = DistributedType.FSDP

    AcceleratorState.__init__ = with_fsdp
else:
    fit = preflight.fit_to_hardware
    preflight.fit_to_hardware = lambda settings, _: fit(settings, preflight.Hardware(2, "cuda", 2**34))

runpy.run_path(sys.argv[0], run_name="__main__")
