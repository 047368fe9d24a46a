"""What an effect is given."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import trio
from attrs import Factory, frozen

from turnkeep.actors.agent import Agent
from turnkeep.actors.channel import Channel
from turnkeep.actors.context.live import LiveView
from turnkeep.actors.effects.health import Health
from turnkeep.actors.feed import Feed
from turnkeep.actors.journal import Journal
from turnkeep.actors.secrets import Secrets
from turnkeep.actors.session.reports import Emitted, Report
from turnkeep.actors.session.requests import Answer, Asked
from turnkeep.actors.session.state import State
from turnkeep.actors.tools.contract import Commands


@frozen(kw_only=True)
class Services:
    """What all the sessions of a gateway share."""

    journal: Journal
    feed: Feed
    commands: Commands
    secrets: Secrets
    channels: Mapping[str, Channel]
    ask: Callable[[str, Asked], Awaitable[Answer]]
    clock: Callable[[], float]
    model_slots: trio.CapacityLimiter
    """First come, first served. A run holds one for one call, so a long run cannot crowd others out."""
    health: Health = Factory(Health)
    alone: trio.Lock = Factory(trio.Lock)
    """Held by the one run that is resuming after two interruptions."""


class Scope(Protocol):
    """One session, as its effects see it."""

    key: str
    agent: Agent
    services: Services
    view: LiveView
    state: State
    """The last committed one."""

    def report(self, report: Report) -> None:
        """Needs no checkpoint, so it cannot be lost to cancellation."""

    async def report_and_wait(self, report: Report) -> None:
        """Returns once the report's consequences are committed."""

    def report_soon(self, report: Emitted) -> None:
        """Replaces any earlier one with its ticket, and goes with the next commit or within seconds."""


def event_fields(scope: Scope, id: str, generation: int | None = None) -> dict[str, Any]:
    """What every hook's event has."""
    return {
        "id": id,
        "session_key": scope.key,
        "generation": generation or scope.state.generation,
        "locate_workspace": lambda: workspace_of(scope),
    }


def workspace_of(scope: Scope) -> Path:
    return scope.agent.workspace_of(scope.key)
