"""Numbers that vary with a graph's inputs. Each carries its value in the example, as `hint`.

They pass `isinstance(n, int)` without being ints, so Python must ask before it uses one as a plain number,
and the answer becomes a guard. Arithmetic that cancels gives a plain int, and a comparison that holds at
every size gives a plain bool.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from penlight._core import value_types
from penlight._graph.arguments import mapped
from penlight._graph.guards import Guards, Kind, Origin

Bounds: TypeAlias = tuple[float, float]
Terms: TypeAlias = "dict[tuple[Atom, ...], int]"  # a coefficient for each product of atoms

ANY: Bounds = -math.inf, math.inf
RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


@dataclass(frozen=True, order=True)
class Atom:
    """An integer that no polynomial spells out: `op` of `operands`. Its text identifies it.

    `Shape` has a node and a dimension, and `Node` the node whose value it is. The others have numbers.
    `bounds` has the limits that are sure, and then those that follow from its origins' assumptions.
    """

    text: str
    op: str = field(compare=False)
    operands: tuple[Any, ...] = field(compare=False)
    hint: int = field(compare=False)
    bounds: list[Bounds] = field(compare=False)
    origins: frozenset[Origin] = field(compare=False)

    def symbol(self) -> Any:
        return SymInt({(self,): 1})


def leaf(
    origin: Origin, op: str, operands: tuple[Any, ...], value: int, limits: Bounds, least: int = 0
) -> Any:
    """A new number within `limits`. That it is at least `least` is assumed, and checked if that matters."""
    assumed = max(limits[0], least) if least else limits[0], limits[1]
    symbol = Atom(origin.name, op, operands, value, [limits, assumed], frozenset([origin])).symbol()
    if assumed != limits:
        origin.assumption = SymBool(">=", (symbol, least), True)
    return symbol


def hint(value: Any) -> Any:
    return value.hint if isinstance(value, Symbol) else value


def origins_of(*values: Any) -> frozenset[Origin]:
    return frozenset().union(*(value.origins for value in values if isinstance(value, Symbol)))


def spelled(value: Any) -> str:
    return value.text if isinstance(value, Symbol) else repr(value)


def _number(value: Any) -> Any:
    return bool(value) if isinstance(value, SymBool) else value


def _arithmetic(op: str, function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            return NotImplemented
        left, right = _number(left), _number(right)
        value = function(hint(left), hint(right))
        if not origins_of(left, right):
            return value
        return _WHOLE[op](left, right) if isinstance(value, int) else SymFloat(op, (left, right), value)

    return apply, lambda right, left: apply(left, right)


def _comparison(relation: str) -> Callable[..., Any]:
    function = RELATIONS[relation]

    def compare(left: Any, right: Any) -> Any:
        if not isinstance(right, int | float):
            return NotImplemented
        if isinstance(left, SymBool) or isinstance(right, SymBool):
            return function(_number(left), _number(right))
        if relation in ("==", "!=") and isinstance(right, Symbol) and right.text < left.text:
            left, right = right, left
        outcome = bool(function(left.hint, hint(right)))

        def is_constant(low: float, high: float) -> bool:
            return {function(end, 0) for end in (low, high, min(max(0, low), high))} == {outcome}

        return outcome if _is_sure(left - right, is_constant) else SymBool(relation, (left, right), outcome)

    return compare


class Symbol(value_types.SymbolicNumber):
    hint: Any
    text: str
    origins: frozenset[Origin]

    __add__, __radd__ = _arithmetic("Add", operator.add)
    __sub__, __rsub__ = _arithmetic("Sub", operator.sub)
    __mul__, __rmul__ = _arithmetic("Mul", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("Div", operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic("FloorDiv", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("Mod", operator.mod)
    __pow__, __rpow__ = _arithmetic("Pow", operator.pow)
    __eq__, __ne__, __lt__, __ge__, __gt__, __le__ = map(_comparison, RELATIONS)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.hint)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Reached only outside the capture, by a size that the program has kept."""
        args, kwargs = mapped(lambda part: part.fixed() if isinstance(part, Symbol) else part, (args, kwargs))
        return func(*args, **(kwargs or {}))

    @property
    def guards(self) -> Guards:
        return next(iter(self.origins)).guards

    def fixed(self) -> Any:
        """The example's value, which the graph will then insist on."""
        if isinstance(condition := self == self.hint, SymBool):
            self.guards.note(condition, "fixed")
        return self.hint

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def sqrt(self) -> Any:
        """What `numpy.sqrt` calls."""
        return self**0.5

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def _rounded(self, op: str, function: Callable[[float], int]) -> Any:
        if not isinstance(self, SymFloat):
            return self + 0

        def limits(assuming: bool) -> Any:
            return tuple(function(end) if math.isfinite(end) else end for end in bounds(self, assuming))

        return _derived(op, (self,), function(self.hint), limits)

    def __floor__(self) -> Any:
        return self._rounded("Floor", math.floor)

    def __ceil__(self) -> Any:
        return self._rounded("Ceil", math.ceil)

    def __trunc__(self) -> Any:
        return self._rounded("Trunc", math.trunc)

    def __round__(self, digits: int | None = None) -> Any:
        return self._rounded("Round", round) if digits is None else round(self.fixed(), digits)

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.hint), (self.fixed(),)

    def __repr__(self) -> str:
        """Not the example's value, which a program could read back from the text."""
        return self.text

    def __format__(self, spec: str) -> str:
        return self.text


