"""What happens when a program turns something that varies into a plain Python value."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NoReturn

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
    conditions: set[str] = field(default_factory=set)  # on sizes, as they came out
    branches: dict[str, str] = field(default_factory=dict)  # the warnings that are due if those matter
    failure: OnnxExporterError | None = None
    warnings: dict[str, str] = field(default_factory=dict)  # one for each line
    fixed: set[str] = field(default_factory=set)  # `auto` axes that turned out to be static

    def fail(self, reason: str, error: type[OnnxExporterError] = OnnxExporterError) -> NoReturn:
        failure = error(f"{reason}\n{user_line()}")
        self.failure = self.failure or failure
        raise failure

    def warn(self, reason: str) -> None:
        line = user_line()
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

    def size_decides(self, condition: str, origins: frozenset[Origin]) -> bool:
        """Notes a condition that holds for the example but not at every size. Gives whether to affirm it."""
        if not self.active or is_only_a_check():
            return True
        if any(origin.kind == "data" for origin in origins):
            self.fail(f"control flow depends on the inputs' values, through the test {condition}")
        line = user_line()
        self.conditions.add(condition)
        self.branches.setdefault(
            line,
            f"the graph follows the path taken where {condition}, and may be wrong at other sizes; "
            f"if those never occur, say so with Dim(min=, max=)\n{line}",
        )
        return condition not in self.reversed
