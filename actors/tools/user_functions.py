"""Calls a user's function, sync or async, without holding up the event loop."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import trio

INLINE: ContextVar[bool] = ContextVar("turnkeep.inline", default=False)
"""Run sync functions on the event loop. Virtual time cannot wait for a thread."""

MOST_THREADS = 256

# Apart from trio's own limiter, so that functions that hang cannot take the threads that the store needs.
_threads: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("turnkeep.threads")


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a worker thread.

    A thread cannot be stopped: on cancellation it runs on, and its result is dropped.
    """
    if inspect.iscoroutinefunction(function) or INLINE.get():
        result = function(*args, **kwargs)
    else:
        # In a list, because trio refuses a thread's result that is a coroutine.
        [result] = await trio.to_thread.run_sync(
            lambda: [function(*args, **kwargs)], abandon_on_cancel=True, limiter=_limiter()
        )

    # A lambda or a decorator may hide an async function behind a sync one.
    return await result if inspect.isawaitable(result) else result


def _limiter() -> trio.CapacityLimiter:
    try:
        return _threads.get()
    except LookupError:
        _threads.set(trio.CapacityLimiter(MOST_THREADS))
        return _threads.get()
