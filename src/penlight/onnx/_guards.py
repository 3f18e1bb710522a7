"""What happens when a program turns something that varies into a plain Python value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from penlight.onnx._sites import is_only_a_check, user_line
from penlight.onnx.errors import OnnxExporterError


@dataclass(frozen=True, eq=False)
class Origin:
    """Why a size varies: an axis was `declared` dynamic or was left `auto`, or the size follows `data`."""

    kind: Literal["declared", "auto", "data"]
    name: str
    guards: Guards


@dataclass
class Guards:
    """The findings of one trace. Errors are kept as well as raised, in case the model catches them."""

    reversed: frozenset[str] = frozenset()  # conditions that are to get the wrong answer, to see what follows
    active: bool = True
    op: str | None = None  # the op that the model has called, while it runs
    conditions: dict[str, Any] = field(
        default_factory=dict
    )  # on sizes, as they came out: (left, relation, right)
    lines: dict[str, str] = field(default_factory=dict)  # where the model first tested each
    failure: OnnxExporterError | None = None
    warnings: dict[str, str] = field(default_factory=dict)  # one for each line
    fixed: set[str] = field(default_factory=set)  # `auto` axes that turned out to be static

    def fail(self, reason: str, error: type[OnnxExporterError] = OnnxExporterError) -> NoReturn:
        failure = error(f"{reason}\n{user_line()}")
        self.failure = self.failure or failure
        raise failure

    def warn(self, reason: str, line: str | None = None) -> None:
        line = line or user_line()
        self.warnings.setdefault(line, f"{reason}\n{line}")

    def value_leaves(self, how: str) -> None:
        if self.active and not is_only_a_check():
            self.fail(
                f"{how} takes a value that depends on the inputs out of the graph, which would keep the "
                "example's value and the path that it chose; compute with tensors instead, as with where()"
            )

    def size_is_fixed(self, size: str, origins: frozenset[Origin]) -> None:
        if not self.active or is_only_a_check():
            return
        if any(origin.kind != "auto" for origin in origins):
            if self.op is not None:
                self.fail(
                    f"cannot export {self.op}: it needs a fixed number, but has the dynamic size {size}"
                )
            self.fail(
                f"the dynamic size {size} is used where only a fixed number will do, as in int(), range() "
                "or a loop over a tensor; use // and tensor ops, or make the axis static"
            )
        self.fixed.update(origin.name for origin in origins)

    def size_decides(self, condition: str, parts: Any, origins: frozenset[Origin]) -> bool:
        """Notes a condition that holds for the example but not at every size. Gives whether to affirm it."""
        if not self.active or is_only_a_check():
            return True
        if any(origin.kind == "data" for origin in origins):
            self.fail(f"control flow depends on the inputs' values, through the test {condition}")
        if condition not in self.conditions:
            self.conditions[condition], self.lines[condition] = parts, user_line()
        return condition not in self.reversed
