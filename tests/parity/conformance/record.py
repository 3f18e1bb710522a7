"""Records PyTorch's answers to its own op and module test databases."""

import argparse
import json
import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import BinaryUfuncInfo, UnaryUfuncInfo, op_db
from torch.testing._internal.common_modules import module_db

from . import rules
from .compare import difference
from .neutral import MAX_ELEMENTS, Decoder, LeftOut, Node, encode
from .runner import flatten, invoke, resolve, run, snapshot

DTYPES = ["float32", "float64", "int64", "bool", "bfloat16", "complex64"]
WIDER = {torch.bfloat16: torch.float64, torch.float32: torch.float64, torch.complex64: torch.complex128}
ACCURACY_TESTS = (None, "TestCommon", "TestUnaryUfuncs", "TestBinaryUfuncs", "TestReductions")
SAMPLES = 12


class NotPublic(Exception):
    """The public call does not give what the OpInfo's wrapper gives."""


def spread(samples: Iterable[Any], make: Callable[[Any], Node], dropped: Counter[str]) -> list[Node]:
    """Cases from evenly spaced samples; other samples stand in for those left out."""
    pool, cases = [], []
    try:
        pool.extend(samples)
    except (ValueError, RuntimeError):  # some reference generators ask for gradients of integers
        dropped["PyTorch's generator stops early"] += 1
    even = np.linspace(0, len(pool) - 1, min(len(pool), SAMPLES)).round().astype(int).tolist()
    for index in dict.fromkeys(even + random.sample(range(len(pool)), len(pool))):
        try:
            cases.append(make(pool[index]))
        except LeftOut as reason:
            dropped[str(reason)] += 1
        if len(cases) == SAMPLES:
            break
    return cases


def not_random(action: Callable[[], Any]) -> Any:
    state, result = torch.get_rng_state(), action()
    if not torch.equal(state, torch.get_rng_state()):
        raise LeftOut("random")
    return result


def answer(case: Node, grad: bool) -> Node:
    """Add what PyTorch observes, with gradients if wanted and defined."""
    case["expected"] = run(torch, case)
    case["writes"] = "input 0 afterwards" in case["expected"]
    if any(item["values"].size > MAX_ELEMENTS for item in case["expected"].values()):
        raise LeftOut("too large")
    if grad:
        with suppress(RuntimeError):
            outputs, _, _ = invoke(Decoder(torch, grad=True), case)
            live = {label: out for label, out in outputs.items() if getattr(out, "requires_grad", False)}
            drawn = {label: torch.randn(out.shape, dtype=out.dtype) for label, out in live.items()}
            if cotangents := {label: snapshot(torch, tensor)["values"] for label, tensor in drawn.items()}:
                case |= {"expected": run(torch, case | {"cotangents": cotangents}), "cotangents": cotangents}
    return case


def call(common: Node, sample: Any) -> Node:
    """`common` plus the sample's arguments in neutral form."""
    if hasattr(sample, "constructor_input"):
        module = call({"$": "call", "name": common["name"]}, sample.constructor_input)
        return call(common | {"module": module}, sample.forward_input)
    args = [*([sample.input] if hasattr(sample, "input") else []), *getattr(sample, "args", ())]
    return common | encode(torch, {"args": args, "kwargs": getattr(sample, "kwargs", {})}, {})


def error_case(common: Node, bad: Any) -> Node:
    case = call(common, getattr(bad, "sample_input", None) or bad.module_error_input)
    try:
        invoke(Decoder(torch), case)
    except Exception as error:
        for cls in type(error).__mro__:
            if cls in flatten(bad.error_type).values():
                return case | {"error": cls.__name__}
    raise LeftOut("error is not reproduced")


def tolerance(op: Any, dtype: torch.dtype) -> tuple[float, float]:
    """The loosest (rtol, atol) that the OpInfo asks for in accuracy tests on CPU."""
    found = [(0.0, 0.0)]
    for entry in op.decorators:
        if (
            getattr(entry, "device_type", None) in (None, "cpu")
            and getattr(entry, "cls_name", None) in ACCURACY_TESTS
        ):
            for decorator in (
                getattr(entry, "decorators", [entry]) if getattr(entry, "active_if", True) else []
            ):
                if value := getattr(decorator, "d", {}).get(dtype):
                    found.append((value.rtol, value.atol) if isinstance(value, tuple) else (0.0, value))
    return max(rtol for rtol, _ in found), max(atol for _, atol in found)


def add_noise(case: Node) -> None:
    """Note how far each output is from the same call in double precision."""
    decode = Decoder(torch)
    decode([case["args"], case["kwargs"]])
    decode.tensors = {
        key: tensor.to(WIDER.get(tensor.dtype, tensor.dtype)) for key, tensor in decode.tensors.items()
    }
    with suppress(RuntimeError, TypeError, ValueError):
        for label, exact in invoke(decode, case)[0].items():
            gap = abs(snapshot(torch, exact)["values"] - case["expected"][label]["values"])
            case["expected"][label]["noise"] = float(np.max(gap, initial=0, where=np.isfinite(gap)))


