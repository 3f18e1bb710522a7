"""Numbers that depend on dynamic sizes. Each carries its value in the example, as `hint`.

They pass `isinstance(n, int)` without being ints, so Python must ask before it uses one as a plain number.
Arithmetic that cancels gives a plain int, and a comparison that holds at every size costs nothing.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from penlight._core import value_types
from penlight.onnx._guards import Origin

Bounds: TypeAlias = tuple[float, float]
Terms: TypeAlias = "dict[tuple[Atom, ...], int]"  # a coefficient for each product of atoms


@dataclass(frozen=True, order=True)
class Atom:
    """An integer that no polynomial spells out: the ONNX op `op` of `operands`. Its text identifies it."""

    text: str
    op: str = field(compare=False)
    operands: tuple[Any, ...] = field(compare=False)
    hint: int = field(compare=False)
    bounds: Bounds = field(compare=False)
    origins: frozenset[Origin] = field(compare=False)

    def symbol(self) -> Any:
        return Integer({(self,): 1})


def hint(value: Any) -> Any:
    return value.hint if isinstance(value, Symbol) else value


def origins_of(*values: Any) -> frozenset[Origin]:
    return frozenset().union(*(value.origins for value in values if isinstance(value, Symbol)))


def _arithmetic(op: str, function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            return NotImplemented
        value = function(hint(left), hint(right))
        if isinstance(value, int):
            return _WHOLE[op](left, right)
        return Real(op, (left, right), value)

    return apply, lambda right, left: apply(left, right)


def _comparison(text: str, opposite: str, function: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def compare(left: Symbol, right: Any) -> Any:
        if not isinstance(right, int | float):
            return NotImplemented
        outcome = function(left.hint, hint(right))
        low, high = bounds(left - right)
        if {function(end, 0) for end in (low, high, min(max(0, low), high))} != {outcome}:
            origins = origins_of(left, right)
            parts = left, text if outcome else opposite, right
            condition = f"{spelled(left)} {parts[1]} {spelled(right)}"
            return outcome == next(iter(origins)).guards.size_decides(condition, parts, origins)
        return outcome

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
    __eq__, __ne__ = _comparison("==", "!=", operator.eq), _comparison("!=", "==", operator.ne)
    __lt__, __ge__ = _comparison("<", ">=", operator.lt), _comparison(">=", "<", operator.ge)
    __gt__, __le__ = _comparison(">", "<=", operator.gt), _comparison("<=", ">", operator.le)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.hint)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Reached only outside the trace, by a size that the model has kept."""
        from penlight.onnx._arguments import mapped

        args, kwargs = mapped(lambda leaf: leaf.fixed() if isinstance(leaf, Symbol) else leaf, (args, kwargs))
        return func(*args, **(kwargs or {}))

    def fixed(self) -> Any:
        next(iter(self.origins)).guards.size_is_fixed(self.text, self.origins)
        return self.hint

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __bool__(self) -> bool:
        return self != 0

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

    def __lshift__(self, other: Any) -> Any:
        return self * 2**other

    def __rshift__(self, other: Any) -> Any:
        return self // 2**other

    def __and__(self, other: Any) -> Any:
        if type(other) is int and other >= 0 and not other & (other + 1):
            return self % (other + 1)
        return self.fixed() & other

    __rand__ = __and__

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def _rounded(self, op: str, function: Callable[[float], int]) -> Any:
        if isinstance(self, Integer):
            return self
        limits = tuple(function(end) if math.isfinite(end) else end for end in bounds(self))
        text = f"{op.lower()}({self.text})"
        return Atom(text, op, (self,), function(self.hint), (limits[0], limits[1]), self.origins).symbol()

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
        return repr(self.hint)

    def __format__(self, spec: str) -> str:
        return format(self.hint, spec)


class Integer(Symbol):
    """A polynomial of atoms."""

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

    def __getattr__(self, name: str) -> Any:
        """The rest of what an int has, such as bit_length()."""
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"a size has no attribute {name!r}")
        return getattr(self.fixed(), name)


