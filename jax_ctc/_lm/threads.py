"""Spreads the building of a model over threads. NumPy and Arrow release the GIL as they work."""

import collections
import contextlib
import contextvars
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Each thread holds a batch in memory, and more than four would only wait for the file's reader.
_THREADS = min(os.cpu_count() or 1, 4)
_shared_pool: contextvars.ContextVar[ThreadPoolExecutor] = contextvars.ContextVar("shared_pool")


@contextlib.contextmanager
def sharing_threads() -> Iterator[None]:
    """Gives a pipeline of maps one pool, since each thread keeps memory that it has freed."""
    with ThreadPoolExecutor(_THREADS) as pool:
        token = _shared_pool.set(pool)
        try:
            yield
        finally:
            _shared_pool.reset(token)


def map_in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Generator[_Result, None, None]:
    """`map`, with results and errors in the same order, but working a few items ahead.

    `Executor.map` would take all the items at once, and so hold a whole file in memory.
    """
    pending: collections.deque[Future[_Result]] = collections.deque()
    remaining = iter(items)
    with ThreadPoolExecutor(_THREADS) as own_pool:  # It starts no thread unless it is used.
        pool = _shared_pool.get(own_pool)
        while True:
            try:
                pending.append(pool.submit(function, next(remaining)))
            except StopIteration:
                break
            except Exception as error:
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
