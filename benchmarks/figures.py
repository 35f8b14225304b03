"""A measured figure, and the files in results/ that hold tables of them."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

RESULTS = Path(__file__).with_name("results")


class Figure(NamedTuple):
    value: float
    unit: str = ""
    # Half the distance between the rounds' quartiles, over their median. A count has none.
    spread: float | None = None
    rounds: Sequence[float] = ()  # Kept for ratios, and not saved.

    @classmethod
    def of(cls, rounds: Sequence[float], unit: str) -> "Figure":
        """The median of some rounds."""
        low, median, high = np.percentile(rounds, [25, 50, 75]).tolist()
        spread = (high - low) / 2 / median if len(rounds) > 1 and median else None
        return cls(median, unit, spread, rounds)

    def scaled(self, factor: float, unit: str) -> "Figure":
        return Figure(self.value * factor, unit, self.spread, [x * factor for x in self.rounds])

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "not run"
        if self.unit == "%":
            text = f"{self.value:.1f}%"
        elif self.unit == "x":
            text = f"{_digits(self.value, 2)}x"
        else:
            text = f"{_digits(self.value, 3)} {self.unit}".strip()
        return text if self.spread is None else f"{text} ±{self.spread:.0%}"


def _digits(value: float, count: int) -> str:
    if value >= 10 ** (count - 1) - 0.5:
        return f"{value:,.0f}"
    return f"{value:#.{count}g}"


def ratio(top: Figure, bottom: Figure) -> Figure:
    """The ratio of two medians from the same rounds, with the spread of each round's own ratio."""
    spread = Figure.of(np.divide(top.rounds, bottom.rounds).tolist(), "x").spread
    return Figure(top.value / bottom.value, "x", spread)


def percent(share: SupportsFloat) -> Figure:
    return Figure(100 * float(share), "%")


def megabytes(size: float) -> Figure:
    return Figure(size / 1e6, "MB")


Cell = Figure | str | int | None
Row = dict[str, Cell]


def markdown_row(cells: Sequence[Cell]) -> str:
    texts = ("" if x is None else f"{x:,}" if isinstance(x, int) else str(x) for x in cells)
    return f"| {' | '.join(texts)} |"


def markdown_header(columns: Sequence[str]) -> str:
    return f"{markdown_row(columns)}\n{'|---' * len(columns)}|"


class Result(NamedTuple):
    """One table's measurements. Its name is the benchmark's and the table's, as in "loss.short"."""

    machine: str
    versions: dict[str, str]
    date: str
    heading: str  # Of the column of row names.
    rows: dict[str, Row]

    @classmethod
    def load(cls, name: str) -> "Result":
        def parse(fields: dict[str, Any]) -> Any:
            return Figure(**fields) if "unit" in fields else fields

        return cls(**json.loads(path_of(name).read_text("utf-8"), object_hook=parse))

    def save(self, name: str) -> None:
        """Writes JSON with one row on each line, which keeps diffs readable."""

        def entries(fields: dict[str, Any], indent: str) -> str:
            lines = (json.dumps({k: v}, ensure_ascii=False)[1:-1] for k, v in fields.items())
            return ",\n".join(indent + line for line in lines)

        setting = self._asdict()
        rows = {key: {k: _plain(x) for k, x in row.items()} for key, row in self.rows.items()}
        del setting["rows"]
        text = f'{{\n{entries(setting, " ")},\n "rows": {{\n{entries(rows, "  ")}\n }}\n}}\n'
        path_of(name).write_text(text, "utf-8")


def path_of(name: str) -> Path:
    return RESULTS / f"{name}.json"


def _plain(cell: Cell) -> Any:
    if not isinstance(cell, Figure):
        return cell
    fields = {"value": float(f"{cell.value:.5g}"), "unit": cell.unit}
    return fields if cell.spread is None else fields | {"spread": round(cell.spread, 3)}
