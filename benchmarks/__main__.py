"""Measures the tables of one benchmark, and prints each row as it comes."""

import argparse
import contextlib
import datetime
import importlib.util
import os
import platform
import re
import statistics
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import jax

from benchmarks import harness
from benchmarks.figures import Figure, Result, Row, markdown_header, markdown_row, path_of
from jax_ctc._xla.extensions import by_platform


def describe_machine() -> str:
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores, isa = len(os.sched_getaffinity(0)), by_platform["cpu"].module.active_isa()
    share = "one core" if cores == 1 else f"{cores} cores"
    return f"{share} of {model[1] if model else platform.machine()} ({isa.upper()})"


def measure(table: harness.Table, only: Sequence[str] | None) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for name, case in table.cases.items():
        if only and name not in only:
            continue
        try:
            row = table.measure(case)
        except (ModuleNotFoundError, harness.Unavailable) as error:
            print(f"Skipped {name}: {error}")
            continue
        if not rows:
            print(markdown_header([table.heading, *row]))
        print(markdown_row([name, *row.values()]), flush=True)
        rows[name] = row
    return rows


def print_target(target: harness.Target, rows: dict[str, Row]) -> None:
    cells = [row.get(target.column) for name, row in rows.items() if name in (target.rows or rows)]
    values = [cell.value for cell in cells if isinstance(cell, Figure) and cell.value >= 0]
    if not values:
        return
    if target.at_least is None:
        worst, bound = max(values), f"at most {target.at_most}"
    else:
        worst, bound = min(values), f"at least {target.at_least}"
    found = statistics.geometric_mean(values) if target.mean else worst
    is_met = (target.at_least or found) <= found <= (target.at_most or found)
    summary = "geometric mean" if target.mean else f"worst of {', '.join(target.rows or ['all'])}"
    print(f"{target.column}, {summary}: {found:.3g} ({bound}: {'met' if is_met else 'MISSED'})")


def save(name: str, table: harness.Table, rows: dict[str, Row]) -> None:
    """Rows that were not measured are kept, if they come from the same machine and versions."""
    machine, versions = describe_machine(), {"Python": platform.python_version()}
    for package in ("jax", *table.packages):
        with contextlib.suppress(metadata.PackageNotFoundError):  # Its rows were skipped.
            versions[package] = metadata.version(package)
    if path_of(name).exists():
        earlier = Result.load(name)
        if (earlier.machine, earlier.versions) == (machine, versions):
            rows = earlier.rows | rows
        elif dropped := [row for row in earlier.rows if row not in rows]:
            print(f"Dropped these rows, which had another machine or other versions: {dropped}")
    rows = {case: rows[case] for case in table.cases if case in rows}
    Result(machine, versions, str(datetime.date.today()), table.heading, rows).save(name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("benchmark", help="a module of benchmarks/, such as loss")
    parser.add_argument("tables", nargs="*", default=[], help="all of the benchmark's, by default")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="measure only these rows")
    parser.add_argument("--without", nargs="+", metavar="COLUMN", default=(), help="skip its calls")
    parser.add_argument("--quick", action="store_true", help="one call each, to try the code")
    parser.add_argument("--isa", help="narrower CPU kernels than the widest: avx2 or baseline")
    parser.add_argument("--save", action="store_true", help="write to benchmarks/results")
    arguments = parser.parse_args()
    if arguments.save and (arguments.quick or arguments.without):
        parser.error("--save takes only whole measurements, so not --quick or --without")

    if not importlib.util.find_spec(f"benchmarks.{arguments.benchmark}"):
        parser.error(f"there is no file benchmarks/{arguments.benchmark}.py")
    module = importlib.import_module(f"benchmarks.{arguments.benchmark}")
    tables = harness.tables_of(module)
    if not tables.keys() >= set(arguments.tables):
        parser.error(f"the tables of {arguments.benchmark} are {', '.join(tables)}")
    tables = {name: tables[name] for name in arguments.tables or tables}
    known_rows = dict.fromkeys(row for table in tables.values() for row in table.cases)
    if not known_rows.keys() >= set(arguments.only or ()):
        parser.error(f"the rows are {', '.join(map(repr, known_rows))}")

    if arguments.quick:
        harness.settings.turn_seconds = harness.settings.budget_seconds = 0
        harness.settings.rounds = harness.settings.slow_rounds = 1
    harness.settings.without = arguments.without
    jax.config.update("jax_platforms", "cpu")
    if hasattr(module, "set_up"):  # It may choose another platform, or fewer cores.
        module.set_up()
    if arguments.isa:
        by_platform["cpu"].module.use_isa(arguments.isa)

    for name, table in tables.items():
        print(f"\n### {arguments.benchmark} {name}, on {describe_machine()}\n")
        rows = measure(table, arguments.only)
        print()
        for target in table.targets:
            print_target(target, rows)
        if arguments.save and rows:
            save(f"{arguments.benchmark}.{name}", table, rows)


if __name__ == "__main__":
    main()