class SymInt(Symbol):
    """An integer that depends on a graph's inputs, such as a dynamic size: a polynomial of atoms."""

    __module__ = "penlight"

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0])))
        self.hint = sum(factor * math.prod(atom.hint for atom in atoms) for atoms, factor in terms.items())
        self.origins = frozenset().union(*(atom.origins for atoms in terms for atom in atoms))
        products = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.text for atom in atoms])
            for atoms, factor in self.terms.items()
        )
        self.text = " + ".join(products).replace("+ -1*", "- ").replace("+ -", "- ")

    def __index__(self) -> int:
        return self.fixed()

    def __lshift__(self, other: Any) -> Any:
        return self * 2**other

    def __rshift__(self, other: Any) -> Any:
        return self // 2**other

    def __and__(self, other: Any) -> Any:
        if type(other) is int and other >= 0 and not other & (other + 1):
            return self % (other + 1)
        return self.fixed() & other

    __rand__ = __and__

    def __rlshift__(self, other: Any) -> Any:
        return other * 2**self

    def __rrshift__(self, other: Any) -> Any:
        return other // 2**self

    def __or__(self, other: Any) -> Any:
        return self + other - (self & other) if isinstance(other, int) else NotImplemented

    def __xor__(self, other: Any) -> Any:
        return self + other - 2 * (self & other) if isinstance(other, int) else NotImplemented

    __ror__, __rxor__ = __or__, __xor__

    def __invert__(self) -> Any:
        return -1 - self

    def __getattr__(self, name: str) -> Any:
        """The rest of what an int has, such as bit_length()."""
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"a size has no attribute {name!r}")
        return getattr(self.fixed(), name)


class _Formula(Symbol):
    """`op` of `operands`. With the op `Node`, it is the value of that node, and has an `origin`."""

    def __init__(self, op: str, operands: tuple[Any, ...], value: Any, origin: Origin | None = None) -> None:
        self.op, self.operands, self.hint = op, operands, value
        self.origins = frozenset([origin]) if origin else origins_of(*operands)
        parts = list(map(spelled, operands))
        if op in RELATIONS:
            self.text = f" {op} ".join(parts)
        else:
            self.text = origin.name if origin else f"{op.lower()}({', '.join(parts)})"


class SymFloat(_Formula):
    """A float that depends on a graph's inputs."""

    __module__ = "penlight"

    def is_integer(self) -> bool:
        return bool(self % 1 == 0)


def _logic(op: str, function: Callable[[bool, bool], bool]) -> Callable[..., Any]:
    def apply(left: SymBool, right: Any) -> Any:
        if isinstance(right, SymBool):
            return SymBool(op, (left, right), function(left.hint, right.hint))
        if not isinstance(right, bool):
            return NotImplemented
        return left if function(True, right) != function(False, right) else right

    return apply


class SymBool(_Formula):
    """A condition on a graph's inputs. Asking whether it is true makes it a guard."""

    __module__ = "penlight"
    __and__ = __rand__ = _logic("And", operator.and_)
    __or__ = __ror__ = _logic("Or", operator.or_)

    def negated(self) -> SymBool:
        if self.op in RELATIONS and not any(isinstance(side, float) for side in self.operands):  # for NaN
            return SymBool(_OPPOSITES[self.op], self.operands, not self.hint)
        return self.operands[0] if self.op == "Not" else SymBool("Not", (self,), not self.hint)

    def decided(self, kind: Kind) -> bool:
        return self.hint == self.guards.note(self if self.hint else self.negated(), kind)

    def __bool__(self) -> bool:
        return self.decided("branch")

    fixed = __bool__

    def __index__(self) -> int:
        return int(bool(self))

    def expected(self) -> bool:
        """For a condition that the program declares. If it holds, the graph checks it."""
        return self.hint and self.decided("given")


