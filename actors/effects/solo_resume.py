"""Lets runs that were interrupted twice resume one at a time."""

import trio

from turnkeep.actors.contracts import limits
from turnkeep.actors.effects.scope import Scope
from turnkeep.actors.session.runs import SoloResume, SoloResumeGranted


async def resume_alone(scope: Scope, place: SoloResume) -> None:
    """The next starts when this run ends, or has shown that it does not kill the process."""
    async with scope.services.alone:
        scope.actor.report(SoloResumeGranted(place.ticket))
        await trio.sleep(limits.ALONE_SECONDS)
