from functools import partial

import numpy as np
from scipy import special

from tests.ops.samples.elementwise import COMPLEX, INTEGERS, MISMATCH, binary, unary
from tests.ops.table import NUMBERS, REAL, call, data, entry

TAILS = call(np.array([-25.0, -8, 8, 16, 30, 1e4]))

unary("erf", special.erf, real=True)
unary("erfc", special.erfc, real=True)
unary("erfinv", special.erfinv, low=-0.95, high=0.95, real=True)
unary("special.erfcx", special.erfcx, call(np.array([8, 16, 30, 1e4])), real=True)
unary("special.ndtr", special.ndtr, TAILS, real=True)
unary("special.log_ndtr", special.log_ndtr, TAILS, low=-4, high=4, real=True)
unary("special.ndtri", special.ndtri, low=0.02, high=0.98, real=True)

BETWEEN_POLES = data(5, low=-2.8, high=-2.2)
GAMMA = {"low": 0.2, "high": 9, "real": True, "special": False}
unary("lgamma", special.gammaln, call(BETWEEN_POLES), **GAMMA)
unary("digamma", special.digamma, call(np.array([-2.5, -0.3, -1, 0, -0.0, np.inf])), **GAMMA)
entry(
    "polygamma",
    special.polygamma,
    *[call(order, data(9, low=0.5, high=9)) for order in (0, 1, 4)],
    call(2, BETWEEN_POLES),
    dtypes=REAL,
    errors=[(RuntimeError, call(-1, data(3)))],
)
entry(
    "Tensor.polygamma",
    lambda x, n: special.polygamma(n, x),
    call(data(3, 4, low=0.5), 2),
    dtypes=NUMBERS,
    errors=[(RuntimeError, call(data(3), -1))],
)
entry(
    "mvlgamma",
    special.multigammaln,
    *[call(data(3, 4, low=1.2, high=5), p) for p in (1, 3)],
    dtypes=NUMBERS,
    errors=[(RuntimeError, call(data(3), 0))],
)

SHAPES = {"low": 0.3, "high": 5, "grad": False}
for name, oracle in {"igamma": special.gammainc, "igammac": special.gammaincc}.items():
    binary(name, oracle, first=SHAPES, second={"low": 0.3}, errors=[(RuntimeError, call(INTEGERS, INTEGERS))])
binary(
    "special.zeta",
    special.zeta,
    call(2, data(5, low=0.5)),
    call(np.array(2), np.array(1.0)),
    first=SHAPES | {"low": 1.2},
    second={"low": 0.5},
    dtypes=NUMBERS,
    errors=[(TypeError, call(2, 3))],
)

BOTH_SERIES = call(np.array([-80, -25.01, -24.99, -1e-9, 0, 12, 24.99, 25.01, 30]))
for name in ("i0", "special.i1", "special.i0e", "special.i1e"):
    oracle = getattr(special, name.removeprefix("special."))
    unary(name, oracle, BOTH_SERIES, low=-5, high=5, real=True, special=name.endswith("e"))

# These have no gradient. Where penlight calls SciPy, the oracle takes another route through it.
WITHOUT_GRADIENT = {
    "airy_ai": lambda x: np.sqrt(x / 3) / np.pi * special.kv(1 / 3, 2 / 3 * x**1.5),
    "spherical_bessel_j0": lambda x: special.spherical_jn(0, x),
}
FAMILIES = {"bessel_j": "jv", "bessel_y": "yv", "modified_bessel_i": "iv", "modified_bessel_k": "kv"}
for family, general in (FAMILIES | {"scaled_modified_bessel_k": "kve"}).items():
    WITHOUT_GRADIENT |= {f"{family}{order}": partial(getattr(special, general), order) for order in (0, 1)}
for name, oracle in WITHOUT_GRADIENT.items():
    sample = call(data(3, 4, low=0.1, high=9, grad=False))
    entry(f"special.{name}", oracle, sample, dtypes=NUMBERS, errors=[(RuntimeError, call(COMPLEX))])

CHEBYSHEV = {
    "t": special.eval_chebyt,
    "u": special.eval_chebyu,
    "v": lambda n, x: special.eval_chebyu(n, x) - special.eval_chebyu(n - 1, x),
    "w": lambda n, x: special.eval_chebyu(n, x) + special.eval_chebyu(n - 1, x),
}
POLYNOMIALS = {
    "hermite_polynomial_h": special.eval_hermite,
    "hermite_polynomial_he": special.eval_hermitenorm,
    "laguerre_polynomial_l": special.eval_laguerre,
    "legendre_polynomial_p": special.eval_legendre,
}
for kind, oracle in CHEBYSHEV.items():
    POLYNOMIALS[f"chebyshev_polynomial_{kind}"] = oracle
    POLYNOMIALS[f"shifted_chebyshev_polynomial_{kind}"] = lambda n, x, plain=oracle: plain(n, 2 * x - 1)
for name, oracle in POLYNOMIALS.items():
    entry(
        f"special.{name}",
        lambda x, n, oracle=oracle: np.where(n < 0, 0, oracle(np.maximum(n, 0).astype(int), x)),
        call(data(5, 1, grad=False), np.arange(-1, 5)),
        call(data(7, low=0, high=1, grad=False), 11.5),
        call(0.3, np.arange(3.0)),
        errors=[MISMATCH, (TypeError, call(0.5, 2))],
    )
