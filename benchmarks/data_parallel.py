"""How much more two one-thread ranks train than one, on resnet20-train, under penlight and PyTorch (gloo).

    python benchmarks/data_parallel.py [--peer PYTHON_WITH_TORCH] [--ranks 2] [--split]

Run it with the Python that has penlight and its `mpi` extra. The one rank has no wrapper. Ranks keep the pace
of the slowest, so other load on any core lowers the ratio; that of the fastest rounds shows a quiet machine.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import time

BATCH = 32
WARM_UP_STEPS = 3


def work(batch: int, count: int) -> None:
    """One rank. The first prints the mean seconds of a step."""
    import models
    import steps
    import torch
    import torch.distributed as dist

    model = models.resnet((16, 32, 64), 3, 10, False)
    has_company = os.environ["WORLD_SIZE"] != "1"
    if has_company:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    step = steps.training(model, steps.floats(batch, 3, 32, 32), steps.integers(10, batch), "SGD")
    for _ in range(WARM_UP_STEPS):
        step()
    start = time.perf_counter()
    for _ in range(count):
        step()
    if os.environ["RANK"] == "0":
        print((time.perf_counter() - start) / count)
    if has_company:
        dist.destroy_process_group()


def images_per_second(python: list[str], ranks: int, batch: int, count: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = os.environ | {"OMP_NUM_THREADS": "1", "WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [*python, __file__, "--work", str(batch), "--steps", str(count)]
    processes = [
        subprocess.Popen(command, env=env | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
        for rank in range(ranks)
    ]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"a rank of {python[0]} failed")
    return ranks * batch / float(outputs[0].split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has PyTorch")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--split", action="store_true", help=f"share one batch of {BATCH}, not one each")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--work", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(args.work, args.steps)
    libraries = {"penlight": [sys.executable, "-m", "penlight", "run"]}
    if args.peer:
        libraries["PyTorch"] = [args.peer]
    batch = BATCH // args.ranks if args.split else BATCH
    print(f"images a second, with batches of {BATCH} on 1 rank and of {batch} on each of {args.ranks}")
    print(f"{'':10}{'1 rank':>10}{f'{args.ranks} ranks':>10}{'ratio':>10}{'fastest':>10}")
    for name, python in libraries.items():
        pairs = [
            (
                images_per_second(python, 1, BATCH, args.steps),
                images_per_second(python, args.ranks, batch, args.steps),
            )
            for _ in range(args.rounds)
        ]
        one, many = map(statistics.median, zip(*pairs))
        ratio = statistics.median(together / alone for alone, together in pairs)
        best_one, best_many = map(max, zip(*pairs))
        print(f"{name:10}{one:10.1f}{many:10.1f}{ratio:10.2f}{best_many / best_one:10.2f}", flush=True)


if __name__ == "__main__":
    main()
