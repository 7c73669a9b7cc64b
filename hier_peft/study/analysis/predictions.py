"""How well a model predicts the targets of prepared examples."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from hier_peft.attention.kernels import without_cudnn
from hier_peft.attention.layers import input_device, last_logits_option
from hier_peft.data.prompts.examples import IGNORED_LABEL
from hier_peft.study.analysis.results import Predictions


def measure_predictions(model: Any, examples: Iterable[dict[str, Any]]) -> Predictions:
    """The LM loss over all target tokens, and the shares of whole targets and of tokens that greedy decoding gives."""
    losses, hits = zip(*(_predict(model, example) for example in examples), strict=True)
    return {
        "lm_loss": float(np.concatenate(losses).mean()),
        "accuracy": float(np.mean([target.all() for target in hits])),
        "token_accuracy": float(np.concatenate(hits).mean()),
    }


@torch.no_grad()
def _predict(model: Any, example: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """For each token of the target, its loss and whether it is the likeliest."""
    token_ids = torch.tensor([example["input_ids"]], device=input_device(model))
    count = sum(label != IGNORED_LABEL for label in example["labels"])
    with without_cudnn():
        output = model(input_ids=token_ids, use_cache=False, **last_logits_option(model, count + 1))
    logits = output.logits[0, -count - 1 : -1].float()
    targets = token_ids[0, -count:].to(logits.device)
    losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    return losses.double().cpu().numpy(), (logits.argmax(-1) == targets).cpu().numpy()
