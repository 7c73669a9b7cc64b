"""Check the flow loss on every causal-LM type of the installed transformers, and write the support table.

    python -m benchmarks.model_support --output docs/model_support.md

Each type is built tiny and run on a padded batch with random levels. The flow loss and its gradient, in fp32 on the
model's default attention, are compared with the dense formula on the model's own eager `output_attentions`. The exit
status is 1 if any model is accepted and wrong.
"""

import argparse
import multiprocessing
import warnings
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from benchmarks.dense import dense_flow, gradients, relative_error
from benchmarks.tiny_models import tiny_model
from hier_peft import FlowLoss, HierPeftError

FUSED, EAGER, FALLBACK = "Exact and fused", "Exact, on eager attention (the model's default)", "Exact by fallback"
REFUSED, UNBUILT, UNCHECKED, WRONG = "Refused", "Could not be built small", "Accepted, with no reference", "Wrong"
EXACT = (FUSED, EAGER, FALLBACK)
TOLERANCE = 1e-4
LENGTHS = (24, 19)
SETTINGS = {"num_layers": 3}
# These report their matrices before the sink has taken its share, so their reference is written out below.
SINK_OUTSIDE_THE_MATRIX = ("granite_swa", "granitemoe_swa")


class Result(NamedTuple):
    model_type: str
    status: str
    reason: str = ""
    error: float = 0.0


def make_batch():
    generator = torch.Generator().manual_seed(0)
    mask = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
    inputs = {"input_ids": torch.randint(5, 200, mask.shape, generator=generator) * mask, "attention_mask": mask.long()}
    return inputs, torch.randint(5, mask.shape, generator=generator).masked_fill(~mask, -1)


def attention_with_sink(module, query, key, value, attention_mask, scaling, **options):
    key, value = (tensor.repeat_interleave(module.num_key_value_groups, 1) for tensor in (key, value))
    scores = query @ key.mT * scaling + attention_mask
    sinks = module.sinks[None, :, None, None].expand(*scores.shape[:3], 1)
    matrix = torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]
    return (matrix @ value).transpose(1, 2).contiguous(), matrix


def reference(model_type, inputs, levels):
    model = tiny_model(model_type, attn_implementation="eager")
    model(**inputs)  # BigBird swaps its attention modules in its first pass.
    with ExitStack() as stack:
        if model_type in SINK_OUTSIDE_THE_MATRIX:
            stack.enter_context(patch(f"{type(model).__module__}.eager_attention_forward", attention_with_sink))
        attentions = model(**inputs, output_attentions=True).attentions
    square = (max(LENGTHS),) * 2
    flow = dense_flow([a for a in attentions if a is not None and a.shape[2:] == square], levels, **SETTINGS)
    return flow, gradients(flow, model)


def check(model_type):
    inputs, levels = make_batch()
    try:
        model = tiny_model(model_type)
        with torch.no_grad():
            plain_logits = model(**inputs).logits
    except Exception as error:
        return Result(model_type, UNBUILT, first_sentence(error))
    try:
        flow_loss = FlowLoss(model, **SETTINGS)
        with flow_loss.record({**inputs, "hierarchy_levels": levels}) as flow:
            logits = model(**inputs).logits
    except HierPeftError as error:
        return Result(model_type, REFUSED, first_sentence(error))
    grads = gradients(flow.mean, model)
    flow_loss.remove()
    try:
        true_flow, true_grads = reference(model_type, inputs, levels)
    except Exception as error:
        return Result(model_type, UNCHECKED, first_sentence(error))
    is_real = levels >= 0
    errors = [
        relative_error(flow.mean, true_flow),
        relative_error(grads, true_grads),
        relative_error(logits[is_real], plain_logits[is_real]),
    ]
    # A reference of zero makes its error NaN, which fails too.
    if not all(error < TOLERANCE for error in errors):
        return Result(model_type, WRONG, f"errors of flow, gradient and logits: {errors}")
    if not flow_loss.layers[0].uses_interface:
        return Result(model_type, FALLBACK, error=max(errors))
    is_eager = model.config.get_text_config()._attn_implementation == "eager"
    return Result(model_type, EAGER if is_eager else FUSED, error=max(errors))


def first_sentence(error):
    text = " ".join(str(error).split()).split(". ")[0][:150].replace("|", "/").replace("`", "'")
    return text if isinstance(error, HierPeftError) else f"{type(error).__name__}: {text}"


def table(results):
    groups = defaultdict(list)
    for result in results:
        groups[result.status].append(result)
    statuses = (*EXACT, REFUSED, UNCHECKED, UNBUILT, WRONG)
    lines = [
        "# Model support\n",
        "Written by `python -m benchmarks.model_support --output docs/model_support.md`, with transformers "
        f"{transformers.__version__} and torch {torch.__version__} on a CPU.\n",
        "Each causal-LM type is built tiny, with random weights, and run on a padded batch with random levels. *Exact* "
        "means that the flow loss and its gradient are not zero and match the dense formula on the model's own eager "
        f"attention matrices, and that the logits are unchanged, all within {TOLERANCE:g} (relative, fp32 on both "
        f"sides). The largest error is {max(result.error for result in results):.1e}. The matrices that "
        f"{' and '.join(f'`{name}`' for name in SINK_OUTSIDE_THE_MATRIX)} report leave out their attention sink, so "
        "their reference is a plain attention that includes it.\n",
        "| Result | Types |\n|---|---|",
        *(f"| {status} | {len(groups[status])} |" for status in statuses),
    ]
    for status in filter(groups.get, statuses):
        lines.append(f"\n## {status}\n")
        if status in EXACT:
            lines.append(", ".join(f"`{result.model_type}`" for result in groups[status]))
        else:
            lines += ["| Type | Why |\n|---|---|", *(f"| `{r.model_type}` | {r.reason} |" for r in groups[status])]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("types", nargs="*", default=sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    results = []
    # A process for each model, so that none can leave state behind for the next.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for result in pool.imap(check, args.types):
            print(f"{result.model_type:28} {result.status}  {result.reason}", flush=True)
            results.append(result)
    if args.output:
        args.output.write_text(table(results), encoding="utf-8")
    print(f"{sum(result.status in EXACT for result in results)} of {len(results)} exact")
    raise SystemExit(any(result.status == WRONG for result in results))


if __name__ == "__main__":
    main()
