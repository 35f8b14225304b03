"""The published figures are those that the benchmarks saved, and the harness measures fairly."""

import importlib
import re
from collections import Counter

import pytest

from benchmarks import draw, figures, harness
from benchmarks.__main__ import save
from benchmarks.figures import Figure, Result

RESULTS = sorted(path.stem for path in figures.RESULTS.glob("*.json"))
TEXTS = {str(page.relative_to(draw.ROOT)): page.read_text("utf-8") for page in draw.PAGES}
REDRAW = "Run `python -m benchmarks.draw`."


def test_the_pages_show_the_saved_figures():
    assert [page for page, text in TEXTS.items() if draw.redrawn(text) != text] == [], REDRAW


def test_the_chart_shows_the_saved_figures():
    assert str(draw.chart_data()).encode() in draw.CHART.read_bytes(), REDRAW


def test_each_column_of_figures_is_shown_once():
    blocks = [block for text in TEXTS.values() for block in draw.table_blocks(text)]
    shown = Counter((x["name"], column) for x in blocks for column in draw.columns_of(x))
    assert {name for name, _ in shown} == set(RESULTS)
    for (name, column), count in shown.items():
        cells = [row[column] for row in Result.load(name).rows.values() if column in row]
        assert cells, f"{name} has no column {column}"
        assert count == 1 or not any(isinstance(cell, Figure) for cell in cells), (name, column)


def test_no_table_of_figures_is_typed_by_hand():
    for page, text in TEXTS.items():
        if page == "README.md" or page.startswith("docs/benchmarks"):
            typed = draw.BLOCK.sub("", text)
            assert not re.findall(r"^\|.*\d(?:x|%| ms| µs| s| MB)\b.*", typed, re.MULTILINE), page


def test_the_saved_rows_are_those_of_the_benchmarks():
    for name in RESULTS:
        benchmark, table = name.split(".")
        tables = harness.tables_of(importlib.import_module(f"benchmarks.{benchmark}"))
        saved, known = Result.load(name).rows.keys(), tables[table].cases.keys()
        assert saved <= known if benchmark == "gpu" else saved == known, name


def test_saving_keeps_earlier_rows_and_needs_no_missing_peer(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "RESULTS", tmp_path)
    table = harness.table("Case", {"a": 1, "b": 2}, ["no-such-peer"])(dict)
    save("some.table", table, {"b": {"column": 2}})
    save("some.table", table, {"a": {"column": 1}})
    assert Result.load("some.table").rows == {"a": {"column": 1}, "b": {"column": 2}}


def test_every_round_calls_each_contender_once(monkeypatch):
    monkeypatch.setattr(harness, "settings", harness.Settings(budget_seconds=0, slow_rounds=6))
    order = []
    found = harness.in_turns({name: lambda name=name: order.append(name) or name for name in "abc"})
    assert found == {name: [name] * 6 for name in "abc"}
    rounds = ["".join(order[start : start + 3]) for start in range(0, 18, 3)]
    assert all(sorted(names) == ["a", "b", "c"] for names in rounds)
    assert len(set(rounds)) > 1


def test_a_ratio_of_times_that_drift_together_has_no_spread():
    ours, theirs = Figure.of([1, 2, 3, 4, 50], "ms"), Figure.of([10, 20, 30, 40, 500], "ms")
    slowest = Figure.of([90] * 5, "ms")
    times = {"jax_ctc": ours, "fast": theirs, "slow": slowest}
    assert str(ours) == "3.00 ms ±33%"
    assert str(harness.speed_up(times, ["slow", "fast"])) == "10x ±0%"


@pytest.mark.parametrize("cell", [Figure(2.5, "µs", 0.04), Figure(7.0, "%"), "1, 2", 3, None])
def test_a_saved_cell_loads_unchanged(cell, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "RESULTS", tmp_path)
    result = Result("a machine", {"jax": "1"}, "2000-01-01", "Case", {"row": {"column": cell}})
    result.save("some.table")
    assert Result.load("some.table") == result
