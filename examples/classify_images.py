"""Trains a small convolutional network on MNIST-format files, and plots its learning curve.

    python -m penlight run examples/classify_images.py [FOLDER]

FOLDER holds train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and
t10k-labels-idx1-ubyte, gzipped or not. The default is where Debian's dataset-fashion-mnist puts them.
"""

import argparse
import gzip
import importlib.util
import math
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
PEAK_LEARNING_RATE = 4e-3
WARM_UP = 0.2  # the share of the run in which the learning rate rises
SHRINK = 4  # two poolings halve each side twice


def read_idx(folder: Path, stem: str, rank: int) -> Tensor:
    """The bytes of an IDX file, whose header is 0, 0, 8, the rank, and then a big-endian size a dimension."""
    names = [f"{stem}{joint}idx{rank}-ubyte{suffix}" for joint in "-." for suffix in ("", ".gz")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise ValueError(
            f"{folder} has neither {names[0]} nor {names[1]}; name a folder of MNIST-format files"
        )
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from None
    start = 4 + 4 * rank
    if not data.startswith(bytes([0, 0, 8, rank])) or len(data) < start:
        raise ValueError(f"{path} is not an IDX file of bytes with {rank} dimension(s)")
    shape = np.frombuffer(data, ">u4", rank, offset=4).tolist()
    if len(data) - start != math.prod(shape):
        raise ValueError(f"{path} holds {len(data) - start} values, but its header gives the shape {shape}")
    return torch.from_numpy(np.frombuffer(data, np.uint8, offset=start).reshape(shape).copy())


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    images, labels = read_idx(folder, f"{split}-images", 3), read_idx(folder, f"{split}-labels", 1)
    if len(images) != len(labels):
        raise ValueError(f"the {split} files have {len(images)} images but {len(labels)} labels")
    if len(images) < 2 or min(images.shape[1:]) < SHRINK:
        raise ValueError(f"the {split} files need two or more images of at least {SHRINK}x{SHRINK} pixels")
    return images.unsqueeze(1), labels.long()


def scaled(images: Tensor) -> Tensor:
    return images.float() / 127.5 - 1


def network(height: int, width: int, classes: int) -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *block(1, 16),
        nn.MaxPool2d(2),
        *block(16, 32),
        nn.MaxPool2d(2),
        *block(32, 64),
        nn.Flatten(),
        nn.Linear(64 * (height // SHRINK) * (width // SHRINK), 128, bias=False),
        nn.BatchNorm1d(128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int, batch_size: int) -> list[float]:
    """Trains with a learning rate that rises and then falls to zero. Returns each step's loss."""
    optimizer = torch.optim.AdamW(model.parameters())
    batches = max(1, len(images) // batch_size)  # none is left short: BatchNorm needs several images
    losses: list[float] = []
    model.train()
    for epoch in range(epochs):
        bar = tqdm(torch.randperm(len(images)).tensor_split(batches), desc=f"epoch {epoch + 1}", disable=None)
        for batch in bar:
            progress = (len(losses) + 0.5) / (epochs * batches)
            for group in optimizer.param_groups:
                group["lr"] = PEAK_LEARNING_RATE * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
            loss = F.cross_entropy(model(scaled(images[batch])), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(scaled(batch)).argmax(1) for batch in images.split(250)])
    return (guesses == labels).float().mean().item()


def save_plot(losses: list[float], score: float, path: Path) -> None:
    from matplotlib.figure import Figure

    window = max(1, len(losses) // 30)
    means = np.convolve(losses, np.ones(window) / window, "valid")
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, color="lightsteelblue", linewidth=0.8, label="each step")
    axes.plot(np.arange(len(means)) + (window - 1) / 2, means, color="navy", label=f"mean of {window} steps")
    axes.set(xlabel="step", ylabel="training loss", ylim=(0, None), title=f"Test accuracy {score:.1%}")
    axes.legend()
    figure.savefig(path, dpi=120)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?", default=FASHION_MNIST)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--plot", type=Path, default=Path("learning-curve.png"), help="a .png, .svg or .pdf file"
    )
    args = parser.parse_args()
    if args.epochs < 1 or args.batch_size < 2:
        parser.error("--epochs must be at least 1, and --batch-size at least 2")
    if args.plot.suffix.lower() not in (".png", ".svg", ".pdf") or not args.plot.parent.is_dir():
        parser.error(f"--plot must name a .png, .svg or .pdf file in a folder that exists, not {args.plot}")
    return args


def main() -> None:
    args = parse_arguments()
    try:
        train_images, train_labels = read_split(args.folder, "train")
        test_images, test_labels = read_split(args.folder, "t10k")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    height, width = train_images.shape[2:]
    if test_images.shape[2:] != (height, width):
        sys.exit(f"error: the test images are not {height}x{width} pixels, as the training images are")
    can_plot = importlib.util.find_spec("matplotlib") is not None
    if not can_plot:
        print("matplotlib is missing, so no plot will be saved; `pip install matplotlib` adds it", flush=True)

    torch.manual_seed(args.seed)
    model = network(height, width, classes=int(train_labels.max()) + 1)
    start = time.perf_counter()
    losses = train(model, train_images, train_labels, args.epochs, args.batch_size)
    print(f"trained on {len(train_images):,} images in {time.perf_counter() - start:.1f} s")
    score = accuracy(model, test_images, test_labels)
    print(f"test accuracy {score:.2%}")
    if can_plot:
        save_plot(losses, score, args.plot)
        print(f"learning curve saved to {args.plot}")


if __name__ == "__main__":
    main()
