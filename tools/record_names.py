"""Records PyTorch's public names, for `penlight check` and docs/coverage.md. Run it with PyTorch's Python.

A name is public if it has no leading underscore, belongs to PyTorch, and is a constant or has documentation.
"""

import importlib
import inspect
import textwrap
from pathlib import Path
from typing import Any

import torch

OUTPUT = Path(__file__).parent.parent / "src/penlight/_compat/pytorch_names.txt"
MODULES = """
    nn nn.functional nn.init nn.utils nn.utils.rnn nn.utils.parametrize nn.utils.parametrizations
    nn.utils.prune nn.attention nn.parallel linalg fft special signal.windows autograd autograd.functional
    autograd.graph autograd.forward_ad func amp optim optim.lr_scheduler optim.swa_utils distributions
    utils.data utils.checkpoint multiprocessing serialization random testing overrides hub profiler onnx
    distributed accelerator cuda compiler jit library fx export sparse nested masked
"""
CLASSES = {"torch.Tensor": torch.Tensor, "torch.nn.Module": torch.nn.Module}


def is_public(owner: Any, name: str) -> bool:
    value = getattr(owner, name, None)
    if name.startswith("_") or inspect.ismodule(value):
        return False
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format | float):
        return True
    if not (callable(value) or inspect.isdatadescriptor(value)):
        return False
    home = getattr(value, "__module__", None) or "torch"
    is_jit_binding = isinstance(value, type(torch._C.Graph)) or "pybind11" in repr(value)
    return home.startswith("torch") and bool(value.__doc__) and not (owner is torch and is_jit_binding)


def main() -> None:
    modules = {f"torch.{name}": importlib.import_module(f"torch.{name}") for name in MODULES.split()}
    blocks = [
        f"The public names of PyTorch {torch.__version__.partition('+')[0]}, from tools/record_names.py."
    ]
    for path, owner in ({"torch": torch} | CLASSES | modules).items():
        listed = dir(owner) if owner is torch else getattr(owner, "__all__", dir(owner))
        names = sorted(name for name in set(listed) if is_public(owner, name))
        blocks.append(f"{path}:\n{textwrap.fill(' '.join(names), 110)}")
    OUTPUT.write_text("\n\n".join(blocks) + "\n")


if __name__ == "__main__":
    main()