def op_case(op: Any, common: Node, sample: Any) -> Node:
    case = call(common, sample)
    if rules.matches(op.name, rules.TIED_INDICES) and not sample.kwargs.get("stable"):
        case["ties"] = sample.input.unique().numel() < sample.input.numel()
    grad = case["dtype"] == "float64" and not case.get("ties") and not rules.matches(op.name, rules.UNORDERED)
    try:
        with torch.no_grad():
            direct = flatten(op(sample.input, *sample.args, **sample.kwargs))
    except Exception:
        raise LeftOut("PyTorch rejects the sample") from None
    encode(torch, list(direct.values()), {})  # leaves out results that are too large or have no neutral form
    try:
        public = not_random(lambda: invoke(Decoder(torch), case)[0])
    except (TypeError, RuntimeError, ValueError, IndexError, AttributeError):
        raise NotPublic from None
    if difference(*({k: snapshot(torch, v) for k, v in side.items()} for side in (public, direct)), case):
        raise NotPublic
    case["ties"] = case.get("ties") and (len(public) > 1 or op.name == "argsort")
    answer(case, grad and op.supports_autograd)
    if getattr(torch, case["dtype"]) in WIDER and not (
        case["elementwise"] or op.name.startswith("as_strided")
    ):
        add_noise(case)
    return case


def record_op(op: Any, inputs: str, dropped: Counter[str]) -> list[Node]:
    for form in ("function", "method", "swapped", "property"):
        try:
            resolve(torch, op.name, form)
        except AttributeError:
            continue
        base = {
            "name": op.name,
            "form": form,
            "elementwise": isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo),
        }
        cases = []
        dropped.clear()
        with suppress(NotPublic):
            for name in DTYPES:
                dtype = getattr(torch, name)
                if reason := rules.left_out(f"{op.name}:{name}"):
                    dropped[reason] += 1
                elif op.supports_dtype(dtype, "cpu"):
                    grad = name == "float64" and op.supports_autograd
                    samples = getattr(op, f"{inputs}_inputs")(
                        "cpu", dtype, requires_grad=grad, set_seed=False
                    )
                    common = base | {"dtype": name, "tolerance": tolerance(op, dtype)}
                    cases += spread(samples, partial(op_case, op, common), dropped)
            errors = op.error_inputs("cpu", set_seed=False) if op.error_inputs_func and cases else []
            return cases + spread(errors, partial(error_case, base), dropped)
    raise LeftOut("no public call gives what the OpInfo gives")


def module_case(common: Node, sample: Any) -> Node:
    case = call(common, sample)
    module = invoke(Decoder(torch), case)[2]  # one step sizes lazy modules and moves running statistics
    state = module.state_dict()
    for key, _ in module.named_parameters():  # initial ones and zeros would hide mistakes
        state[key] += 0.1 * torch.randn_like(state[key])
    case["state"] = encode(torch, state, {})
    not_random(lambda: module(*Decoder(torch)(case["args"]), **Decoder(torch)(case["kwargs"])))
    return answer(case, case["dtype"] == "float64")


def record_module(info: Any, dropped: Counter[str]) -> list[Node]:
    cases = []
    for name in (name for name in DTYPES if getattr(torch, name) in info.dtypes):
        for training in (True, False):
            common = {"name": info.name, "form": "module", "dtype": name, "training": training}
            options = {"device": "cpu", "dtype": getattr(torch, name), "requires_grad": name == "float64"}
            samples = info.module_inputs_func(info, training=training, **options)
            cases += spread(samples, partial(module_case, common), dropped)
            if info.module_error_inputs_func and training and name == "float32":
                errors = info.module_error_inputs_func(info, training=training, **options)
                cases += spread(errors, partial(error_case, common), dropped)
    return cases


def remember_arguments(cls: type, *args: Any, **kwargs: Any) -> Any:
    """Module.__new__, so that a module used as an argument can be built again elsewhere."""
    module = object.__new__(cls)
    vars(module)["built_from"] = {"args": args, "kwargs": kwargs}
    return module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--inputs", choices=["sample", "reference"], default="sample", help="OpInfo generator"
    )
    parser.add_argument("--modules", action="store_true", help="record module_db instead of op_db")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.nn.Module.__new__ = staticmethod(remember_arguments)
    args.cache.mkdir(parents=True, exist_ok=True)
    index, table = {}, []
    for info in module_db if args.modules else op_db:
        name, dropped = getattr(info, "full_name", info.name), Counter()
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(args.seed)
        try:
            if reason := rules.left_out(name):
                raise LeftOut(reason)
            cases = record_module(info, dropped) if args.modules else record_op(info, args.inputs, dropped)
            if not cases:
                raise LeftOut(", ".join(dropped) or "no samples on CPU")
        except LeftOut as reason:
            table.append(f"{name:<56} all  {reason}\n")
            continue
        table += [f"{name:<56} {count:>3}  {reason}\n" for reason, count in dropped.items()]
        (args.cache / f"{name}.pkl").write_bytes(pickle.dumps(cases))
        index[name] = len(cases)
    (args.cache / "index.json").write_text(json.dumps({"torch": torch.__version__, "cases": index}, indent=1))
    (args.cache / "left-out.txt").write_text("".join(sorted(table)))
    print(f"recorded {len(index)} names, {sum(index.values())} cases; left-out.txt lists the rest")


if __name__ == "__main__":
    main()
