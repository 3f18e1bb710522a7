"""Runs one case in one framework. Recording and checking share this code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .neutral import Decoder, Node, lookup, short_name
from .rules import SIGN_AMBIGUOUS, matches


def resolve(fw: Any, name: str, form: str) -> Callable[..., Any]:
    """The public callable for an op or a module. Raises AttributeError if there is none."""
    target = lookup(fw.Tensor if form in ("method", "property") else fw, name)
    if form == "property":
        return lambda tensor: getattr(tensor, name)
    if form == "swapped":  # OpInfo puts the tensor first where the public call has it second
        return lambda first, second, *args, **kwargs: target(second, first, *args, **kwargs)
    return target


def flatten(value: Any, path: str = "output") -> dict[str, Any]:
    """The leaves of nested tuples and lists by path. Named tuples contribute their field names."""
    if not isinstance(value, list | tuple):
        return {path: value}
    keys = [f".{field}" for field in getattr(value, "__match_args__", ())] or [
        f"[{i}]" for i in range(len(value))
    ]
    return {p: leaf for key, item in zip(keys, value) for p, leaf in flatten(item, path + key).items()}


def snapshot(fw: Any, value: Any) -> Node:
    """The type and a copy of the values of a tensor, a Python number or None."""
    if not isinstance(value, fw.Tensor):
        return {"dtype": f"Python {type(value).__name__}", "values": np.array(0 if value is None else value)}
    dtype, value = short_name(value.dtype), value.detach()
    for lazy in ("resolve_conj", "resolve_neg"):
        value = getattr(value, lazy)() if hasattr(value, lazy) else value
    return {"dtype": dtype, "values": np.array((value.float() if dtype == "bfloat16" else value).numpy())}


def invoke(decode: Decoder, case: Node) -> tuple[dict[str, Any], dict[str, Any], Any]:
    """Make the call. Returns the outputs, the tensor inputs and the module, if the case has one."""
    target, module = resolve(decode.fw, case["name"], case["form"]), None
    if case["form"] == "module":
        target = module = decode(case["module"]).to(getattr(decode.fw, case["dtype"]))
        if "state" in case:
            module.load_state_dict(Decoder(decode.fw)(case["state"]))
        module.train(case["training"])
    outputs = flatten(target(*decode(case["args"]), **decode(case["kwargs"])))
    return outputs, {f"input {i}": tensor for i, tensor in enumerate(decode.tensors.values())}, module


def run(fw: Any, case: Node, layout: Callable[[Node], Node] | None = None) -> dict[str, Node]:
    """All that a case observes, by label: outputs, aliasing, side effects and gradients."""
    decode = Decoder(fw, "cotangents" in case, layout)
    outputs, inputs, module = invoke(decode, case)
    seen = {label: snapshot(fw, output) for label, output in outputs.items()}
    if any(recorded.tobytes() != used.tobytes() for recorded, used in decode.buffers.values()) or case.get(
        "writes"
    ):
        seen |= {f"{label} afterwards": snapshot(fw, tensor) for label, tensor in inputs.items()}
    if module is not None:
        seen |= {f"{key} afterwards": snapshot(fw, tensor) for key, tensor in module.state_dict().items()}
        inputs |= dict(module.named_parameters())
    if "cotangents" in case:
        through = abs if matches(case["name"], SIGN_AMBIGUOUS) else lambda output: output
        terms = [
            (through(outputs[label]) * fw.from_numpy(c.copy())).sum()
            for label, c in case["cotangents"].items()
        ]
        terms = [term.real if "complex" in str(term.dtype) else term for term in terms]
        sum(terms[1:], terms[0]).backward()
        for label, leaf in inputs.items():
            if leaf.requires_grad:
                grad = fw.zeros_like(leaf) if leaf.grad is None else leaf.grad.clone()
                seen[f"gradient of {label}"] = snapshot(fw, grad)
    for _, used in decode.buffers.values():  # an output that changes with the inputs' memory is an alias
        used.view(np.uint8)[...] ^= 1
    for label, output in outputs.items():
        seen[label]["alias"] = snapshot(fw, output)["values"].tobytes() != seen[label]["values"].tobytes()
    return seen
