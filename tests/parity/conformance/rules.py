"""Which ops are left out or compared in a special way."""

from collections.abc import Callable
from fnmatch import fnmatchcase

import numpy as np

# Reason -> globs over NAME or NAME:DTYPE. Reasons found while recording join these in left-out.txt.
LEFT_OUT = {
    "random": (
        "rand* normal* bernoulli multinomial cauchy exponential geometric log_normal uniform "
        "*dropout* *_lowrank"
    ),
    "uninitialised output": "empty* new_empty*",
    "sparse, jiterator, private or masked": "*sparse* jiterator* _[!_]* torch.* masked.*",
    "answer is specific to LAPACK's algorithm": "geqrf linalg.ldl_factor*",
    "negative float to unsigned is undefined": "byte:*float* byte:complex*",
    "PyTorch's answer is rounding noise": "matrix_exp:bfloat16 *polygamma:bfloat16 *multi_head*:bfloat16",
    "variant for a GPU kernel": "bmm.triton_optimized",
}
STRIDE_DEPENDENT = "view view_as view_as_complex as_strided* resize_*"
# Where the input has equal elements, the indices (the last output) may name any of them.
TIED_INDICES = "sort argsort topk kthvalue mode median nanmedian"
# Vectors are unique up to sign, so gradients are taken through abs().
SIGN_AMBIGUOUS = "svd qr linalg.svd linalg.qr linalg.eigh"
# Eigenvalues come in any order, so no cotangent fits every right answer.
UNORDERED = "linalg.eig linalg.eigvals"


def matches(name: str, globs: str) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs.split())


def left_out(name: str) -> str | None:
    return next((reason for reason, globs in LEFT_OUT.items() if matches(name, globs)), None)


def _adjoint(matrix: np.ndarray) -> np.ndarray:
    return matrix.conj().swapaxes(-1, -2)


def _svd(u: np.ndarray, s: np.ndarray, vh: np.ndarray) -> list[np.ndarray]:
    rank = s.shape[-1]
    return [s, (u[..., :rank] * s[..., None, :]) @ vh[..., :rank, :], _adjoint(u) @ u, vh @ _adjoint(vh)]


def _qr(q: np.ndarray, r: np.ndarray) -> list[np.ndarray]:
    return [abs(r), q @ r, _adjoint(q) @ q] if q.ndim > 1 else [abs(r)]


def _spectrum(w: np.ndarray) -> list[np.ndarray]:
    return [np.sort(w.real), np.sort(w.imag), np.sort(abs(w))]


# What every right answer has in common; compared in place of the outputs' values.
INVARIANTS: dict[str, Callable[..., list[np.ndarray]]] = {
    "svd": lambda u, s, v: _svd(u, s, _adjoint(v)),
    "linalg.svd": _svd,
    "qr": _qr,
    "linalg.qr": _qr,
    "linalg.eigh": lambda w, v: [w, (v * w[..., None, :]) @ _adjoint(v), _adjoint(v) @ v],
    "linalg.eig": lambda w, v: [
        *_spectrum(w),
        (v * w[..., None, :]) @ np.linalg.inv(v),
        np.linalg.norm(v, axis=-2),
    ],
    "linalg.eigvals": _spectrum,
}
