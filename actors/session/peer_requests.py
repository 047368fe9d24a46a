"""Requests to other sessions. Each has a fixed id and is repeated until it is answered, so it counts once."""

from typing import Any, ClassVar

from attrs import define, evolve, frozen

from turnkeep.actors.kernel.behaviour import AtStop, Request
from turnkeep.actors.session.draft import Draft, LogState, replaced
from turnkeep.actors.session.subject import Interruption, Subject


@frozen
class PeerRequest:
    to: str
    id: str
    request: Request[Any]
    ticket: int = 0

    at_stop: ClassVar[AtStop] = "repeat"


@define(slots=False, kw_only=True, init=False, eq=False, repr=False)
class PeerRequestsState(LogState):
    peer_requests: tuple[PeerRequest, ...] = ()


@frozen
class PeerAnswered:
    ticket: int
    refusal: str = ""


def send(draft: Draft[PeerRequestsState], to: str, request: Request[Any]) -> None:
    draft.state.peer_requests += (PeerRequest(to, draft.new_id(), request),)


def start(draft: Draft[PeerRequestsState]) -> None:
    """One at a time for each receiver, so that a stop cannot overtake the task that it stops."""
    taken = set()
    for sent in draft.state.peer_requests:
        if sent.to not in taken and not sent.ticket:
            draft.state.peer_requests = replaced(
                draft.state.peer_requests, sent, evolve(sent, ticket=draft.new_ticket())
            )
        taken.add(sent.to)


def answered(draft: Draft[PeerRequestsState], report: PeerAnswered) -> None:
    draft.state.peer_requests = tuple(
        sent for sent in draft.state.peer_requests if sent.ticket != report.ticket
    )


def interrupt(draft: Draft[PeerRequestsState], interruption: Interruption) -> None:
    draft.state.peer_requests = tuple(evolve(sent, ticket=0) for sent in draft.state.peer_requests)


SUBJECT = Subject(
    needs=("peer_requests",),
    rules={PeerAnswered: answered},
    start=start,
    effects=lambda state: state.peer_requests,
    interrupt=interrupt,
)
