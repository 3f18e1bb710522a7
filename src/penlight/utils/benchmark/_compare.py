"""Tables of measurements."""

from __future__ import annotations

from collections.abc import Iterable

from penlight.utils.benchmark._measurement import Measurement, select_unit, trim_sigfig

_GREEN, _PLAIN = "\x1b[32m", "\x1b[0m"


def _row_name(each: Measurement) -> tuple[str, str]:
    return str(each.num_threads), each.as_row_name + (f" ({each.env})" if each.env else "")


class Compare:
    """A table for each `label`, with a row for each `sub_label` and a column for each `description`."""

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results: list[Measurement] = []
        self._trims = self._marks_noise = False
        self._colours_rows: bool | None = None
        self.extend_results(results)

    def extend_results(self, results: Iterable[Measurement]) -> None:
        """Adds measurements. Those of one task are merged."""
        added = list(results)
        if not all(isinstance(each, Measurement) for each in added):
            raise ValueError("Compare takes the measurements that a Timer returns")
        self._results += added

    def trim_significant_figures(self) -> None:
        """Shows only the figures that each time can be trusted to."""
        self._trims = True

    def colorize(self, rowwise: bool = False) -> None:
        """Colours the least time of each column, or of each row."""
        self._colours_rows = rowwise

    def highlight_warnings(self) -> None:
        """Marks the times that vary widely."""
        self._marks_noise = True

    def _cell(self, each: Measurement, length: float) -> str:
        time = each.median / length
        text = f"{trim_sigfig(time, each.significant_figures):g}" if self._trims else f"{time:.1f}"
        return text + " (!)" * (self._marks_noise and each.has_warnings)

    def _table(self, label: str, results: list[Measurement]) -> str:
        unit, length = select_unit(min(each.median for each in results))
        results = sorted(results, key=lambda each: each.num_threads)
        cells = {(_row_name(each), each.description or ""): each for each in results}
        rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells))
        texts = {place: self._cell(each, length) for place, each in cells.items()}
        width, name_width = max(map(len, [*texts.values(), *columns])), max(len(name) for _, name in rows)

        def shown(place: tuple[tuple[str, str], str]) -> str:
            text, axis = texts.get(place, "").rjust(width), 0 if self._colours_rows else 1
            if self._colours_rows is None or place not in cells:
                return text
            least = min(each.median for other, each in cells.items() if other[axis] == place[axis])
            return f"{_GREEN}{text}{_PLAIN}" if cells[place].median == least else text

        head = "  ".join(["threads", " " * name_width, *(column.rjust(width) for column in columns)])
        body = (
            "  ".join([row[0].rjust(7), row[1].ljust(name_width), *(shown((row, each)) for each in columns)])
            for row in rows
        )
        return "\n".join([f"{label} (median times in {unit})".strip(), head, *body])

    def __str__(self) -> str:
        tables: dict[str, list[Measurement]] = {}
        for each in Measurement.merge(self._results):
            tables.setdefault(each.label or "", []).append(each)
        return "\n\n".join(self._table(label, results) for label, results in tables.items())

    def print(self) -> None:
        """Prints the tables."""
        print(self)
