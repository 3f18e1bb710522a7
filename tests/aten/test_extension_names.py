"""Private names of PyTorch's that extensions use."""

import subprocess
import sys

import penlight as torch
from penlight.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode


class Watcher(TorchDispatchMode):
    def __init__(self):
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append((str(func), is_in_torch_dispatch_mode()))
        return func(*args, **(kwargs or {}))


def test_the_classes_of_overloads_import_under_the_alias():
    code = """
import penlight; penlight.install_as_torch()
import torch
from torch._ops import OpOverload, OpOverloadPacket
print(isinstance(torch.ops.aten.add.Tensor, OpOverload), isinstance(torch.ops.aten.add, OpOverloadPacket))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "True"]


def test_dispatch_is_disabled_in_a_block_or_while_a_guard_lives():
    x = torch.ones(2)
    with Watcher() as watcher:
        with torch._C._DisableTorchDispatch():
            x.cos()
        x.exp()
        guard = torch._C._DisableTorchDispatch()
        x.cos()
        del guard
        x.sin()
    assert watcher.seen == [("aten.exp.default", True), ("aten.sin.default", True)]
    assert not is_in_torch_dispatch_mode()
