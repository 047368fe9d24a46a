"""A nursery for a context manager's own tasks, and the way out of its exception groups."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """Its tasks are cancelled when the block ends, and a lone exception comes out of its group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error, *others = _causes(group)
        if others:
            raise
    else:
        return

    # Outside the handler, so that the group does not become its context.
    raise error


def first_cause(error: BaseException) -> BaseException:
    """The exception to name, if only one of a group can be."""
    while isinstance(error, BaseExceptionGroup):
        error = _causes(error)[0]
    return error


def _causes(group: BaseExceptionGroup[BaseException]) -> Sequence[BaseException]:
    """An error outranks a cancellation, which is not lost: trio raises it again at the next checkpoint."""
    _, errors = group.split(trio.Cancelled)
    return (errors or group).exceptions
