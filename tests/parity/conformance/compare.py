"""Decides whether what was observed matches what was recorded."""

import numpy as np

from .neutral import Node
from .rules import INVARIANTS

# (rtol, atol) by the result's dtype; other dtypes must be equal.
TOLERANCES = {"bfloat16": (1.6e-2, 1e-2), "float16": (1e-3, 1e-3)}
TOLERANCES |= dict.fromkeys(["float32", "complex64"], (2e-5, 2e-5))
TOLERANCES |= dict.fromkeys(["float64", "complex128", "Python float", "Python complex"], (1e-7, 1e-7))
NOISE_FACTOR = 3  # how many times PyTorch's own rounding error on a sample is allowed on top


def _values(got: np.ndarray, want: np.ndarray, dtype: str, case: Node, noise: float = 0.0) -> str | None:
    if dtype in TOLERANCES:
        rtol, atol = np.maximum(TOLERANCES[dtype], case.get("tolerance", (0, 0)))
        if not case.get("elementwise") and (finite := abs(want[np.isfinite(want)])).size:
            atol *= max(1.0, float(np.median(finite)))  # sums lose digits relative to their terms
        wrong = ~np.isclose(got, want, rtol, atol + NOISE_FACTOR * noise, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()}/{wrong.size} values differ, at {at} got {got[at]}, expected {want[at]}"


def difference(got: dict[str, Node], want: dict[str, Node], case: Node, aliasing: bool = True) -> str | None:
    """The first way in which `got` differs from `want`, or None."""
    if got.keys() != want.keys():
        return f"unexpected {sorted(got.keys() - want.keys())}, absent {sorted(want.keys() - got.keys())}"
    outputs = [label for label in want if label.startswith("output") and not label.endswith("afterwards")]
    invariant = INVARIANTS.get(case["name"])
    not_unique = outputs if invariant else outputs[-1:] if case.get("ties") else []
    for label, expected in want.items():
        actual = got[label]
        if actual["dtype"] != expected["dtype"]:
            return f"{label}: dtype {actual['dtype']}, expected {expected['dtype']}"
        if actual["values"].shape != expected["values"].shape:
            return f"{label}: shape {actual['values'].shape}, expected {expected['values'].shape}"
        if aliasing and actual.get("alias") != expected.get("alias"):
            return f"{label}: {'must' if expected['alias'] else 'must not'} share memory with an input"
        if label in not_unique:
            continue
        noise = expected.get("noise", 0)
        if why := _values(actual["values"], expected["values"], expected["dtype"], case, noise):
            return f"{label}: {why}"
    if invariant:
        pairs = zip(*(invariant(*(side[label]["values"] for label in outputs)) for side in (got, want)))
        for i, (a, b) in enumerate(pairs):
            if why := _values(a, b, b.dtype.name, case):
                return f"invariant {i}: {why}"
    return None
