"""Writes a function's schema from its annotations. One that is text is matched, never evaluated."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from penlight._aten.tags import Tag
from penlight._core.dtypes import dtype
from penlight._core.value_types import device

_SIMPLE = {name: name for name in ("Tensor", "float", "bool", "str")}
_SIMPLE |= {"int": "SymInt", "dtype": "ScalarType", "device": "Device", "Number": "Scalar"}


def _text(annotation: Any) -> str:
    """The annotation without modules and spaces."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\w+\.|[\s'\"]", "", text).replace("NoneType", "None")


def _kind(text: str) -> str:
    if match := re.fullmatch(r"Optional\[(.+)\]|Union\[(.+),None\]|(.+)\|None|None\|(.+)", text):
        return _kind(match[match.lastindex or 0]) + "?"
    if match := re.fullmatch(r"(?:[lL]ist|Sequence)\[(.+)\]", text):
        return _kind(match[1]) + "[]"
    if set(re.split("[|,]", text.removeprefix("Union[").rstrip("]"))) - {"complex"} == {
        "int",
        "float",
        "bool",
    }:
        return "Scalar"
    if text not in _SIMPLE:
        raise ValueError(
            f"a custom op takes tensors, numbers, strings, dtypes, devices and lists, not {text}"
        )
    return _SIMPLE[text]


def _default(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    if value is None or isinstance(value, int | float):
        return repr(value)
    if isinstance(value, dtype | device):
        return str(value).removeprefix("torch.") if isinstance(value, dtype) else f'"{value}"'
    raise ValueError(f"a schema has no way to say the default {value!r}")


def _returned(items: list[str], in_place: bool, results: str) -> str:
    places = items[:1] if in_place else items[items.index("*") :] if "*" in items else []
    written = [item.partition(" ")[0] for item in places if re.match(r"Tensor\(a\d+!\) ", item)]
    if not written or results.strip("()") != ", ".join(["Tensor"] * len(written)):
        which = "its first argument" if in_place else "each keyword-only tensor among its mutates_args"
        raise ValueError(f"with this tag, the function must write to {which}, and return that")
    return written[0] if len(written) == 1 else f"({', '.join(written)})"


def infer_schema(
    prototype_function: Callable[..., Any],
    /,
    *,
    mutates_args: str | Iterable[str],
    op_name: str | None = None,
    tags: Iterable[Tag] = (),
) -> str:
    """The schema of an annotated function that writes to the arguments named, or to "unknown" ones.

    With the tag `inplace` it returns its first argument, and with `out` the keyword arguments that it writes.
    """
    signature = inspect.signature(prototype_function)
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError(f"mutates_args is 'unknown' or a collection of names, not {mutates_args!r}")
    written = set() if isinstance(mutates_args, str) else set(mutates_args)
    if unknown := written - signature.parameters.keys():
        raise ValueError(f"mutates_args names {sorted(unknown)}, which the function does not take")
    items: list[str] = []
    for at, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.annotation is parameter.empty or "VAR" in parameter.kind.name:
            raise ValueError(f"the parameter {name!r} needs an annotation, and cannot be *args or **kwargs")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        kind = _kind(_text(parameter.annotation))
        if name in written and not kind.startswith("Tensor"):
            raise ValueError(f"only tensors can be written to, and {name!r} is {kind}")
        if name in written or mutates_args == "unknown":
            kind = kind.replace("Tensor", f"Tensor(a{at}!)")
        default = "" if parameter.default is parameter.empty else f"={_default(parameter.default)}"
        items.append(f"{kind} {name}{default}")
    if signature.return_annotation is signature.empty:
        raise ValueError("the function needs an annotation of what it returns")
    results = _text(signature.return_annotation)
    if match := re.fullmatch(r"[tT]uple\[(.+)\]|None", results):
        results = f"({', '.join(map(_kind, match[1].split(',') if match[1] else ()))})"
    else:
        results = _kind(results)
    if {Tag.inplace, Tag.out} & (tags := {*tags}):
        results = _returned(items, Tag.inplace in tags, results)
    return f"{op_name or ''}({', '.join(items)}) -> {results}"
