"""Prints, as JSON, the floating-point operations in one step of each workload. It runs under penlight.

They are those of the forward pass by the direct method, times three for training and six for double backward.
"""

import json

import torch
from workloads import WORKLOADS

PASSES = {"train": 3, "backward": 6}


def forward_flops(name: str) -> int:
    step = WORKLOADS[name]()
    with torch.profiler.profile(with_flops=True) as profile:
        step()

    def is_forward(event: torch.profiler.FunctionEvent | None) -> bool:
        return event is None or ("Backward" not in event.name and is_forward(event.cpu_parent))

    return sum(event.flops for event in profile.events() if is_forward(event))


print(json.dumps({name: forward_flops(name) * PASSES.get(name.split("-")[-1], 1) for name in WORKLOADS}))
