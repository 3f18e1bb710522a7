"""Reads a definition's parameters for the dispatcher, which checks and normalises arguments by them.

| Annotation | Takes | Arrives as |
|---|---|---|
| `Tensor`, `Array`, `PromotedArray` | a tensor | itself |
| `int`, `float`, `bool`, `Number` | a number, a NumPy scalar, or a tensor of one element | a Python number |
| `Operand` | a tensor or a number | itself |
| `Ints` | a list or tuple of integers, or one integer | a tuple |
| `Sequence[Tensor]`, `Sequence[Tensor | None]` | a list or tuple of them | a tuple |
| anything else | anything | itself |

If `Ints` is the only positional parameter besides a tensor, its integers can be spread out: `x.view(2, 3)`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

# The same bits as in csrc/python/dispatch/arguments.h.
TENSOR, INT, FLOAT, BOOL, COMPLEX, NONE, INTS, TENSORS, OPTIONAL_TENSORS, ANYTHING = (
    1 << n for n in range(10)
)
NUMBER = INT | FLOAT | BOOL | COMPLEX
_STAR_PARAMETERS = 0x04 | 0x08  # the flags of a code object that has *args or **kwargs
_BITS = {
    "Tensor": TENSOR,
    "int": INT,
    "float": FLOAT,
    "bool": BOOL,
    "Number": NUMBER,
    "Operand": TENSOR | NUMBER,
    "None": NONE,
    "Ints": INTS,
    "Sequence[int]": INTS,
    "Sequence[Tensor]": TENSORS,
    "Sequence[Tensor|None]": OPTIONAL_TENSORS,
}


@cache
def _read(annotation: str) -> tuple[str, int]:
    """The annotation as users should read it, and what it accepts."""
    public = annotation.replace("ArrayOperand", "Operand").replace("Promoted", "").replace("Array", "Tensor")
    bits = 0
    for choice in public.replace(" | None]", "|None]").split(" | "):
        bits |= _BITS.get(choice, ANYTHING)
    return public.replace("Operand", "Tensor | Number").replace("Ints", "Sequence[int]"), bits


def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def describe(function: Callable[..., Any], skip: int) -> tuple[list[tuple[Any, ...]] | None, int, int]:
    """The parameters after the first `skip`, how many are positional, and which one gathers integers."""
    code = function.__code__
    if code.co_flags & _STAR_PARAMETERS:
        return None, 0, -1
    names = parameter_names(function)
    defaults = dict(zip(names[code.co_argcount - 1 :: -1], reversed(function.__defaults__ or ())))
    defaults |= function.__kwdefaults__ or {}
    parameters = []
    for name in names[skip:]:
        required = (name, *_read(function.__annotations__[name]))
        parameters.append((*required, defaults[name]) if name in defaults else required)
    positional = code.co_argcount - skip
    kinds = [parameter[2] for parameter in parameters[:positional]]
    gathers = kinds[:-1] in ([], [TENSOR]) and positional > 0 and kinds[-1] & INTS
    return parameters, positional, positional - 1 if gathers else -1
