"""Translates calls: of ops, of `nn.functional`, of built-in functions, and of the program's own code."""

from __future__ import annotations

import ast
import enum
import functools
import inspect
import math
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import penlight
from penlight import Tensor, _jit_internal, jit, nn
from penlight._aten.overloads import OpOverload, OpOverloadPacket
from penlight._aten.schema import Argument
from penlight._dispatch.registry import EXPORTS
from penlight.jit import _binding, _functional
from penlight.jit._expressions import (
    SIGNS,
    Code,
    Expressions,
    Known,
    Parent,
    Term,
    computed,
    is_data,
    is_none,
    is_static,
)
from penlight.jit._loaded import ScriptMethod
from penlight.jit._operations import BUILTINS
from penlight.jit._script import ScriptFunction
from penlight.jit._spelling import Unwritable, home_of, identifier, member
from penlight.jit._trace import TracedMethod

Keywords = dict[str, Term]

_PURE = (
    abs,
    all,
    any,
    bool,
    float,
    hasattr,
    int,
    len,
    max,
    min,
    pow,
    round,
    sorted,
    str,
    sum,
    tuple,
    type,
    range,
)
_PURE_TOO = (divmod, callable, penlight.device, penlight.finfo, penlight.iinfo)
_LOOKS = ("items", "keys", "values", "get", "index", "count", "children", "named_children")
_NEVER_IN_A_FILE = """
    is_tracing is_in_onnx_export is_compiling is_exporting is_dynamo_compiling _get_tracing_state
    has_torch_function has_torch_function_unary has_torch_function_variadic _log_api_usage_once
"""
_RENAMED = {
    "cross_entropy": "cross_entropy_loss",
    "nll_loss": "nll_loss_nd",
    "fold": "col2im",
    "unfold": "im2col",
    "logsigmoid": "log_sigmoid",
    "dropout2d": "feature_dropout",
}
_PARAMETER_NAMES = {"train": "training"}
_ONLY_ADVICE = ("_stacklevel",)


def _op_names() -> dict[int, str]:
    names = {id(op): name for space in ("Tensor", "torch") for name, op in EXPORTS[space].items()}
    names |= {
        id(op): f"{space}_{name}"
        for space in ("linalg", "special", "fft")
        for name, op in EXPORTS[space].items()
    }
    # Of an op's several names, ATen may lack some.
    names |= {
        id(op): name for name, op in EXPORTS["torch"].items() if not _binding.exists("aten", names[id(op)])
    }
    others = """
        is_grad_enabled is_autocast_enabled is_autocast_cpu_enabled get_autocast_dtype manual_seed device Size
    """
    names |= {id(getattr(penlight, name)): name for name in others.split()}
    names |= {id(getattr(math, name)): name for name in dir(math) if callable(getattr(math, name))}
    pairs = (penlight.autograd.grad, "grad"), (penlight.autograd.backward, "backward"), (jit.wait, "wait")
    return names | {
        id(x): name
        for x, name in (
            *pairs,
            (math.remainder, "mathremainder"),
            (nn.utils.rnn.pad_sequence, "pad_sequence"),
        )
    }


_OPS = _op_names()
_OPERATOR_NODES = {function.__name__: node for node, (_, function) in SIGNS.items()}
_BY_SIGNATURE = {id(op): name for name, op in (*EXPORTS["functional"].items(), ("stft", penlight.stft))}


