"""The older home of `torch.func`. Found only when penlight has put this directory on the path."""

import torch  # type: ignore[import-not-found]  # noqa: F401  (it sets up the alias)

from penlight._compat.stateless_modules import *  # noqa: F403
from penlight.func import functionalize, grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp, vmap  # noqa: F401
