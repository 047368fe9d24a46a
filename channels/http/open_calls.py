"""Pairs a turn's tool calls with their approvals and results, as the log tells them.

The log has an approval's arguments and decision only in words, which `actors/session/approvals.py` writes.
"""

from collections.abc import Iterator

from attrs import evolve, frozen

from turnkeep.actors.contracts.messages import Message, ToolCall
from turnkeep.actors.contracts.refusal import Refused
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


class OpenCalls:
    def __init__(self) -> None:
        self._open: dict[str, Called] = {}
        self._approvals: dict[str, str] = {}
        """By call, the approval that it waits for."""
        self._taken: set[str] = set()
        self._denied: set[str] = set()
        self._last_result = ""

    def open(self, message: Message) -> Iterator[Called]:
        for number, call in enumerate(message.calls):
            id = f"call_{message.seq}_{number}"
            self._open[id] = Called(id, call)
            yield self._open[id]

    def ask(self, question: Message) -> Iterator[Called]:
        """Find the call that an approval is for, by tool and arguments. A loop's step gets a new call."""
        # Under `ask-later` the call has just returned, with the id of the job that waits in its place.
        if question.call_id in self._last_result:
            return

        arguments = question.text.partition("```json\n")[2].rpartition("\n```")[0]
        asked = Called(f"call_{question.seq}", ToolCall("", question.tool, arguments))
        free = [each for each in self._open.values() if each.id not in self._approvals]
        same_tool = [each for each in free if each.call.name == question.tool]
        if same_tool:
            called = next((each for each in same_tool if each.input == asked.input), same_tool[0])
            # A hook may have changed the arguments, and a person must see those that the tool will get.
            asked = Called(called.id, evolve(called.call, arguments=arguments))
        else:
            yield asked
        self._open[asked.id], self._approvals[asked.id] = asked, question.call_id

    def take_approvals(self) -> dict[str, Called]:
        """Once all calls wait for approval: those approvals that have not been taken before."""
        if len(self._approvals) < len(self._open):
            return {}
        new = {id: self._open[call] for call, id in self._approvals.items() if id not in self._taken}
        self._taken.update(new)
        return new

    def decide(self, record: str) -> None:
        for call, id in list(self._approvals.items()):
            if f"({id}): " in record:
                del self._approvals[call]
            if f"({id}): deny" in record:
                self._denied.add(call)

    def close(self, result: Message) -> Iterator[Returned]:
        """Of several calls with the result's id, a denied one is taken first, and one that waits last."""
        self._last_result = result.text
        wanted = ("" if result.label == "step" else result.call_id, result.tool)
        matches = [each for each in self._open.values() if (each.call.id, each.call.name) == wanted]
        if matches:
            called = min(matches, key=lambda each: (each.id not in self._denied, each.id in self._approvals))
            del self._open[called.id]
            self._approvals.pop(called.id, None)
            yield Returned(called, result, called.id in self._denied)
