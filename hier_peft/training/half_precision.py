"""Try a run's half precision on a few of its examples, and give it up if it is a default that harms the model."""

import copy
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from peft import prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, TrainingArguments
from transformers.integrations.deepspeed import set_hf_deepspeed_config, unset_hf_deepspeed_config

from hier_peft.common.terminal import note, warn
from hier_peft.models.precision import PrecisionCheck, has_room_for_float32, needs_half_precision, token_losses
from hier_peft.training.arguments import LayeredSettings, RecipeArguments
from hier_peft.training.launcher_settings import is_on

FLOAT32_FLAGS = "--bf16 false --fp16 false --dtype float32"
Options = dict[str, Any]


@dataclass
class Precision:
    """A run's precision. It changes `args` and `options` in place, since a script may hold or have edited them."""

    settings: LayeredSettings
    options: RecipeArguments
    args: TrainingArguments
    _is_settled: bool = False
    _was_given_up: bool = False

    @property
    def name(self) -> str:
        return "bfloat16" if self.args.bf16 else "float16" if self.args.fp16 else self.options.dtype

    def settle(
        self,
        load: Callable[..., Any],
        load_options: Options,
        config: Any,
        examples: Sequence[Mapping[str, Sequence[int]]],
        resumed_from: Mapping[str, Any] | None,
    ) -> Options:
        """Decide once, on all ranks alike. Returns the options with which to load the model for training.

        `resumed_from` is the identity of the run that is resumed, if one is.
        """
        if not self._is_settled and self.name != "float32":
            if not self._is_chosen and resumed_from and resumed_from.get("precision") == "float32":
                self._give_up("the run that is resumed trained in it")
            else:
                self._act_on(self._check_on_main_rank(load, load_options, config, examples), resumed_from is not None)
        self._is_settled = True
        return _computing_in_float32(load_options) if self._was_given_up else load_options

    @property
    def _needs_half(self) -> bool:
        return needs_half_precision(self.options.attn_implementation)

    @property
    def _is_chosen(self) -> bool:
        chose = self.settings.has_chosen
        has_chosen_weights = chose("dtype") and self.options.dtype != "float32"
        flags = ("bf16", "fp16", "bf16_full_eval", "fp16_full_eval")
        return has_chosen_weights or self._needs_half or any(map(chose, flags))

    def _act_on(self, check: PrecisionCheck | str, resumes: bool) -> None:
        name = self.name
        if isinstance(check, str):
            note(f"{name} was not compared with float32: {check}. Some small models fail in it without a sign.")
        elif not check.is_harmful:
            note(f"{name} suits this model: {check}.")
        elif not (self._is_chosen or resumes):
            self._give_up(f"{check}; --{'bf16' if self.args.bf16 else 'fp16'} keeps {name}, which needs less memory")
        elif self.args.process_index == 0:
            why = "your settings ask for it" if self._is_chosen else "the run that is resumed began in it"
            flags = FLOAT32_FLAGS + (" --attn_implementation sdpa" if self._needs_half else "")
            warn(f"{name} harms this model: {check}. It stays, since {why}. For float32, start a run with {flags}.")

    def _give_up(self, reason: str) -> None:
        note(f"Changed precision: {self.name} → float32 ({reason}).")
        args = self.args
        args.bf16 = args.fp16 = False
        args.mixed_precision = "no"
        self.options.dtype = "float32"
        self._was_given_up = True
        if args.deepspeed:
            for half in ("bf16", "fp16"):
                args.hf_deepspeed_config.config.get(half, {})["enabled"] = False
            args.hf_deepspeed_config.trainer_config_process(args)

    def _check_on_main_rank(self, *arguments: Any) -> PrecisionCheck | str:
        """Or why there is none. One rank decides, since free memory and rounding may differ between them."""
        outcome: list[Any] = [None]
        if self.args.process_index == 0:
            try:
                with self._unsharded_loading():
                    outcome[0] = self._check(*arguments)
            except Exception as error:  # A model that cannot run in float32 may still train.
                outcome[0] = f"trying it failed ({str(error).partition(chr(10))[0]})"
            _free_memory()
        return broadcast_object_list(outcome)[0]

    def _check(
        self, load: Callable[..., Any], options: Options, config: Any, examples: Sequence[Any]
    ) -> PrecisionCheck | str:
        args = self.args
        is_quantized = options.get("quantization_config") is not None
        size = _float32_size(without_weights(config, self.options.trust_remote_code), is_quantized)
        if not has_room_for_float32(size, args.device):
            return "there is no room for it on one device"
        options = {"device_map": {"": args.device}} | options
        plain = {"attn_implementation": None} if self._needs_half else {}
        float32_losses = token_losses(load(**_computing_in_float32(options), **plain, dtype=torch.float32), examples)
        _free_memory()

        half = getattr(torch, self.name)
        is_mixed = args.bf16 or args.fp16
        # DeepSpeed and FSDP compute with half copies of the weights, and DeepSpeed does so without autocast.
        casts_weights = is_mixed and (args.deepspeed or args.fsdp or is_on("ACCELERATE_USE_FSDP"))
        autocasts = not args.deepspeed and (args.bf16 or (args.fp16 and args.device.type != "cpu"))
        model = load(**options, dtype=half if casts_weights else getattr(torch, self.options.dtype))
        if is_quantized and not casts_weights:
            model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
        return PrecisionCheck(self.name, token_losses(model, examples, half if autocasts else None), float32_losses)

    @contextmanager
    def _unsharded_loading(self) -> Iterator[None]:
        """Under ZeRO-3, `from_pretrained` would wait for the other ranks to take their shares."""
        if not self.args.deepspeed:
            yield
            return
        unset_hf_deepspeed_config()
        try:
            yield
        finally:
            set_hf_deepspeed_config(self.args.hf_deepspeed_config)


def _computing_in_float32(options: Options) -> Options:
    """The same 4 bits, so that what quantizing costs is not blamed on the precision."""
    if not hasattr(options.get("quantization_config"), "bnb_4bit_compute_dtype"):
        return options
    quantization = copy.deepcopy(options["quantization_config"])
    quantization.bnb_4bit_compute_dtype = torch.float32
    return options | {"quantization_config": quantization}


def without_weights(config: Any, trust_remote_code: bool) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(copy.deepcopy(config), trust_remote_code=trust_remote_code)


def _float32_size(model: Any, is_quantized: bool) -> int:
    """The number of float32 values that would take as much room as the model."""
    total = model.num_parameters()
    if not is_quantized:
        return total
    ends = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    unquantized = sum(weights.numel() for weights in ends)
    return unquantized + (total - unquantized) // 7


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
