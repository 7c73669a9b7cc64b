"""The Trainer's arguments for a recipe's settings, with nothing in the environment overruling them."""

import os

from accelerate.utils import patch_environment
from transformers import TrainingArguments

from hier_peft.common.errors import HierPeftError, import_extra
from hier_peft.training.arguments import LayeredSettings
from hier_peft.training.hardware import Hardware, set_up_deepspeed


def build_training_arguments(
    kind: type, settings: LayeredSettings, hardware: Hardware, dry_run: bool
) -> TrainingArguments:
    values = settings.values
    # accelerate refuses a DeepSpeed config beside its own options, which are in the settings by now.
    hidden = {"ACCELERATE_CONFIG_DS_FIELDS": ""}
    if values.get("deepspeed") and dry_run:
        import_extra("deepspeed", "Training on several devices with this recipe")
        values["deepspeed"], hidden["ACCELERATE_USE_DEEPSPEED"] = None, "false"
    elif values.get("deepspeed"):
        set_up_deepspeed(values, on_cpu=hardware.kind == "cpu")
    if token := values.pop("hub_token", None):
        os.environ["HF_TOKEN"] = token  # Trainer would pickle it into training_args.bin, and push that.
    values.setdefault("bf16", False)  # TRL would turn it on.
    with patch_environment(**hidden):
        args: TrainingArguments = settings.build(kind)
    if not (args.bf16 or args.fp16) and args.mixed_precision in ("bf16", "fp16"):
        args.mixed_precision = "no"  # It came from the launcher, and a flag has turned it off.
    if args.deepspeed and (mismatches := args.hf_deepspeed_config.mismatches):
        raise HierPeftError(
            'The DeepSpeed config (ds) and the settings (hf) disagree. Put "auto" in the config for these:\n'
            + "\n".join(mismatches)
        )
    return args
