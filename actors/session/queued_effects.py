"""Effects that wait for a share of the gateway. They have not begun, so the wait costs no time or attempt."""

from collections.abc import Collection
from typing import Literal

from attrs import define, frozen

from turnkeep.actors.session.draft import Draft, LogState
from turnkeep.actors.session.subject import Subject

Resource = Literal["a model slot", "a thread"]


@define(slots=False, kw_only=True, init=False, eq=False, repr=False)
class QueuedEffectsState(LogState):
    queued: tuple[tuple[int, Resource], ...] = ()
    """Their tickets, and what each waits for."""

    def queued_for(self, ticket: int) -> Resource | None:
        return dict(self.queued).get(ticket) if self.queued else None

    def has_begun(self, ticket: int) -> bool:
        return ticket != 0 and self.queued_for(ticket) is None


@frozen
class EffectQueued:
    ticket: int
    resource: Resource


@frozen
class EffectBegins:
    """The effect waits for this to be committed, so a crash never finds one at work that counts as queued."""

    ticket: int


def queue(draft: Draft[QueuedEffectsState], report: EffectQueued) -> None:
    draft.state.queued += ((report.ticket, report.resource),)


def begin(draft: Draft[QueuedEffectsState], report: EffectBegins) -> None:
    draft.state.queued = tuple(each for each in draft.state.queued if each[0] != report.ticket)


def forget_ended(state: QueuedEffectsState, in_flight: Collection[int]) -> None:
    state.queued = tuple(each for each in state.queued if each[0] in in_flight)


SUBJECT = Subject(rules={EffectQueued: queue, EffectBegins: begin})
