"""Turns a method's syntax tree into a routine. Calls are inlined, and a module's children are constants.

The language is what PyTorch writes, which has one op a call, and the freer one that penlight writes.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from penlight import Tensor
from penlight.jit._flow import NONE, Fixed, Path, Symbol, Value, Variables
from penlight.jit._machine import Routine
from penlight.jit._operations import BUILTINS, OPERATORS, Operations, items_of, raise_error, unpacked
from penlight.jit._plain_ops import ready
from penlight.jit._program import (
    LITERALS,
    MOST_NESTING,
    Kind,
    Program,
    damaged,
    dotted,
    read_literal,
    read_type,
)
from penlight.jit._values import Instance, ScriptObject, broadcast, fits, get_attribute, set_attribute

_MOST_INLINED = 40_000  # steps, after which a call stays a call
_RESULT = "<result>"  # no variable has this name
_ROOTS = {"torch": "ops.aten", "ops": "ops", "__torch__": "__torch__", "CONSTANTS": "CONSTANTS"}


@dataclass
class _Scope:
    """One inlined call. A loop has the paths that `break` and `continue`, and a count of open contexts."""

    program: Program
    returns: list[Path] = field(default_factory=list)
    loops: list[tuple[list[Path], list[Path], int]] = field(default_factory=list)
    contexts: list[int] = field(default_factory=list)
    functions: dict[str, ast.FunctionDef] = field(default_factory=dict)


def _assigned(nodes: Sequence[ast.AST]) -> list[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return sorted({each.id for each in names if isinstance(each.ctx, ast.Store)})


class Lowering(Operations):
    def __init__(self, program: Program, count: int) -> None:
        super().__init__(count, call_method)
        self.scopes, self.contexts = [_Scope(program)], list[int]()

    @property
    def program(self) -> Program:
        return self.scopes[-1].program

    def finish(self, result: Value) -> Routine:
        slot = self.slot(result)
        if self.block is not None:
            self.block.test = slot
        leave = partial(self.call_method, name="__exit__", keywords=(), args=(None,) * 3)
        return Routine(self.blocks, self.fixed, self.size, self.contexts, leave)

    def refusal(self, node: ast.AST) -> RuntimeError:
        return damaged(
            f"TorchScript has no such {type(node).__name__} as on line {self.place[1]} of {self.place[0]}"
        )

    # Calls

    def inline(
        self,
        program: Program,
        function: ast.FunctionDef,
        args: Sequence[Value],
        keywords: Sequence[str] = (),
        captured: Variables | None = None,
    ) -> Value:
        if len(self.scopes) > MOST_NESTING:
            raise damaged(f"calls are nested more than {MOST_NESTING} deep, or {function.name} calls itself")
        outer, place = self.variables, self.place
        self.scopes.append(scope := _Scope(program))
        self.variables, self.place = {}, (function.name, function.lineno)
        self.variables = (captured or {}) | self.bound(function, args, keywords)
        self.statements([*function.body, ast.Return(None, lineno=function.lineno)])
        result = self.variables[_RESULT] if self.join(scope.returns) else NONE
        self.scopes.pop()
        self.variables, self.place = outer, place
        return result

    def bound(self, function: ast.FunctionDef, args: Sequence[Value], keywords: Sequence[str]) -> Variables:
        spec, count = function.args, len(args) - len(keywords)
        given = dict(zip((each.arg for each in spec.args), args[:count])) | dict(zip(keywords, args[count:]))
        defaults = [*[None] * (len(spec.args) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
        parameters = [*spec.args, *spec.kwonlyargs]
        if len(given) != len(args) or not given.keys() <= {each.arg for each in parameters}:
            names = ", ".join(each.arg for each in parameters)
            raise RuntimeError(
                f"{function.name}({names}) got {count} arguments and the keywords {[*keywords]}"
            )
        for parameter, default in zip(parameters, defaults):
            if (name := parameter.arg) not in given:
                if default is None:
                    raise RuntimeError(f"{function.name}() is missing a value for the argument {name!r}")
                given[name] = self.value(default)
            if isinstance(parameter.annotation, ast.Subscript):
                kind = read_type(parameter.annotation)
                kind = kind.parts[0] if kind.name == "Optional" else kind
                if kind.name[:-1] == "BroadcastingList" and kind.name[-1].isdigit():
                    given[name] = self.emit(
                        "prim::Broadcast", broadcast, given[name], Fixed(int(kind.name[-1]))
                    )
                elif kind.name == "List" and isinstance(items := given[name], tuple):
                    given[name] = self.new_list(items)
        return given

    def method(self, owner: Value, name: str, args: Sequence[Value], keywords: Sequence[str] = ()) -> Value:
        if isinstance(owner, Fixed) and isinstance(owner.value, Instance):
            kind = owner.value._kind
            if name in kind.methods and self.work < _MOST_INLINED:
                return self.inline(kind.program, kind.methods[name], [owner, *args], keywords)
        if name == "where" and len(args) == 2 and not keywords:  # whose `self` comes second
            owner, *args = args[0], owner, args[1]
        return self.op("aten", name, [owner, *args], keywords, method=name)

    def construct(self, kind: Kind, args: Sequence[Value], keywords: Sequence[str]) -> Value:
        if kind.base != "NamedTuple":
            made = self.emit("prim::CreateObject", partial(ScriptObject, kind))
            self.method(made, "__init__", args, keywords)
            return made
        count = len(args) - len(keywords)
        given = dict(zip(kind.types, args[:count])) | dict(zip(keywords, args[count:]))
        given |= {name: Fixed(value) for name, value in kind.constants.items() if name not in given}
        if count > len(kind.types) or given.keys() != kind.types.keys():
            raise damaged(f"{kind.name} is made with other fields than it has")
        return self.emit("prim::TupleConstruct", kind.tuple_class, *map(given.__getitem__, kind.types))

    def call_symbol(self, name: str, args: Sequence[Value], keywords: Sequence[str]) -> Value:
        if name in self.scopes[-1].functions:
            return self.inline(self.program, self.scopes[-1].functions[name], args, keywords, self.variables)
        if isinstance(found := self.program.definitions.get(name), ast.FunctionDef):
            if self.work >= _MOST_INLINED:
                return self.emit("prim::Call", partial(_call_later, self.program, name, (*keywords,)), *args)
            return self.inline(self.program, found, args, keywords)
        if name.endswith(".__new__"):
            return self.emit("prim::CreateObject", partial(ScriptObject, self.program.kind(name[:-8])))
        if name.startswith("__torch__"):
            return self.construct(self.program.kind(name), args, keywords)
        if name in BUILTINS:
            return self.builtin(name, args, keywords)
        match name.split("."):
            case "ops", "prim", "RaiseException":
                self.emit("prim::RaiseException", raise_error, *args)
                self.block = None
                return NONE
            case "ops", space, op:
                return self.op(space, op, args, keywords, self.program.version)
        raise damaged(f"the code calls {name[:200]}, which TorchScript does not have")

    def call(self, node: ast.Call) -> Value:
        match dotted(node.func), node.args:
            case "uninitialized", _:
                return NONE
            case "unchecked_cast", [_, operand]:
                return self.value(operand)
            case "annotate", [kind, operand]:
                return self.implicit(dotted(kind) or "", self.value(operand))
            case "isinstance", [operand, kind]:
                test = partial(fits, kind=read_type(kind), program=self.program)
                return self.emit("prim::isinstance", test, self.value(operand))
            case "getattr", [operand, key]:
                return self.attribute(self.value(operand), str(read_literal(key)))
            case "fork", [function, *rest]:
                return self.emit("prim::fork", ready, self.call(ast.Call(function, rest, node.keywords)))
        owner = self.value(node.func.value if isinstance(node.func, ast.Attribute) else node.func)
        name = node.func.attr if isinstance(node.func, ast.Attribute) else None
        keywords = [each.arg or "" for each in node.keywords]
        operands = [*node.args, *(each.value for each in node.keywords)]
        if any(isinstance(each, ast.Starred) for each in operands):
            return self.spread_call(owner, name, operands, keywords)
        args = self.operands(
            operands, name if isinstance(owner, Symbol) and owner.name == "ops.aten" else None
        )
        if isinstance(owner, Symbol):
            return self.call_symbol(f"{owner.name}.{name}" if name else owner.name, args, keywords)
        return self.method(owner, name or "__call__", args, keywords)

    def operands(self, nodes: Sequence[ast.expr], op: str | None) -> list[Value]:
        """A list of constants is made once, if the op neither changes nor keeps it."""
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.List) and op and self.only_reads_lists(op):
                items = self.values(node.elts)
                known = [each.value for each in items if isinstance(each, Fixed)]
                values.append(Fixed(known) if len(known) == len(items) else self.new_list(items))
            else:
                values.append(self.value(node))
        return values

    def spread_call(self, owner: Value, name: str | None, nodes: Sequence[ast.expr], keywords: Any) -> Value:
        """With `*items`, the call is lowered when their number is known."""
        if isinstance(owner, Symbol):
            callee, receiver = f"{owner.name}.{name}" if name else owner.name, tuple[Value, ...]()
        else:
            callee, receiver = f".{name or '__call__'}", (owner,)
        later = partial(_call_later, self.program, callee, (*keywords,))
        parts = [self.value(x.value) if isinstance(x, ast.Starred) else (self.value(x),) for x in nodes]
        return self.emit("prim::Call", lambda *parts: later(*chain(*parts)), receiver, *parts)

    # Expressions

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Symbol):
            if owner.name == "CONSTANTS":
                return Fixed(self.program.numbered_constant(name))
            if isinstance(kind := self.program.definitions.get(owner.name), Kind) and name in kind.members:
                return Fixed(kind.members[name])
            return Symbol(f"{owner.name}.{name}")
        if isinstance(owner, Fixed) and isinstance(module := owner.value, Instance):
            if name in (kind := module._kind).constants:
                return Fixed(kind.constants[name])
            held = module._holder(name).get(name, ...)
            if isinstance(held, Instance) and held._kind.base == "Module":
                return Fixed(held)
            if (
                isinstance(held, int | float | str | None)
                and kind.base == "Module"
                and name not in kind.program.changing
            ):
                return Fixed(held)
            step = self.step("prim::GetAttr", operator.getitem, [Fixed(module._holder(name)), Fixed(name)])
            if isinstance(held, Tensor | int | float):
                step.attribute = module._holder(name), name, name not in kind.program.changing
            return step.result
        return self.emit("prim::GetAttr", get_attribute, owner, Fixed(name))

    def values(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        return tuple(map(self.value, nodes))

    def choice(self, test: Value, *branches: Callable[[], Value]) -> Value:
        paths: list[Path] = []
        for entering, branch in zip(self.fork(test), branches):
            if self.join(entering):
                value = branch()
                self.variables[_RESULT] = value
                paths += self.leave()
        return self.variables.pop(_RESULT) if self.join(paths) else NONE

    def logical(self, is_and: bool, first: ast.expr, *rest: ast.expr) -> Value:
        value = self.builtin("bool", [self.value(first)], ())
        if not rest:
            return value
        branches = lambda: self.logical(is_and, *rest), lambda: Fixed(not is_and)
        return self.choice(value, *branches[:: 1 if is_and else -1])

    def comprehension(self, node: ast.ListComp | ast.DictComp) -> Value:
        if len(node.generators) != 1 or node.generators[0].ifs:
            raise self.refusal(node)
        is_list, source = isinstance(node, ast.ListComp), node.generators[0]
        parts = [node.elt] if isinstance(node, ast.ListComp) else [node.key, node.value]
        made = self.emit(
            "prim::ListConstruct" if is_list else "prim::DictConstruct", list if is_list else dict
        )
        items = self.value(source.iter)
        hidden = {
            name: self.variables.pop(name) for name in _assigned([source.target]) if name in self.variables
        }
        add = "append" if is_list else "_set_item"
        self.for_loop(source.target, items, [], lambda: self.op("aten", add, [made, *self.values(parts)]))
        self.variables |= hidden
        return made

    def value(self, node: ast.expr | None) -> Value:
        self.spend()
        match node:
            case ast.Name(id=name):
                if name in self.variables:
                    return self.variables[name]
                return Fixed(LITERALS[name]) if name in LITERALS else Symbol(_ROOTS.get(name, name))
            case ast.Call():
                return self.call(node)
            case ast.Attribute():
                return self.attribute(self.value(node.value), node.attr)
            case None:
                return NONE
            case ast.Constant():
                return Fixed(... if node.value is ... else read_literal(node))
            case ast.Tuple():
                return self.values(node.elts)
            case ast.List():
                return self.new_list(self.values(node.elts))
            case ast.Dict() if None not in node.keys:
                pairs = [(self.value(key), self.value(item)) for key, item in zip(node.keys, node.values)]
                return self.emit("prim::DictConstruct", lambda *pairs: dict(pairs), *pairs)
            case ast.Subscript():
                return self.item(self.value(node.value), self.value(node.slice))
            case ast.Slice():
                return self.container(
                    "prim::Slice", slice, *map(self.value, (node.lower, node.upper, node.step))
                )
            case ast.UnaryOp() if type(node.op) in OPERATORS:
                return self.operator(node.op, self.value(node.operand))
            case ast.BinOp():
                return self.operator(node.op, self.value(node.left), self.value(node.right))
            case ast.Compare(ops=[sign], comparators=[right]):
                return self.operator(sign, self.value(node.left), self.value(right))
            case ast.BoolOp():
                return self.logical(isinstance(node.op, ast.And), *node.values)
            case ast.IfExp():
                branches = (partial(self.value, each) for each in (node.body, node.orelse))
                return self.choice(self.value(node.test), *branches)
            case ast.ListComp() | ast.DictComp():
                return self.comprehension(node)
        raise self.refusal(node)

    # Statements

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self.variables[name] = value
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                star = next((at for at, each in enumerate(parts) if isinstance(each, ast.Starred)), None)
                if not isinstance(value, tuple) or len(value) != len(parts) or star is not None:
                    whole = self.container(
                        "prim::Unpack", unpacked, value, Fixed(len(parts)), Fixed(star), reads=[0]
                    )
                    value = tuple(self.item(whole, Fixed(at)) for at in range(len(parts)))
                for part, item in zip(parts, value):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)
            case ast.Attribute(value=owner, attr=name):
                self.store(self.value(owner), name, value)
            case ast.Subscript():
                self.op("aten", "_set_item", [self.value(target.value), self.value(target.slice), value])
            case _:
                raise self.refusal(target)

    def store(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Fixed) and isinstance(owner.value, Instance):
            self.emit("prim::SetAttr", operator.setitem, Fixed(owner.value._holder(name)), Fixed(name), value)
        else:
            self.emit("prim::SetAttr", set_attribute, owner, Fixed(name), value)

    def update(self, node: ast.AugAssign) -> None:
        def updated(old: Value) -> Value:
            return self.operator(node.op, old, self.value(node.value), in_place=True)

        if isinstance(target := node.target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            self.op("aten", "_set_item", [owner, key, updated(self.item(owner, key))])
        else:
            self.assign(target, updated(self.value(target)))

    def loop(self, changed: Sequence[str], test: Callable[[], Value], body: Callable[[], Any]) -> None:
        slots = {
            name: self.new_slot()
            for name in changed
            if not isinstance(self.variables.get(name, Symbol("")), Symbol)
        }

        def again() -> None:
            self.move([(slot, self.variables.get(name, NONE)) for name, slot in slots.items()])
            self.jump(head)

        head = self.new_block()
        again()
        self.block = head
        self.variables |= slots
        inside, done = self.fork(test())
        scope, skipped = self.scopes[-1], list[Path]()
        scope.loops.append((done, skipped, len(scope.contexts)))
        if self.join(inside):
            body()
        scope.loops.pop()
        if self.join([*skipped, *self.leave()]):
            again()
        self.join(done)

    def for_loop(
        self, target: ast.expr, items: Value, nodes: Sequence[ast.stmt], body: Callable[[], Any]
    ) -> None:
        cursor = self.emit("prim::Iterate", items_of, items)
        ahead = self.new_slot()  # a tuple of the next item, or an empty one

        def turn() -> None:
            self.assign(target, self.item(ahead, Fixed(0)))
            body()

        test = lambda: self.step("prim::Loop", next, [cursor, Fixed(())], ahead).result  # noqa: E731
        self.loop(_assigned([target, *nodes]), test, turn)

    def close(self, contexts: Sequence[int]) -> None:
        for slot in reversed(contexts):
            context = self.emit("prim::Exit", lambda context: context, slot)
            self.move([(slot, NONE)])
            self.method(context, "__exit__", [NONE] * 3)

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            if self.block is None:
                return
            self.place = self.place[0], node.lineno
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        scope = self.scopes[-1]
        self.spend()
        match node:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                self.assign(target, self.value(value))
            case ast.AugAssign():
                self.update(node)
            case ast.Expr():
                self.value(node.value)
            case ast.If():
                paths: list[Path] = []
                for entering, body in zip(self.fork(self.value(node.test)), (node.body, node.orelse)):
                    if self.join(entering):
                        self.statements(body)
                        paths += self.leave()
                self.join(paths)
            case ast.Return():
                result = self.value(node.value)
                self.close(scope.contexts)
                self.variables = {_RESULT: result}
                scope.returns += self.leave()
            case ast.For(orelse=[]):
                self.for_loop(
                    node.target, self.value(node.iter), node.body, partial(self.statements, node.body)
                )
            case ast.While(orelse=[]):
                self.loop(
                    _assigned(node.body), partial(self.value, node.test), partial(self.statements, node.body)
                )
            case ast.Break() | ast.Continue() if scope.loops:
                done, skipped, count = scope.loops[-1]
                self.close(scope.contexts[count:])
                (done if isinstance(node, ast.Break) else skipped).extend(self.leave())
            case ast.With():
                count = len(scope.contexts)
                for item in node.items:
                    entered = self.method(context := self.value(item.context_expr), "__enter__", ())
                    scope.contexts.append(slot := self.new_slot())
                    self.contexts.append(slot)
                    self.move([(slot, context)])
                    if item.optional_vars:
                        self.assign(item.optional_vars, entered)
                self.statements(node.body)
                self.close(scope.contexts[count:])
                del scope.contexts[count:]
            case ast.Assert():
                holds, fails = self.fork(self.value(node.test))
                if self.join(fails):
                    message = self.value(node.msg) if node.msg else Fixed("")
                    self.call_symbol("ops.prim.RaiseException", [message, Fixed("AssertionError")], ())
                self.join(holds)
            case ast.Delete(targets=[ast.Subscript() as target]):
                self.op("aten", "Delete", [self.value(target.value), self.value(target.slice)])
            case ast.FunctionDef():
                scope.functions[node.name] = node
            case ast.Pass():
                pass
            case _:
                raise self.refusal(node)


def _lowered(program: Program, count: int, build: Callable[[Lowering], Value]) -> Routine:
    lowering = Lowering(program, count)
    try:
        return lowering.finish(build(lowering))
    except RecursionError:
        raise damaged("its code is nested too deeply") from None


def _call_later(program: Program, name: str, keywords: tuple[str, ...], *args: Any) -> Any:
    """Calls a function, or for `.name` the first argument's method. It is lowered when it first runs."""

    def build(lowering: Lowering) -> Value:
        slots = range(2, 2 + len(args))
        if name.startswith("."):
            return lowering.method(slots[0], name[1:], slots[1:], keywords)
        return lowering.call_symbol(name, slots, keywords)

    # Arguments of other types can need other ops.
    if (key := (name, keywords, *map(type, args))) not in program.routines:
        program.routines[key] = _lowered(program, len(args), build)
    return program.routines[key].run(args)


def routine_of(owner: Instance, name: str, count: int, keywords: tuple[str, ...]) -> Routine:
    """For calls of a method with `count` arguments after its owner, of which the last have the keywords."""
    routines, key = owner._routines(), (name, count, keywords)
    if key not in routines:
        kind = owner._kind
        if name not in kind.methods:
            raise RuntimeError(f"{kind.short_name} has no method {name!r}")
        args: list[Value] = [Fixed(owner) if kind.base == "Module" else 2, *range(3, 3 + count)]
        call = {"program": kind.program, "function": kind.methods[name], "args": args, "keywords": keywords}
        routines[key] = _lowered(kind.program, 1 + count, partial(Lowering.inline, **call))  # type: ignore[arg-type]
    return routines[key]


def call_method(owner: Instance, name: str, keywords: Sequence[str], args: Sequence[Any]) -> Any:
    name = "forward" if name == "__call__" and owner._kind.base == "Module" else name
    return routine_of(owner, name, len(args), tuple(keywords)).run((owner, *args))
