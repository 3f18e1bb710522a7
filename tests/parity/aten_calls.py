"""Calls of ATen's overloads, written for either library. The arguments are text, which sees `names()`."""

import numpy as np


def names(torch):
    rng = np.random.default_rng(0)

    def r(*shape, dtype="float64"):
        """Between 0.1 and 0.9, or from 1 to 8 if whole."""
        values = rng.random(shape) * 0.8 + 0.1
        return torch.tensor(np.asarray(values * 8 + 1 if dtype == "int64" else values).astype(dtype))

    def definite(*shape, dtype="float64"):
        root = rng.random(shape)
        values = root @ root.T / 3.5 + np.eye(len(root)) / 10
        return torch.tensor((values * 8 + 1 if dtype == "int64" else values).astype(dtype))

    return {
        "torch": torch,
        "aten": torch.ops.aten,
        "T": torch.tensor,
        "inf": np.inf,
        "r": r,
        "definite": definite,
        "n": lambda *shape: torch.tensor(rng.standard_normal(shape) * 2),
        "c": lambda *shape: torch.complex(r(*shape), r(*shape)),
        "below": lambda limit, *shape: torch.tensor(rng.integers(limit, size=shape)),
        "coins": lambda *shape: torch.tensor(rng.random(shape) < 0.5),
    }


def _signless(vectors):
    """An eigenvector or a singular vector is defined up to its sign or phase."""
    return vectors.abs()


def _by_value(values, vectors=None):
    order = (values.real + values.imag / 1000).argsort(-1)
    if vectors is None:
        return values.gather(-1, order)
    return values.gather(-1, order), _signless(vectors).gather(-1, order.unsqueeze(-2).expand_as(vectors))


# Results that are not unique, in a form that is.
_CANONICAL = {
    "linalg_eig": lambda result: _by_value(*result),
    "linalg_eigvals": _by_value,
    **dict.fromkeys(("linalg_eigh", "linalg_svd", "svd"), lambda result: [*map(_signless, result)]),
    # The factor of a matrix that has none is whatever LAPACK had reached.
    "linalg_cholesky_ex": lambda result: (result[0][result[1] == 0], result[1]),
}
# PyTorch does not resize their `out`.
_SIZED_OUTS = ("normal", "binary_cross_entropy", "binary_cross_entropy_backward")


def call(torch, name, overload, text):
    """The result, and the arguments afterwards. An `out=` overload gets empty tensors of the right dtypes."""
    packet = getattr(torch.ops.aten, name)
    op = getattr(packet, overload)

    def arguments():
        torch.manual_seed(0)
        return eval(f"(lambda *args, **kwargs: (args, kwargs))({text})", names(torch))

    outs = {}
    if out_names := [each.name for each in op._schema.arguments if each.is_out]:
        args, kwargs = arguments()
        likes = packet(*args, **kwargs)
        for out, like in zip(out_names, likes if len(out_names) > 1 else [likes]):
            is_list = isinstance(like, list)
            outs[out] = (
                [*map(torch.empty_like, like)]
                if is_list
                else like.new_empty(like.shape if name in _SIZED_OUTS else 0)
            )
    args, kwargs = arguments()
    result = op(*args, **kwargs, **outs)
    if "empty" in name or "resize" in name:
        return list(result.shape), result.dtype
    if name in ("promote_types", "result_type"):  # PyTorch gives the dtype's number
        return torch.ops.aten.empty([], dtype=result).dtype
    if "embedding_bag" in name and args[4] == 0:  # for sums, PyTorch leaves the other results unfilled
        return result[0]
    if name in _CANONICAL:
        return _CANONICAL[name](result)
    return result, [*args, *outs.values()] if op._schema.is_mutable else []
