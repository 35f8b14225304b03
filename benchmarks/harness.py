"""How every benchmark measures: in interleaved rounds, one row of a table at a time."""

import functools
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks.figures import Figure, Row, megabytes, ratio

Call = Callable[[], Any]


@dataclass
class Settings:
    """What the command line can change."""

    turn_seconds: float = 0.05  # For so long, one contender's call is repeated in each round.
    budget_seconds: float = 1.5  # For all the rounds of one comparison.
    rounds: int = 5  # At least so many, even over the budget,
    slow_rounds: int = 3  # or so many, once five budgets are spent.
    without: Collection[str] = ()  # Contenders that are not run.


settings = Settings()


class Unavailable(Exception):
    """A row needs data or a program that this machine lacks."""


class Target(NamedTuple):
    """A bound on a column's worst figure, or on its geometric mean. It is only printed."""

    column: str
    at_least: float | None = None
    at_most: float | None = None
    mean: bool = False
    rows: Collection[str] | None = None  # All, by default.


class Table(NamedTuple):
    heading: str
    cases: Mapping[str, Any]
    measure: Callable[[Any], Row]
    packages: Sequence[str]
    targets: Sequence[Target]


def table(
    heading: str,
    cases: Mapping[str, Any],
    packages: Sequence[str] = (),
    targets: Sequence[Target] = (),
) -> Callable[[Callable[[Any], Row]], Table]:
    """Makes a table of a function that measures one case, and returns its row's cells by column.

    `cases` are keyed by their rows' names, which stand under `heading`. The versions of `packages`
    are saved with the figures.
    """
    return lambda measure: Table(heading, cases, measure, packages, targets)


def tables_of(module: Any) -> dict[str, Table]:
    return {name: value for name, value in vars(module).items() if isinstance(value, Table)}


def in_turns(turns: Mapping[str, Call]) -> dict[str, list[Any]]:
    """What each function returned in each round. A round calls them all, in a new order."""
    found: dict[str, list[Any]] = {name: [] for name in turns}
    shuffler, start, rounds = random.Random(0), time.perf_counter(), 0
    while not _is_enough(rounds, time.perf_counter() - start):
        for name in shuffler.sample(list(turns), len(turns)):
            found[name].append(turns[name]())
        rounds += 1
    return found


def _is_enough(rounds: int, seconds: float) -> bool:
    is_slow = seconds > 5 * settings.budget_seconds
    least = settings.slow_rounds if is_slow else settings.rounds
    return rounds >= least and seconds >= settings.budget_seconds


def milliseconds_of(call: Call) -> float:
    """The wall time of one call, waiting for any JAX arrays that it returns."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return 1e3 * (time.perf_counter() - start)


def one_turn(call: Call) -> float:
    """The median milliseconds of as many calls as fill a turn.

    A first call pays for the caches and the pages that the last contender took. It is left out,
    unless it is so long that they hardly matter.
    """
    first = milliseconds_of(call)
    if first / 1e3 > 10 * settings.turn_seconds:
        return first
    end = time.perf_counter() + settings.turn_seconds
    times = [milliseconds_of(call)]
    while time.perf_counter() < end:
        times.append(milliseconds_of(call))
    return statistics.median(times)


def time_calls(calls: Mapping[str, Call]) -> dict[str, Figure]:
    """The milliseconds of each call, after one call of each to warm up."""
    turns: dict[str, Call] = {}
    for name, call in calls.items():
        if name in settings.without:
            turns[name] = lambda: math.nan
        else:
            jax.block_until_ready(call())
            turns[name] = functools.partial(one_turn, call)
    return {name: Figure.of(rounds, "ms") for name, rounds in in_turns(turns).items()}


def speed_up(times: Mapping[str, Figure], peers: Collection[str], ours: str = "jax_ctc") -> Figure:
    """How many times faster we are than the fastest of the peers that ran."""
    fastest = min(peers, key=lambda name: (name in settings.without, times[name].value))
    return ratio(times[fastest], times[ours])


def compare(ours: Mapping[str, Call], peers: Mapping[str, Call]) -> dict[str, Figure]:
    """Everyone's time, and the "Speed-up" of the first of our calls."""
    times = time_calls({**ours, **peers})
    return times | {"Speed-up": speed_up(times, peers, next(iter(ours)))}


def eager(function: Callable[..., Any], *arguments: Any) -> Call:
    """A call whose arguments are already on the device."""
    return functools.partial(function, *jax.device_put(arguments))


def jitted(function: Callable[..., Any], *arguments: Any, **options: Any) -> Call:
    return eager(jax.jit(functools.partial(function, **options)), *arguments)


def summed(loss: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return lambda *arguments: loss(*arguments, **options).sum()


def with_gradient(loss: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The summed loss, and its gradient with respect to the first argument."""
    return jax.value_and_grad(summed(loss, **options))


def temporary_memory(function: Callable[..., Any], *arguments: Any) -> Figure:
    """What XLA reserves for `jit(function)` beyond its arguments and results."""
    analysis: Any = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return megabytes(analysis.temp_size_in_bytes)


def peak_megabytes() -> float:
    """This process's peak memory. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0]) / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def use_one_core() -> None:
    """Must be called before XLA starts its threads."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