class Real(Symbol):
    """A float: the op `op` of `operands`, in 64 bits."""

    def __init__(self, op: str, operands: tuple[Any, ...], value: float) -> None:
        self.op, self.operands, self.hint, self.origins = op, operands, value, origins_of(*operands)
        self.text = f"{op.lower()}({', '.join(map(spelled, operands))})"


def spelled(value: Any) -> str:
    return value.text if isinstance(value, Symbol) else repr(value)


def same(left: Any, right: Any) -> bool:
    """Whether two sizes are sure to be equal. None is a size that is not known."""
    return left is not None and spelled(left) == spelled(right)


def at_least(left: Any, right: Any) -> bool:
    """Whether `left >= right` at every size."""
    return left is not None and right is not None and bounds(left - right)[0] >= 0


def _terms(value: Any) -> Terms:
    return value.terms if isinstance(value, Integer) else {(): int(value)}


def _polynomial(terms: Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Integer(terms) if any(terms) else terms.get((), 0)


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


def _derived(op: str, left: Any, right: Any, value: int, limits: Bounds) -> Any:
    text = f"{op.lower()}({spelled(left)}, {spelled(right)})"
    return Atom(text, op, (left, right), value, limits, origins_of(left, right)).symbol()


def _floor_divide(left: Any, right: Any) -> Any:
    if (quotient := _exact_quotient(left, right)) is not None:
        return quotient
    (low, high), (least, most) = bounds(left), bounds(right)
    limits = -math.inf, math.inf
    if low >= 0 and least >= 0:
        limits = low // most, high // max(least, 1) if math.isfinite(high) else high
    return _derived("FloorDiv", left, right, hint(left) // hint(right), limits)


def _remainder(left: Any, right: Any) -> Any:
    if _exact_quotient(left, right) is not None:
        return 0
    limits = (0, bounds(right)[1] - 1) if at_least(right, 0) else (-math.inf, math.inf)
    return _derived("Mod", left, right, hint(left) % hint(right), limits)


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
    for larger, smaller in ((left, right), (right, left)):
        if at_least(larger, smaller):
            return (larger if op == "Max" else smaller) * kind(1)
    left, right = sorted((left, right), key=spelled)
    value = choose(hint(left), hint(right))
    if kind is float:
        return Real(op, (left, right), float(value))
    low, high = map(choose, bounds(left), bounds(right))
    return _derived(op, left, right, value, (low, high))


def minimum(left: Any, right: Any) -> Any:
    return _extreme("Min", min, left, right)


def maximum(left: Any, right: Any) -> Any:
    return _extreme("Max", max, left, right)


def _product_bounds(left: Bounds, right: Bounds) -> Bounds:
    corners = [one * other if one and other else 0 for one in left for other in right]
    return min(corners), max(corners)


def bounds(value: Any, effort: int = 4) -> Bounds:
    """The least and the most that a number can be. Each unit of `effort` can double the work."""
    if isinstance(value, Real):
        never_negative = value.op != "Sub" and all(bounds(operand)[0] >= 0 for operand in value.operands)
        return 0 if never_negative else -math.inf, math.inf
    if not isinstance(value, Integer):
        return value, value
    low = high = 0.0
    for atoms, factor in value.terms.items():
        limits: Bounds = factor, factor
        for atom in atoms:
            limits = _product_bounds(limits, atom.bounds)
        low, high = low + limits[0], high + limits[1]
    for atoms, factor in value.terms.items():
        # Trying each operand in the place of an extreme shows, for one, that n - min(n, 512) >= 0.
        if effort and len(atoms) == 1 and atoms[0].op in ("Min", "Max"):
            rest = _polynomial(value.terms | {atoms: 0})
            choose = min if (atoms[0].op == "Min") == (factor > 0) else max
            least, most = map(
                choose, *(bounds(rest + factor * operand, effort - 1) for operand in atoms[0].operands)
            )
            return max(low, least), min(high, most)
    return low, high
