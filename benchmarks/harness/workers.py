"""Compiling takes most of a run, so several processes can do it at once. They then time in turn."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator, Mapping

from harness import timing
from harness.case import Measure, Row

Prepare = Callable[[], Measure]

# Compiling and timing alternate, so that a run that is stopped has something to show.
ROUND_SECONDS = 30

_prepared: dict[str, Measure] = {}


def _failure() -> Row:
    """A row that fails is reported, and costs the others nothing."""
    return {"failure": traceback.format_exc()}


def _prepare(name: str, prepare: Prepare) -> None:
    try:
        _prepared[name] = prepare()
    except Exception:
        _prepared[name] = _failure().copy


def _measure(name: str) -> Row:
    try:
        return _prepared.pop(name)()
    except Exception:
        return _failure()


def _take_rows(
    rows: Iterator[tuple[str, Prepare]], worker: concurrent.futures.Executor
) -> list[str]:
    """Has `worker` prepare rows for one round, and returns their names."""
    names, deadline = [], time.monotonic() + ROUND_SECONDS
    for name, prepare in rows:
        worker.submit(_prepare, name, prepare).result()
        names.append(name)
        if time.monotonic() >= deadline:
            break
    return names


def measured(rows: Mapping[str, Prepare], jobs: int) -> Iterator[tuple[str, Row]]:
    """Each row with its name. With several jobs they come in no useful order."""
    if jobs == 1:
        for name, prepare in rows.items():
            _prepare(name, prepare)
            yield name, _measure(name)
        return
    start = functools.partial(
        concurrent.futures.ProcessPoolExecutor,
        1,
        multiprocessing.get_context("spawn"),
        timing.keep_freed_memory,
    )
    take_rows = functools.partial(_take_rows, iter(rows.items()))
    with contextlib.ExitStack() as stack, concurrent.futures.ThreadPoolExecutor(jobs) as threads:
        workers = [stack.enter_context(start()) for _ in range(jobs)]
        while any(shares := list(threads.map(take_rows, workers))):
            for worker, names in zip(workers, shares, strict=True):
                yield from ((name, worker.submit(_measure, name).result()) for name in names)
