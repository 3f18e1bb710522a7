"""Saves the programs with their results, or loads them and compares. It runs under either library.

python -m tests.jit.exchange script|trace|read FOLDER [PATTERN]
"""

import json
import re
import sys
import warnings
from pathlib import Path

from tests.jit.programs import SCRIPTS, arguments, nn, torch


class Calling(nn.Module):
    """PyTorch saves a recurrent layer with no `forward` of its own."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, state: torch.Tensor | None = None):
        return self.inner(x, state)


class CallingWithPair(Calling):
    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor] | None = None):
        return self.inner(x, state)


def built(name):
    torch.manual_seed(0)
    model = SCRIPTS[name][0]()
    if isinstance(model, nn.RNNBase):
        model = (CallingWithPair if isinstance(model, nn.LSTM) else Calling)(model)
    return model.eval()


def plain(value):
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), list(value.shape), value.flatten().tolist()]
    if isinstance(value, dict):
        return [[key, plain(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [*getattr(value, "_fields", ())[:1], isinstance(value, list), *map(plain, value)]
    return value


def behaviour(model, name, count=None):
    """The results without gradients, with them and in training; then the gradients and the state."""
    found = []
    for training, records in ((False, False), (False, True), (True, True)):
        if training and re.search("Dropout|RReLU|Transformer|Functional", name):
            break
        model.train(training)
        for call in SCRIPTS[name][1][:count]:
            try:
                with torch.set_grad_enabled(records):
                    result = model(*arguments(call))
            except torch.jit.Error as error:
                result = (
                    str(error)
                    .strip()
                    .splitlines()[-1]
                    .removeprefix("RuntimeError: ")
                    .removeprefix("builtins.")
                )
            found.append(plain(result))
            while isinstance(result, tuple):
                result = result[0]
            if isinstance(result, torch.Tensor) and result.requires_grad:
                result.sin().sum().backward()
    gradients = {key: each.grad for key, each in sorted(model.named_parameters())}
    return [found, plain(gradients), plain(dict(sorted(model.state_dict().items())))]


def difference(ours, theirs, path=""):
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        parts = (difference(a, b, f"{path}[{at}]") for at, (a, b) in enumerate(zip(ours, theirs)))
        return next(filter(None, parts), None)
    is_close = type(ours) is type(theirs) is float and abs(ours - theirs) <= 1e-4 * (1 + abs(theirs))
    if is_close or (type(ours) is type(theirs) and ours == theirs):
        return None
    return f"at {path}: {str(ours)[:200]} is not {str(theirs)[:200]}"


def main(task, folder, pattern=""):
    """Prints what went wrong with each program, or null."""
    outcomes = {}
    for number, name in enumerate(SCRIPTS):
        file, record = Path(folder, f"{number}.pt"), Path(folder, f"{number}.json")
        if not re.search(pattern, name):
            continue
        try:
            if task == "trace":
                torch.jit.trace(built(name), arguments(SCRIPTS[name][1][0]), check_trace=False).save(
                    str(file)
                )
            elif task == "script":
                torch.jit.script(built(name)).save(str(file))
            is_traced = Path(folder).name == "trace"
            found = behaviour(torch.jit.load(str(file)), name, 1 if is_traced else None)
            if task != "read":
                record.write_text(json.dumps(found))
            outcomes[name] = difference(found, json.loads(record.read_text()))
        except Exception as error:
            outcomes[name] = f"{error!r} {getattr(error, '__notes__', '')}"[:1200]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
