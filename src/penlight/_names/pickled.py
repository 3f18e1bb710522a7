"""Where PyTorch's pickles say that functions and classes live, if that is not where penlight has them."""

HOMES = {
    "torch._C._nn": "penlight.nn.functional",
    "torch._C._fft": "penlight.fft",
    "torch._C._linalg": "penlight.linalg",
    "torch._C._special": "penlight.special",
    "torch._C": "penlight",
    "torch.functional": "penlight",
}
_RENAMED = {
    "log_sigmoid": "logsigmoid",
    "TensorBase": "Tensor",
    "_TensorBase": "Tensor",
    "_VariableFunctionsClass": "torch",  # PyTorch pickles `torch.relu` as an attribute of this
}


def name_at_home(module: str, name: str) -> str:
    """What the home of `module` calls this member of it."""
    return _RENAMED.get(name) or name.removeprefix(f"{HOMES[module].removeprefix('penlight.')}_")
