"""What the pretend device must allow and refuse, and the faults that it must catch."""

from typing import NamedTuple

import torch

# Each takes a tensor of two ones on the device.
ALLOWED = {
    "a scalar from the CPU": lambda there: torch.tensor(2.0) * there,
    "indices from the CPU": lambda there: there[torch.tensor([1, 0])],
    "a mask from the CPU": lambda there: there[torch.tensor([True, False])],
    "setting by indices from the CPU": lambda there: there.__setitem__(torch.tensor([1]), 3.0),
    "copying": lambda there: torch.zeros(2).copy_(there.copy_(torch.ones(2))),
    "reading": lambda there: (there.tolist(), float(there[0]), there.cpu().numpy()),
}
REFUSED = {
    "a vector from the CPU": lambda there: there + torch.ones(1),
    "a scalar on the device with a vector from the CPU": lambda there: there[0] * torch.ones(2),
    "adding into a scalar on the CPU": lambda there: torch.tensor(2.0).add_(there[0]),
    "stacking with a scalar from the CPU": lambda there: torch.stack([there[0], torch.tensor(2.0)]),
    "index_select from the CPU": lambda there: there.index_select(0, torch.tensor([1])),
    "indexing the CPU": lambda there: torch.ones(2)[there.long()],
    "a generator of the CPU": lambda there: there.exponential_(generator=torch.Generator()),
    "numpy": lambda there: there.numpy(),
}


class Removal(NamedTuple):
    use: str
    function: str
    text: str
    replacement: str = ""


REMOVALS = [
    Removal("flow loss", "hier_peft.attention.recording.Recording.__init__", ".to(device, torch.float32)", ".float()"),
    Removal(
        "callback", "hier_peft.attention.recording.Recording.__init__", "[is_limited]).to(device)", "[is_limited])"
    ),
    Removal("sums over ranks", "hier_peft.regularizer.meters.sum_over_ranks", "accelerator.device, "),
    Removal(
        "beam in a tree",
        "hier_peft.models.decoding.continuations.Tree.extend",
        "torch.bool, device=device",
        "torch.bool",
    ),
    Removal("samples in rows", "hier_peft.models.decoding.decoders.Sampling._race", ".to(weights.device)"),
    Removal("analyze", "hier_peft.study.analysis.statistics._mass_by_head", ", device=device"),
]
