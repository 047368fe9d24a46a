"""Puts a runtime together from parts that are already open."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from turnkeep.actors import limits
from turnkeep.actors.agent import Agent
from turnkeep.actors.api.core import Core
from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.background import background
from turnkeep.actors.channel import Channel
from turnkeep.actors.effects.scope import Services
from turnkeep.actors.feed import Feed
from turnkeep.actors.journal import Journal
from turnkeep.actors.logs import detail, log
from turnkeep.actors.secrets import Secrets
from turnkeep.actors.session import codec
from turnkeep.actors.session.requests import Answer, Asked
from turnkeep.actors.supervision.host import Host, Timing
from turnkeep.actors.supervision.supervisor import Supervisor
from turnkeep.actors.tools.contract import Commands
from turnkeep.storage.contract import Store

MODEL_CALLS_AT_ONCE = 64
DRAIN_SECONDS = 5.0


@asynccontextmanager
async def start_runtime(
    store: Store,
    agent_for: Callable[[str], Agent],
    *,
    commands: Commands,
    secrets: Secrets,
    channels: Sequence[Channel] = (),
    max_model_calls: int = MODEL_CALLS_AT_ONCE,
    drain: float = DRAIN_SECONDS,
    resume: bool = True,
    timing: Timing | None = None,
) -> AsyncIterator[Runtime]:
    """Leaving the block drains. Cancelling it stops at once, which the next start counts as a crash.

    Without `resume`, only the sessions that are asked for wake, and channels deliver but do not serve.
    """
    timing = timing or Timing()
    codec.prepare()
    for warning in secrets.warnings():
        log.warning("%s", warning)

    async def ask(key: str, asked: Asked) -> Answer:
        return await supervisor.ask(key, asked)

    services = Services(
        journal=Journal(store),
        feed=Feed(),
        commands=commands,
        secrets=secrets,
        channels={channel.name: channel for channel in channels},
        ask=ask,
        clock=timing.clock,
        model_slots=trio.CapacityLimiter(max_model_calls),
    )

    async with background() as nursery:
        supervisor = Supervisor(
            Host(store=store, agent_for=agent_for, services=services, timing=timing), nursery
        )
        poll = math.inf if store.lease is None else timing.poll * 2
        runtime = Runtime(
            Core(
                journal=services.journal,
                feed=services.feed,
                commands=commands,
                secrets=secrets,
                agent_for=agent_for,
                supervisor=supervisor,
                poll=poll,
            )
        )
        supervisor.start(resume=resume)

        try:
            async with background() as inbound:
                for channel in channels if resume else ():
                    inbound.start_soon(_keep_serving, channel, runtime, secrets)
                yield runtime
        except BaseException:
            drain = 0.0
            raise
        finally:
            try:
                await supervisor.drain(drain)
            finally:
                services.feed.close()


def read_only_runtime(store: Store, agent_for: Callable[[str], Agent], *, commands: Commands) -> Runtime:
    """Reads, waits and watches by polling, and refuses every change."""
    core = Core(
        journal=Journal(store),
        feed=Feed(),
        commands=commands,
        secrets=Secrets(),
        agent_for=agent_for,
        supervisor=None,
        poll=0.1,
    )
    return Runtime(core)


async def _keep_serving(channel: Channel, runtime: Runtime, secrets: Secrets) -> None:
    """A channel that fails is started again. One that returns has no inbound side."""
    wait = 1.0
    while True:
        started = trio.current_time()
        try:
            return await channel.serve(runtime)
        except* Exception as error:
            healthy = trio.current_time() - started > limits.LONGEST_BACKOFF
            wait = 1.0 if healthy else min(wait * 2, limits.LONGEST_BACKOFF)
            log.error(
                "The channel %s failed, and restarts in %d s: %r",
                channel.name,
                wait,
                detail(error, secrets),
            )

        await trio.sleep(wait)
