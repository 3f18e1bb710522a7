"""Trains three networks on the GPU under penlight and under PyTorch, and compares losses and step times.

    python benchmarks/gpu_training.py

Both must be importable. It fails if a loss differs, or a required workload is under 0.8 of PyTorch's speed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

LEAST_SPEED = 0.8
CHECKED_STEPS, BATCHES = 20, 4
ROUNDS, STEPS_A_ROUND = 7, 10


class Workload(NamedTuple):
    network: str
    batch: int
    autocast: bool = False  # to bfloat16
    is_required: bool = True


WORKLOADS = {
    "resnet18": Workload("resnet18", 128),
    "lstm": Workload("lstm", 64),
    "gpt": Workload("gpt", 64),
    "resnet18, batch 16": Workload("resnet18", 16, is_required=False),
    "gpt, batch 8": Workload("gpt", 8, is_required=False),
    "resnet18, bfloat16": Workload("resnet18", 128, autocast=True, is_required=False),
    "gpt, bfloat16": Workload("gpt", 64, autocast=True, is_required=False),
}


def training(workload: Workload) -> Callable[[int], Any]:
    """A function that takes a step and gives its loss. Weights and data come from the CPU's generator."""
    import models
    import torch

    torch.manual_seed(0)
    if workload.network == "resnet18":
        model = models.resnet((64, 128, 256, 512), 2, 1000, large_stem=True).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=1e-4)
        inputs = torch.rand(BATCHES, workload.batch, 3, 224, 224)
        targets = torch.randint(1000, (BATCHES, workload.batch))
    else:
        if workload.network == "lstm":
            model = models.Tagger(torch.nn.LSTM(650, 650, 2, batch_first=True), 10000).cuda()
            text = torch.randint(10000, (BATCHES, workload.batch, 36))
        else:
            model = models.Transformer(65, 384, 6, 6, causal=True).cuda()
            text = torch.randint(65, (BATCHES, workload.batch, 257))
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
        inputs, targets = text[..., :-1].contiguous(), text[..., 1:].contiguous()
    inputs, targets = inputs.cuda(), targets.cuda()

    def step(number: int) -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=workload.autocast):
            scores = model(inputs[number % BATCHES]).flatten(0, -2)
            loss = torch.nn.functional.cross_entropy(scores, targets[number % BATCHES].flatten())
        optimizer.zero_grad()
        loss.backward()
        if workload.network != "resnet18":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def measure(workload: Workload) -> dict[str, Any]:
    """Losses without TF32, which would blur the comparison, and times under the default settings."""
    import torch

    step = training(workload)
    torch.backends.cudnn.allow_tf32 = False
    losses = [step(number).item() for number in range(CHECKED_STEPS)]
    torch.backends.cudnn.allow_tf32 = True
    seconds = []
    for _ in range(1 + ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for number in range(STEPS_A_ROUND):
            step(number)
        torch.cuda.synchronize()
        seconds.append((time.perf_counter() - start) / STEPS_A_ROUND)
    device = f"{torch.__name__} {torch.__version__} on {torch.cuda.get_device_name()}"
    return {"losses": losses, "ms": 1000 * statistics.median(seconds[1:]), "device": device}


def measured_by(*runner: str) -> dict[str, Any]:
    done = subprocess.run([sys.executable, *runner, __file__, "--worker"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().worker:
        print(json.dumps({name: measure(workload) for name, workload in WORKLOADS.items()}))
        return
    ours, theirs, failures = measured_by("-m", "penlight", "run"), measured_by(), []
    print(f"beside {theirs['gpt']['device']}")
    print(f"{'':20}{'first loss':>11}{'last loss':>11}{'worst gap':>11}{'ms':>8}{'PyTorch':>9}{'speed':>7}")
    for name, workload in WORKLOADS.items():
        losses, speed = ours[name]["losses"], theirs[name]["ms"] / ours[name]["ms"]
        gaps = [abs(loss / peer - 1) for loss, peer in zip(losses, theirs[name]["losses"])]
        print(
            f"{name:20}{losses[0]:11.4f}{losses[-1]:11.4f}{max(gaps):11.1e}"
            f"{ours[name]['ms']:8.2f}{theirs[name]['ms']:9.2f}{speed:7.2f}"
        )
        if not all(gap < (5e-2 if workload.autocast else 1e-2) for gap in gaps):
            failures.append(f"{name}: the losses are not PyTorch's")
        if workload.is_required and speed < LEAST_SPEED:
            failures.append(f"{name}: under {LEAST_SPEED} of PyTorch's speed")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