def atom_of(value: Any) -> Atom | None:
    """The atom, if the number is just that."""
    if isinstance(value, SymInt) and list(value.terms.values()) == [1] and len(next(iter(value.terms))) == 1:
        return next(iter(value.terms))[0]
    return None


def same(left: Any, right: Any) -> bool:
    """Whether two sizes are sure to be equal. None is a size that is not known."""
    return left is not None and spelled(left) == spelled(right)


def _is_sure(value: Any, test: Callable[[float, float], bool]) -> bool:
    """Whether the value's bounds pass the test. If that takes assumptions, they become guards."""
    if test(*bounds(value)):
        return True
    assumptions = [origin.assumption for origin in origins_of(value) if origin.assumption is not None]
    if not assumptions or not test(*bounds(value, True)):
        return False
    for assumption in sorted(assumptions, key=spelled):
        assumption.decided("given")
    return True


def at_least(left: Any, right: Any) -> bool:
    """Whether `left >= right` at every size that the graph accepts."""
    return left is not None and right is not None and _is_sure(left - right, lambda low, _: low >= 0)


def seems_positive(size: Any) -> bool:
    """Whether a size is 1 or more unless an input is empty. This makes no guard."""
    return size is not None and bounds(size, True)[0] >= 1


def positive(size: Any) -> Any:
    """The size of a result that the op refuses to make empty."""
    return size if seems_positive(size) else maximum(size, 1)


def _terms(value: Any) -> Terms:
    return value.terms if isinstance(value, SymInt) else {(): int(value)}


