"""Compares tiny random models with PyTorch's. CASE is such as causal/gpt2 or timm/resnet18, or a pattern.

PEER -m tests.libraries.architectures record FOLDER CASE...
penlight run -m tests.libraries.architectures check FOLDER [CASE...]

A step that PyTorch itself cannot run on the tiny configuration is not recorded.
"""

import fnmatch
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.libraries import tiny

# The largest difference allowed, as a share of the largest value. Integers must be equal.
TOLERANCES = {"forward": 1e-3, "backward": 5e-3, "save": 1e-6, "bfloat16": 6e-2}


def result_of(step):
    torch.manual_seed(0)
    result = step().detach()
    return (result.double() if result.is_floating_point() else result).numpy()


def record(case, folder):
    results = {}
    torch.manual_seed(0)
    for name, step in tiny.steps(case, folder, recording=True).items():
        try:
            results[name] = result_of(step)
        except Exception:
            if name == "forward":
                raise
    np.savez(folder / "results.npz", **results)
    return []


def difference(found, expected):
    finite = np.isfinite(expected)
    if found.shape != expected.shape or not np.array_equal(finite, np.isfinite(found)):
        return np.inf
    found, expected = found[finite].astype(float), expected[finite].astype(float)
    return np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1e-30)


def described(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {str(error)[:200]!r} at {Path(place.filename).name}:{place.lineno}"


def check(case, folder):
    steps, faults = tiny.steps(case, folder, recording=False), []
    for name, expected in np.load(folder / "results.npz").items():
        try:
            if (error := difference(result_of(steps[name]), expected)) > TOLERANCES.get(name, 0):
                faults.append(f"{name} differs by {error:.2g}")
        except Exception as error:
            faults.append(f"{name}: {described(error)}")
    return faults


def main(verb, root, *patterns):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    if verb == "record":
        # torchvision's compiled ops do not load beside PyTorch's CPU build.
        torch.library.register_fake = lambda *args, **options: lambda function: function
        known = tiny.transformers_cases()
    else:
        known = sorted(path.parent.name.replace("--", "/") for path in Path(root).glob("*/results.npz"))
    cases = [case for pattern in patterns or ["*"] for case in fnmatch.filter(known, pattern) or [pattern]]
    failed = 0
    for case in cases:
        try:
            faults = {"record": record, "check": check}[verb](case, Path(root, case.replace("/", "--")))
        except Exception as error:
            faults = [described(error)]
        failed += bool(faults)
        print(case, "; ".join(faults) or "ok", flush=True)
    print(f"{len(cases) - failed} of {len(cases)} ok")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