class Calls(Expressions):
    def arguments(self, node: ast.Call) -> tuple[list[Term], Keywords]:
        args: list[Term] = []
        for each in node.args:
            if not isinstance(each, ast.Starred):
                args.append(self.term(each))
            elif isinstance(each.value, ast.ListComp) and (known := self.entries(each.value))[1]:
                args += known[0]
            elif isinstance(items := self.term(each.value), Known):
                args += map(Known, computed(tuple, items.value).value)
            else:
                args.append(Code(f"*{items.text}"))
        if any(each.arg is None for each in node.keywords):
            raise Unwritable("a call with **")
        return args, {each.arg: self.term(each.value) for each in node.keywords if each.arg}

    def written(self, function: str, args: Sequence[Term], keywords: Mapping[str, Term]) -> Code:
        named = (f"{identifier(name)}={self.spelt(term)}" for name, term in keywords.items())
        parts = (function, *map(self.spelt, args), *named)
        return Code(f"{function}({', '.join(parts[1:])})", parts=parts)

    def op(
        self, space: str, name: str, args: Sequence[Term], keywords: Keywords, is_method: bool = False
    ) -> Code:
        if not _binding.exists(space, name):
            raise Unwritable(f"a call of {'the method ' * is_method}{name}()")
        is_spread = any(isinstance(each, Code) and each.text.startswith("*") for each in args)
        if not is_spread and not _binding.could_take(space, name, len(args) + len(keywords), [*keywords]):
            raise Unwritable(f"a call of {name}() with {len(args)} arguments and the keywords {[*keywords]}")
        if is_method:
            return self.written(member(self.spelt(args[0]), name), args[1:], keywords)
        return self.written(f"torch.{name}" if space == "aten" else f"ops.{space}.{name}", args, keywords)

    def call(self, node: ast.Call) -> Term:
        if not isinstance(node.func, ast.Attribute):
            return self.apply(self.term(node.func), *self.arguments(node))
        owner, name = self.term(node.func.value), node.func.attr
        if isinstance(owner, Known) and not is_data(owner.value):
            if name in _LOOKS and isinstance(
                owner.value, nn.ModuleDict | nn.ParameterDict | nn.Sequential | nn.ModuleList
            ):
                return computed(
                    lambda: tuple(getattr(owner.value, name)(*(self.known(x, "a key") for x in node.args)))
                )
            return self.apply(self.attribute(owner, name), *self.arguments(node))
        args, keywords = self.arguments(node)
        if isinstance(owner, Known) and is_static(owner):
            if not isinstance(owner.value, str) and name not in _LOOKS:
                raise Unwritable(f"{name}() of a {type(owner.value).__name__} that lives outside the module")
            if all(map(is_static, args)) and not keywords and name not in _LOOKS[:3]:
                return computed(getattr(owner.value, name), *(getattr(each, "value", None) for each in args))
        if name in self.unit.method_names:
            return self.written(member(self.spelt(owner), name), args, keywords)
        if name in ("bool", "bfloat16") or (name == "type" and args):
            name, args = "to", args or [Known(getattr(penlight, name))]
        return self.op("aten", name, [owner, *args], keywords, is_method=True)

    def apply(self, callee: Term, args: list[Term], keywords: Keywords) -> Term:
        if isinstance(callee, Code):
            return self.written(callee.text, args, keywords)
        function = callee.value
        function = function.__wrapped__ if isinstance(function, ScriptFunction) else function
        function = dict if function is OrderedDict else function
        function = _functional.REPLACED.get(id(function), function)
        if isinstance(function, functools.partial):
            given = {name: Known(value) for name, value in function.keywords.items()}
            return self.apply(Known(function.func), [*map(Known, function.args), *args], given | keywords)
        if isinstance(function, nn.Module):
            return self.module_call(function, args, keywords)
        if isinstance(function, TracedMethod) and isinstance(callee.value, ScriptFunction):
            return self.written(
                self.unit.define("forward", function.written(self.unit, False)), args, keywords
            )
        if isinstance(function, ScriptMethod | TracedMethod):
            return self.written(member(self.spelt(Known(function.owner)), function.name), args, keywords)
        if isinstance(function, MethodType) and isinstance(module := function.__self__, nn.Module):
            name = self.unit.method(module, function.__func__, function.__name__)
            return self.written(f"{self.spelt(Known(module))}.{name}", args, keywords)
        if (found := self.special(function, args, keywords)) is not None:
            return found
        if isinstance(function, OpOverload | OpOverloadPacket):
            space, name, *_ = str(function).split(".")
            return self.op(space, name, args, keywords)
        if isinstance(function, _functional.RawOp):
            return self.op("aten", function.name, args, keywords)
        if id(function) in _BY_SIGNATURE:
            return self.by_signature(function, args, keywords)
        if id(function) in _OPS:
            return self.op("aten", _OPS[id(function)], args, keywords)
        home, name = home_of(function), getattr(function, "__qualname__", repr(function))
        if home == "builtins" and name in BUILTINS:
            return self.written(name, args, keywords)
        if home == "_operator" and name in _OPERATOR_NODES and not keywords:
            return self.applied(_OPERATOR_NODES[name](), *args)
        if home == "_operator" and name == "getitem":
            return Code(f"{self.spelt(args[0])}[{self.spelt(args[1])}]")
        is_library = home.startswith("penlight.jit.")
        if home.partition(".")[0] not in ("penlight", "builtins") or is_library:
            if isinstance(function, type):
                return self.construct(function, args, keywords)
            if isinstance(function, FunctionType):
                return self.function_call(function, args, keywords, is_library)
        raise Unwritable(f"a call of {f'{home}.' * (home not in ('', 'builtins'))}{name}")

    def module_call(self, module: nn.Module, args: list[Term], keywords: Keywords) -> Term:
        if isinstance(module, nn.Sequential) and not self.path(module) and len(args) == 1:  # a slice of one
            return functools.reduce(lambda x, layer: self.module_call(layer, [x], {}), module, args[0])
        self.unit.forward(module)
        path = self.spelt(Known(module))
        plain = self.written(f"{path}.forward", args, keywords)
        packed = self.unit.member(type(module), "forward_packed")
        first = self.spelt(args[0]) if args else ""
        if packed is None or not (
            first.isidentifier() or first.partition("(")[0].endswith(".pack_padded_sequence")
        ):
            return plain
        other = self.written(f"{path}.{self.unit.method(module, packed, 'forward_packed')}", args, keywords)
        # The reader knows the variable's type, and keeps one side.
        return (
            Code(f"({plain.text} if isinstance({first}, Tensor) else {other.text})")
            if first.isidentifier()
            else other
        )

    def construct(self, kind: Any, args: list[Term], keywords: Keywords) -> Term:
        if issubclass(kind, nn.Module | enum.Enum):
            raise Unwritable(f"the making of a {kind.__name__} while the code runs")
        defaults = getattr(kind, "_field_defaults", {})
        rest = getattr(kind, "_fields", ())[len(args) :]
        keywords = {name: Known(defaults[name]) for name in rest if name in defaults} | keywords
        return self.written(self.unit.class_name(kind), args, keywords)

    def bound(self, function: Any, args: list[Term], keywords: Keywords) -> tuple[Keywords, dict[str, Any]]:
        """The given arguments by name, and the defaults of the others."""
        signature = inspect.signature(function)
        if any(isinstance(each, Code) and each.text.startswith("*") for each in args):
            raise Unwritable(f"a * in a call of {function.__name__}")
        given = computed(signature.bind, *args, **keywords).value.arguments
        if home_of(function).startswith("penlight."):  # which changes no list
            given |= {name: Known(term.items) for name, term in given.items() if getattr(term, "items", None)}
        return given, {name: each.default for name, each in signature.parameters.items() if name not in given}

    def function_call(self, function: Any, args: list[Term], keywords: Keywords, is_library: bool) -> Term:
        """A version is written for each function that is passed, and in the library for each constant."""

        def is_built_in(term: Term) -> bool:
            return isinstance(term, Known) and (is_static(term) if is_library else not is_data(term.value))

        if not is_library and not any(map(is_built_in, (*args, *keywords.values()))):
            return self.written(self.unit.function(function, {}), args, keywords)
        given, known = self.bound(function, args, keywords)
        known |= {name: getattr(term, "value", None) for name, term in given.items() if is_built_in(term)}
        passed = {name: term for name, term in given.items() if name not in known}
        for name, term in passed.items():
            if (
                isinstance(term, Code)
                and type(term.sample) is int
                and function.__annotations__.get(name) == "float"
            ):
                passed[name] = Code(f"float({term.text})")
        return self.written(self.unit.function(function, known), [*passed.values()], {})

    def by_signature(self, function: Any, args: list[Term], keywords: Keywords) -> Term:
        """Most of `nn.functional` is an ATen op with the same names for its parameters."""
        name = _BY_SIGNATURE[id(function)]
        given, defaults = self.bound(function, args, keywords)
        values: Keywords = {key: Known(value) for key, value in defaults.items()} | given
        if isinstance(size := getattr(values.get("output_size"), "value", None), tuple) and None in size:
            rest = {
                key: getattr(given[key], "value", None) for key in given.keys() - {"input", "output_size"}
            }
            pool = Known(functools.partial(function, **rest))
            return self.function_call(_functional.adaptive, [pool, values["input"], Known(size)], {}, True)
        name, switch = _RENAMED.get(name, name), values.pop("inplace", Known(False))
        with_indices = values.pop("return_indices", Known(False))
        if not isinstance(with_indices, Known):
            raise Unwritable(f"a return_indices of {name}() that is not constant")
        if name.startswith("max_pool") and with_indices.value:
            name = name.removesuffix("_with_indices") + "_with_indices"
        drops_indices = name.startswith("adaptive_max") and not (
            with_indices.value or name.endswith("indices")
        )
        name = name.removesuffix("_with_indices") if name.startswith("adaptive") else name
        first = next(iter(inspect.signature(function).parameters))
        changed = {key for key, term in given.items() if key in values and key not in _ONLY_ADVICE}
        changed -= {key for key in changed if is_none(values[key])}
        for overload in _binding.overloads_of("aten", name):
            parameters = overload._schema.arguments
            keys = [_PARAMETER_NAMES.get(each.name, each.name) for each in parameters]
            keys[0] = keys[0] if keys[0] in values else first
            if (
                changed <= {*keys}
                and not any(each.is_out for each in parameters)
                and ("center" in keys or name != "stft")
            ):
                break
        else:
            raise Unwritable(f"a call of {function.__name__}() with {', '.join(sorted(changed))}")
        terms = [self.as_parameter(each, values.get(key), name) for each, key in zip(parameters, keys)]
        count = len(overload._schema.positional)
        named = {each.name: term for each, term in zip(parameters[count:], terms[count:])}

        def call(suffix: str) -> str:
            return self.op("aten", name + suffix, terms[:count], named).text + "[0]" * drops_indices

        if isinstance(switch, Code):
            return Code(f"({call('_')} if {switch.text} else {call('')})")
        return Code(call("_" if switch.value and not name.endswith("_") else ""))

    def as_parameter(self, parameter: Argument, term: Term | None, op: str) -> Term:
        kind = parameter.type
        if term is None or (is_none(term) and not kind.endswith("?")):
            if not parameter.has_default_value() and parameter.name != "cudnn_enabled":
                raise Unwritable(f"a call of {op}() with no {parameter.name}")
            term = Known(parameter.default if parameter.has_default_value() else True)
        elif parameter.name == "reduction":
            if not isinstance(term, Known):
                return self.function_call(_functional.reduction_number, [term], {}, True)
            term = computed(_functional.reduction_number, term.value)
        if isinstance(term, Code):
            return (
                Code(f"float({term.text})") if kind.startswith("float") and type(term.sample) is int else term
            )
        if isinstance(term.value, tuple | list) and "[" in kind:
            items = [*term.value]
            items *= int(kind.rstrip("]?")[-1]) if len(items) == 1 and kind.rstrip("]?")[-1].isdigit() else 1
            return self.sequence([*map(Known, items)], True) if items else Code("annotate(List[int], [])")
        convert = {"float": float, "bool": bool}.get(kind.removesuffix("?"))
        return computed(convert, term.value) if convert and term.value is not None else term

    def type_test(self, term: Term, kinds: Any) -> Term:
        sample = term.value if isinstance(term, Known) else term.sample
        if isinstance(term, Known) or isinstance(sample, Tensor | int | float | str):
            is_generic = any(
                hasattr(each, "__origin__") for each in (kinds if isinstance(kinds, tuple) else (kinds,))
            )
            return computed(_jit_internal._isinstance if is_generic else isinstance, sample, kinds)
        texts = []
        for kind in (
            kinds
            if isinstance(kinds, tuple)
            else getattr(kinds, "__args__", ())
            if type(kinds) is type(int | str)
            else (kinds,)
        ):
            try:
                texts.append(
                    kind.__name__
                    if kind in (list, tuple, dict)
                    else str(self.unit.declared(kind, self.scope))
                )
            except Unwritable:  # then no value is one
                if not isinstance(kind, type):
                    raise
        return Code(f"isinstance({self.spelt(term)}, ({', '.join(texts)},))") if texts else Known(False)

    def special(self, function: Any, args: list[Term], keywords: Keywords) -> Term | None:
        """The calls that are worked out now, or are part of the language."""
        values = [each.value for each in args if isinstance(each, Known)]
        is_known = len(values) == len(args) and not keywords
        name, home = getattr(function, "__name__", ""), home_of(function)
        is_pure = any(function is each for each in (*_PURE, *_PURE_TOO)) or (
            home == "math" and isinstance(function, BuiltinFunctionType)
        )
        if (
            is_known
            and is_pure
            and (all(map(is_static, args)) or (function is len and not isinstance(values[0], Tensor)))
        ):
            return computed(function, *values)
        if any(function is each for each in (zip, enumerate, reversed, list)) and is_known and args:
            is_written_out = any(
                self.unrolled(each) is not None for each in args[: 1 if function is enumerate else None]
            )
            if is_written_out or function is reversed:
                found = computed(function, *values)
                return self.sequence([*map(Known, found.value)], True) if function is list else found
        if home.partition(".")[0] == "penlight" and name in _NEVER_IN_A_FILE.split():
            return Known(False)
        if function is jit.is_scripting:
            return Known(True)
        if function is _functional.is_known:
            return Known(is_known)
        if function is super and isinstance(self.owner, nn.Module):
            return Known(Parent(self.owner, values[0] if values else self._outer["__class__"]))
        if function is getattr and len(args) in (2, 3) and isinstance(key := args[1], Known):
            is_absent = (
                len(args) == 3 and isinstance(args[0], Known) and not hasattr(args[0].value, key.value)
            )
            return args[2] if is_absent else self.attribute(args[0], key.value)
        if function is penlight.is_tensor and len(args) == 1:
            return self.type_test(args[0], Tensor)
        if (
            (function is isinstance or function is jit.isinstance)
            and len(args) == 2
            and isinstance(args[1], Known)
        ):
            return self.type_test(args[0], args[1].value)
        if function is jit.annotate and len(args) == 2 and isinstance(args[0], Known):
            return Code(f"annotate({self.unit.declared(args[0].value, self.scope)}, {self.spelt(args[1])})")
        if function is jit.fork and args:
            call = self.apply(args[0], args[1:], keywords)
            if isinstance(call, Code) and call.parts:
                return Code(f"fork({', '.join(call.parts)})")
        if function is warnings.warn and args:
            return self.written("torch.warn", args[:1], {})
        return None
