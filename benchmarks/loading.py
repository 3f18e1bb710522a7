"""Prints how many batches a second a DataLoader delivers. It is a plain PyTorch program, so run it both ways:

python benchmarks/loading.py [NAME ...]
python -m penlight run benchmarks/loading.py [NAME ...]

Each figure is the median of several whole epochs, the workers' start included. The loop reads each batch.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset


class Images(Dataset):
    """Bytes as a decoder gives them, channels last, which each sample flips and turns into floats."""

    def __init__(self, count: int, side: int) -> None:
        self.count = count
        self.pixels = np.random.default_rng(0).integers(0, 256, (256, side, side, 3), dtype=np.uint8)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pixels = self.pixels[index % len(self.pixels)]
        if index % 2:
            pixels = pixels[:, ::-1].copy()
        return torch.from_numpy(pixels).permute(2, 0, 1).contiguous().float().div_(255), index % 10


def table(count: int, *shape: int) -> TensorDataset:
    return TensorDataset(torch.rand(count, *shape), torch.randint(10, (count,)))


LOADERS: dict[str, Callable[[], DataLoader]] = {
    "images-224, 2 workers": lambda: DataLoader(Images(2048, 224), 32, shuffle=True, num_workers=2),
    "images-224, 2 persistent workers": lambda: DataLoader(
        Images(2048, 224), 32, shuffle=True, num_workers=2, persistent_workers=True
    ),
    "images-32, 2 workers": lambda: DataLoader(Images(16384, 32), 128, shuffle=True, num_workers=2),
    "images-32, no workers": lambda: DataLoader(Images(16384, 32), 128, shuffle=True),
    "table-32, 2 workers": lambda: DataLoader(table(16384, 3, 32, 32), 128, shuffle=True, num_workers=2),
    "table-32, no workers": lambda: DataLoader(table(16384, 3, 32, 32), 128, shuffle=True),
    "rows, no workers": lambda: DataLoader(table(65536, 20), 64, shuffle=True),
    "start, 2 workers": lambda: DataLoader(table(2, 20), num_workers=2),
}


def batches_per_second(loader: Any) -> float:
    start, checksum = time.perf_counter(), 0.0
    for inputs, _ in loader:
        checksum += inputs.view(-1)[::1024].sum().item()  # one element of every page
    assert checksum > 0
    return len(loader) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the loaders whose names contain one of these")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    rates = {}
    for name, make in LOADERS.items():
        if not options.names or any(part in name for part in options.names):
            loader = make()
            rates[name] = statistics.median(batches_per_second(loader) for _ in range(options.epochs))
            del loader
            if not options.json:
                print(f"{name:34}{rates[name]:10.1f} batches/s", flush=True)
    if options.json:
        print(json.dumps(rates))


if __name__ == "__main__":
    main()
