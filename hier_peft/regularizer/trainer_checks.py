"""Which trainers the regularizer can serve, and what it needs from them."""

from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedTokenizerBase, Trainer

from hier_peft.attention.batch import LEVELS_KEY, NO_TOKENIZER
from hier_peft.attention.flow import DATA_PARALLEL
from hier_peft.common.errors import HierPeftError
from hier_peft.regularizer.objectives import FINE_TUNING, objective_of


def check_trainer(trainer: Any) -> None:
    if not isinstance(trainer, Trainer):
        raise HierPeftError(
            f"add_hierarchy_loss takes a transformers Trainer, not a {type(trainer).__name__}. "
            "In a training loop of your own, use hier_peft.FlowLoss."
        )
    objective = objective_of(trainer)
    if objective is not FINE_TUNING and LEVELS_KEY in (getattr(trainer.train_dataset, "column_names", None) or ()):
        raise HierPeftError(
            f"A `{LEVELS_KEY}` column cannot serve under {objective.name}, where a row gives several sequences. "
            "Drop it, and pass a tagger that finds your levels."
        )
    if trainer.args.n_gpu > 1 and not trainer.is_model_parallel:
        raise HierPeftError(DATA_PARALLEL.format(gpus=trainer.args.n_gpu))
    sizes = {"tensor": trainer.get_tp_size(), "context": trainer.get_cp_size(), "sequence": trainer.get_sp_size()}
    for kind, size in sizes.items():
        if size > 1:
            raise HierPeftError(
                f"The flow loss does not support {kind} parallelism, which splits one example's attention "
                "over ranks. Use DDP, DeepSpeed ZeRO or FSDP."
            )
    # A collator of the user's may add the levels; if it does not, the first batch is refused.
    has_stock_collator = (getattr(trainer.data_collator, "__module__", None) or "").startswith("transformers.")
    if find_tokenizer(trainer) is None and has_stock_collator and _lacks_levels(trainer.train_dataset):
        raise HierPeftError(NO_TOKENIZER)


def find_tokenizer(trainer: Trainer) -> Any:
    processor = trainer.processing_class
    if isinstance(processor, PreTrainedTokenizerBase):
        return processor
    holders: tuple[Any, ...] = (processor, trainer.data_collator)
    return next((holder.tokenizer for holder in holders if getattr(holder, "tokenizer", None) is not None), None)


def is_ready_to_run(trainer: Trainer) -> bool:
    """Whether the model that will be trained exists, whole and on its device, before `train` is called."""
    is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
    is_placed = trainer.place_model_on_device or trainer.is_model_parallel or trainer.args.device.type == "cpu"
    return is_placed and not is_sharded and trainer.model_init is None


def forget_probes(trainer: Any) -> None:
    """ZeRO-3 fetches weights ahead in the order of earlier passes. TRL's fused head breaks if it is among them."""
    sharding = getattr(getattr(trainer.model_wrapped, "optimizer", None), "parameter_offload", None)
    if sharding is not None and not (coordinator := sharding.get_param_coordinator()).is_invalid_trace():
        coordinator._invalidate_trace()


def _lacks_levels(dataset: Any) -> bool:
    if not hasattr(dataset, "__len__") or not len(dataset):
        return False  # Looking at a stream would use it up.
    first = dataset[0]
    return isinstance(first, Mapping) and LEVELS_KEY not in first
