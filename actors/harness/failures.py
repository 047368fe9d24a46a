"""Reports the failures that the runtime would swallow, and attaches the timeline to each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from turnkeep.actors.harness.events import Logged, Work
from turnkeep.actors.harness.timeline import Timeline, name_of
from turnkeep.actors.kernel.logs import log


def raise_swallowed_assertion(timeline: Timeline) -> None:
    """The runtime survives whatever a tool, a hook or a model raises. A test should not."""
    for work in timeline.of(Work):
        if work.outcome == "raised" and isinstance(work.result, AssertionError):
            work.result.add_note(f"This was raised in {name_of(work)}, at {work.at:.3f} s.")
            raise work.result


@contextmanager
def timeline_attached(timeline: Timeline) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not isinstance(error, trio.Cancelled | GeneratorExit):
            error.add_note(f"\nThe timeline, in virtual seconds:\n{timeline}")
        raise


class _Errors(logging.Handler):
    def __init__(self, timeline: Timeline) -> None:
        super().__init__(logging.ERROR)
        self._timeline = timeline

    def emit(self, record: logging.LogRecord) -> None:
        if trio.lowlevel.in_trio_run():
            self._timeline.add(Logged(record.getMessage(), key=getattr(record, "session", "")))


@contextmanager
def errors_logged_to(timeline: Timeline) -> Iterator[None]:
    handler = _Errors(timeline)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
