"""The three ways to take a training step that the benchmarks compare, and how they are timed."""

import time

import torch

from benchmarks.dense import dense_flow

WEIGHT = 0.1


def inputs_of(batch):
    return {key: value for key, value in batch.items() if key != "hierarchy_levels"}


def plain_loss(model, batch):
    return model(**inputs_of(batch)).loss


def our_loss(flow_loss, batch):
    with flow_loss.record(batch) as flow:
        loss = flow_loss.model(**inputs_of(batch)).loss
    return loss + WEIGHT * flow.mean


def dense_loss(model, batch, levels):
    """The usual way: eager attention, which can return its matrices."""
    usual, model.config._attn_implementation = model.config._attn_implementation, "eager"
    try:
        output = model(**inputs_of(batch), output_attentions=True)
    finally:
        model.config._attn_implementation = usual
    return output.loss + WEIGHT * dense_flow(output.attentions, levels)


def clock():
    """On a CPU, this process's own time, which other programs on the machine do not inflate."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        return time.perf_counter()
    return time.process_time()


def time_in_turn(steps, batches, warm_up=None):
    """Seconds that each of `steps` takes on each batch. They take turns, in rotating order, so drift hits all alike."""
    names, seconds = list(steps), {name: [] for name in steps}
    for index, batch in enumerate(batches):
        if warm_up:
            warm_up(batch)  # The first step on a new shape pays for fresh memory.
        for name in names[index % len(names) :] + names[: index % len(names)]:
            start = clock()
            steps[name](batch)
            seconds[name].append(clock() - start)
    return seconds


def random_batch(rows, length, vocabulary, device="cpu"):
    """Random levels are the worst case: nearly every token has a limited key."""
    token_ids = torch.randint(3, vocabulary, (rows, length), device=device)
    return {"input_ids": token_ids, "labels": token_ids, "hierarchy_levels": torch.randint_like(token_ids, 5)}
