"""Imports one package, and runs its job: the function of that name in a module jobs_*.py."""

import importlib
import sys
from pathlib import Path

import numpy as np
import torch

LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1")


def stay_offline(event, arguments):
    """The packages' own opt-outs are set. This catches one that has none, unless its code is native."""
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in LOOPBACK:
        raise OSError(f"the survey is offline, so it does not reach {host}")


if __name__ == "__main__":
    sys.addaudithook(stay_offline)
    modules = [importlib.import_module(path.stem) for path in Path(__file__).parent.glob("jobs_*.py")]
    name = sys.argv[1].replace("-", "_")
    (job,) = (getattr(module, name) for module in modules if hasattr(module, name))
    importlib.import_module(sys.argv[2])
    torch.manual_seed(0)
    np.random.seed(0)
    job()
