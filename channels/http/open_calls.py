"""Pairs a turn's tool calls with their approvals and results, as the log tells them."""

from collections.abc import Iterator

from attrs import evolve, frozen

from turnkeep.actors.contracts.approvals import ApprovalEnd, ApprovalRequest
from turnkeep.actors.contracts.entries import Noted
from turnkeep.actors.contracts.messages import Message, ToolCall
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.text import visible
from turnkeep.channels.control.protocol import frames


@frozen
class Called:
    id: str
    """Unlike the provider's id, this is never empty and never repeats."""
    call: ToolCall

    @property
    def input(self) -> object:
        """The arguments, parsed if they are JSON."""
        try:
            return frames.parse(self.call.arguments or "{}")
        except Refused:
            return self.call.arguments


@frozen
class Returned:
    called: Called
    result: Message
    denied: bool


@frozen
class Paused:
    """Calls wait for these approvals.

    It does not wait for the results of the calls beside them, which may depend on the decision.
    """

    approvals: dict[str, Called]
    open: tuple[Called, ...]
    """All calls that have no result yet."""


class OpenCalls:
    def __init__(self) -> None:
        self._open: dict[str, Called] = {}
        self._asked: dict[str, str] = {}
        """By call, its latest approval."""
        self._decisions: dict[str, ApprovalEnd | None] = {}
        self._next_pause: dict[str, Called] = {}

    def open(self, message: Message) -> Iterator[Called]:
        for number, call in enumerate(message.calls):
            id = f"call_{message.seq}_{number}"
            self._open[id] = Called(id, call)
            yield self._open[id]

    def ask(self, question: Message, request: ApprovalRequest) -> Iterator[Called | Paused]:
        """Find the call that an approval is for, by tool and arguments. A loop's step gets a new call."""
        arguments = visible(request.arguments)
        asked = Called(f"call_{question.seq}", ToolCall("", question.tool, arguments))
        free = [each for each in self._open.values() if not self._waits(each)]
        if same_tool := [each for each in free if each.call.name == question.tool]:
            called = min(same_tool, key=lambda each: (each.input != asked.input, each.id in self._asked))
            # A hook may have changed the arguments, and a person must see those that the tool will get.
            asked = Called(called.id, evolve(called.call, arguments=arguments))
        else:
            yield asked

        self._open[asked.id] = self._next_pause[question.call_id] = asked
        self._asked[asked.id] = question.call_id
        if not request.with_next:
            approvals, self._next_pause = self._next_pause, {}
            yield Paused(approvals, tuple(self._open.values()))

    def decide(self, note: Noted) -> None:
        self._decisions[note.approval_id] = note.decision

    def close(self, result: Message) -> Iterator[Returned]:
        """Of several calls with the result's id, a denied one is taken first, and one that waits last."""
        wanted = ("" if result.label == "step" else result.call_id, result.tool)
        matches = [each for each in self._open.values() if (each.call.id, each.call.name) == wanted]
        if matches:
            called = min(matches, key=lambda each: (not self._is_denied(each), self._waits(each)))
            del self._open[called.id]
            yield Returned(called, result, self._is_denied(called))

    def _waits(self, called: Called) -> bool:
        return called.id in self._asked and self._asked[called.id] not in self._decisions

    def _is_denied(self, called: Called) -> bool:
        return called.id in self._asked and self._decisions.get(self._asked[called.id]) == "deny"
