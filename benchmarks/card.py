"""What a GPU does during a call, from PyTorch's profiler, which sees every framework's kernels."""

import collections
import json
import math
import os
import re
import statistics
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from benchmarks.figures import Figure
from benchmarks.harness import Call

# The categories of a trace's events that run on the card. The others are the host's.
ON_THE_CARD = "kernel", "gpu_memcpy", "gpu_memset"


class Activity(NamedTuple):
    """The kernels, copies and fills of one call. With none, its times are NaN."""

    microseconds_by_name: dict[str, float]  # In the order of their first start.
    span_milliseconds: float  # From the first start to the last end, so with the gaps.

    @classmethod
    def of_trace(cls, trace: dict[str, Any]) -> "Activity":
        events = [event for event in trace["traceEvents"] if event.get("cat") in ON_THE_CARD]
        if not events:
            return NO_ACTIVITY
        events.sort(key=lambda event: event["ts"])
        by_name: dict[str, float] = collections.defaultdict(float)
        for event in events:
            by_name[short_name(event["name"])] += event["dur"]
        end = max(event["ts"] + event["dur"] for event in events)
        return cls(dict(by_name), (end - events[0]["ts"]) / 1e3)

    @property
    def busy_milliseconds(self) -> float:
        """Without the gaps. What overlaps counts twice."""
        return sum(self.microseconds_by_name.values()) / 1e3 or math.nan


NO_ACTIVITY = Activity({}, math.nan)


def short_name(signature: str) -> str:
    """A kernel's name without its namespaces, template arguments and parameters."""
    qualified = re.split(r"[<(]", signature.replace("(anonymous namespace)", ""))[0]
    return re.split(r"::| ", qualified.strip())[-1]


def activity_of(call: Call) -> Activity:
    # The profiler's log and its advice would split a table.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    warnings.filterwarnings("ignore", module="torch.profiler")
    from torch import profiler

    kind = profiler.ProfilerActivity
    traced = kind.CUDA if jax.default_backend() == "gpu" else kind.CPU
    with profiler.profile(activities=[traced]) as profile:
        jax.block_until_ready(call())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profile.export_chrome_trace(str(path))
        return Activity.of_trace(json.loads(path.read_bytes()))


def busy_time(rounds: Sequence[Activity]) -> Figure:
    return Figure.of([activity.busy_milliseconds for activity in rounds], "ms")


def span(rounds: Sequence[Activity]) -> Figure:
    return Figure.of([activity.span_milliseconds for activity in rounds], "ms")


def each_kernel(rounds: Sequence[Activity]) -> str:
    """Each name with its median microseconds."""
    times = collections.defaultdict(list)
    for activity in rounds:
        for name, microseconds in activity.microseconds_by_name.items():
            times[name].append(microseconds)
    return ", ".join(f"{name} {statistics.median(found):.1f}" for name, found in times.items())
