"""A progress bar for the jobs that turn out to need one."""

import importlib.util
import operator
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_PATIENCE = 1.0  # Seconds.


def with_progress(items: Iterable[_Item], description: str, unit: str) -> Iterator[_Item]:
    """Yields the items, under a bar once they have taken a second, if tqdm is installed.

    Even a hidden bar would cost as much as decoding a short clip.
    """
    total, remaining = operator.length_hint(items) or None, iter(items)
    deadline = time.monotonic() + _PATIENCE
    for done, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() > deadline and importlib.util.find_spec("tqdm"):
            from tqdm.auto import tqdm

            yield from tqdm(remaining, description, total, leave=False, unit=unit, initial=done)
