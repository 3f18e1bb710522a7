"""Carries an exception from a worker to the loader, even one that cannot be pickled."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from typing import Any

from penlight.utils.data._utils.packing import dumps


def _without_init(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


class Failure:
    """An exception on its way. It arrives with its class and message, and its traceback as a note."""

    def __init__(self, error: BaseException, place: str) -> None:
        report = traceback.TracebackException.from_exception(error)
        self._note = f"It was raised {place}:\n{''.join(report.format()).rstrip()}"
        self._kind, self._message = type(error).__name__, str(report)
        # From the most to the least faithful. Unpickling calls __init__ with `args`, which suits few classes.
        forms = [error, (type(error), error.args, vars(error)), (type(error), (self._message,), {})]
        self._pickles = []
        for form in forms:
            with contextlib.suppress(Exception):
                self._pickles.append(dumps(form))

    def exception(self) -> BaseException:
        """The first form that says what the original said, or else the first that can be made at all."""
        made: list[tuple[bool, BaseException]] = []
        for pickled in self._pickles:
            with contextlib.suppress(Exception):
                form = pickle.loads(pickled)
                error = _without_init(*form) if isinstance(form, tuple) else form
                made.append((str(error) == self._message, error))
        fallback = (False, RuntimeError(f"{self._kind}: {self._message}"))
        error = max(made, key=lambda each: each[0], default=fallback)[1]
        error.add_note(self._note)
        return error