def _polynomial(terms: Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return SymInt(terms) if any(terms) else terms.get((), 0)


def _add(left: Any, right: Any) -> Any:
    total = Counter(_terms(left))
    total.update(_terms(right))
    return _polynomial(total)


def _multiply(left: Any, right: Any) -> Any:
    total: Counter[tuple[Atom, ...]] = Counter()
    for atoms, factor in _terms(left).items():
        for others, other_factor in _terms(right).items():
            total[tuple(sorted(atoms + others))] += factor * other_factor
    return _polynomial(total)


def _exact_quotient(left: Any, right: Any) -> Any:
    """By long division, or None if something remains."""

    def leading(value: Any) -> tuple[tuple[Atom, ...], int]:
        return max(_terms(value).items(), key=lambda term: (len(term[0]), term[0]))

    (divisors, divisor), quotient = leading(right), 0
    while not same(left, 0):
        atoms, factor = leading(left)
        if factor % divisor or not Counter(divisors) <= Counter(atoms):
            return None
        part = _polynomial({tuple((Counter(atoms) - Counter(divisors)).elements()): factor // divisor})
        left, quotient = left - part * right, quotient + part
    return quotient


def _derived(op: str, operands: tuple[Any, ...], value: int, limits: Callable[[bool], Any]) -> Any:
    text = f"{op.lower()}({', '.join(map(spelled, operands))})"
    return Atom(text, op, operands, value, [limits(False), limits(True)], origins_of(*operands)).symbol()


def _floor_divide(left: Any, right: Any) -> Any:
    if (quotient := _exact_quotient(left, right)) is not None:
        return quotient

    def limits(assuming: bool) -> Any:
        (low, high), (least, most) = bounds(left, assuming), bounds(right, assuming)
        if least == most > 0:
            return tuple(end // most if math.isfinite(end) else end for end in (low, high))
        if low >= 0 and least >= 0:
            return low // most, high // max(least, 1) if math.isfinite(high) else high
        return ANY

    return _derived("FloorDiv", (left, right), hint(left) // hint(right), limits)


def _remainder(left: Any, right: Any) -> Any:
    if _exact_quotient(left, right) is not None:
        return 0

    def limits(assuming: bool) -> Bounds:
        least, most = bounds(right, assuming)
        return (0, most - 1) if least >= 0 else ANY

    return _derived("Mod", (left, right), hint(left) % hint(right), limits)


_WHOLE: dict[str, Callable[[Any, Any], Any]] = {
    "Add": _add,
    "Sub": lambda left, right: _add(left, _multiply(right, -1)),
    "Mul": _multiply,
    "FloorDiv": _floor_divide,
    "Mod": _remainder,
    "Pow": lambda left, right: math.prod([left] * right),
}


def _extreme(op: str, choose: Callable[..., Any], left: Any, right: Any) -> Any:
    kind = float if isinstance(left, float) or isinstance(right, float) else int
    if not origins_of(left, right):
        return float(choose(left, right)) if kind is float else choose(left, right)
    for larger, smaller in ((left, right), (right, left)):
        if at_least(larger, smaller):
            return (larger if op == "Max" else smaller) * kind(1)
    left, right = sorted((left, right), key=spelled)
    value = choose(hint(left), hint(right))
    if kind is float:
        return SymFloat(op, (left, right), float(value))
    return _derived(
        op,
        (left, right),
        value,
        lambda assuming: tuple(map(choose, bounds(left, assuming), bounds(right, assuming))),
    )


def minimum(left: Any, right: Any) -> Any:
    return _extreme("Min", min, left, right)


def maximum(left: Any, right: Any) -> Any:
    return _extreme("Max", max, left, right)


def chosen(condition: SymBool, left: Any, right: Any) -> Any:
    """`left if condition else right`, with no guard."""
    operands, value = (condition, left, right), hint(left if condition.hint else right)
    if isinstance(value, bool):
        return condition & left | condition.negated() & right
    if isinstance(value, float):
        return SymFloat("Where", operands, value)

    def limits(assuming: bool) -> Bounds:
        ends = *bounds(left, assuming), *bounds(right, assuming)
        return min(ends), max(ends)

    return _derived("Where", operands, value, limits)


def _product_bounds(left: Bounds, right: Bounds) -> Bounds:
    corners = [one * other if one and other else 0 for one in left for other in right]
    return min(corners), max(corners)


def bounds(value: Any, assuming: bool = False, effort: int = 4) -> Bounds:
    """The least and the most that a number can be. Each unit of `effort` can double the work."""
    if isinstance(value, SymFloat):
        can_fall = value.op in ("Sub", "Node", "Where")
        return (
            ANY
            if can_fall or any(bounds(each, assuming)[0] < 0 for each in value.operands)
            else (0, math.inf)
        )
    if not isinstance(value, SymInt):
        return (0, 1) if isinstance(value, SymBool) else (value, value)
    low = high = 0.0
    for atoms, factor in value.terms.items():
        limits: Bounds = factor, factor
        for atom in atoms:
            limits = _product_bounds(limits, atom.bounds[assuming])
        low, high = low + limits[0], high + limits[1]
    for atoms, factor in value.terms.items():
        # Trying each operand in the place of an extreme shows, for one, that n - min(n, 512) >= 0.
        if effort and len(atoms) == 1 and atoms[0].op in ("Min", "Max"):
            rest = _polynomial(value.terms | {atoms: 0})
            choose = min if (atoms[0].op == "Min") == (factor > 0) else max
            cases = (bounds(rest + factor * operand, assuming, effort - 1) for operand in atoms[0].operands)
            least, most = map(choose, *cases)
            return max(low, least), min(high, most)
    return low, high


def sym_int(a: Any) -> Any:
    """`int(a)`, which stays symbolic if `a` is."""
    return math.trunc(a) if isinstance(a, Symbol) else int(a)


def sym_float(a: Any) -> Any:
    """`float(a)`, which stays symbolic if `a` is."""
    return a * 1.0 if isinstance(a, Symbol) else float(a)


def sym_sqrt(a: Any) -> Any:
    """`math.sqrt(a)`, which stays symbolic if `a` is."""
    return a**0.5 if isinstance(a, Symbol) else math.sqrt(a)


def sym_not(a: Any) -> Any:
    """`not a`, which stays symbolic if `a` is."""
    return a.negated() if isinstance(a, SymBool) else not a


def sym_max(a: Any, b: Any) -> Any:
    """The larger number, with no guard. It is a float if either is."""
    return maximum(a, b)


def sym_min(a: Any, b: Any) -> Any:
    """The smaller number, with no guard. It is a float if either is."""
    return minimum(a, b)


def sym_ite(b: Any, t: Any, f: Any) -> Any:
    """`t` if `b`, and otherwise `f`, with no guard if they are numbers of one type."""
    if isinstance(b, SymBool) and t.__class__ is f.__class__ and isinstance(t, int | float):
        return chosen(b, t, f)
    return t if b else f


def sym_sum(*args: Any) -> Any:
    """The sum of the numbers, or of one sequence of them."""
    return sum(args[0] if len(args) == 1 and not isinstance(args[0], int | float) else args)


for _function in (sym_int, sym_float, sym_sqrt, sym_not, sym_max, sym_min, sym_ite):
    vars(_function)["is_arithmetic_on_sizes"] = True  # for `replay.py`
