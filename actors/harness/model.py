"""A model that does what the scenario tells it to."""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Literal

from attrs import evolve, frozen

from turnkeep.actors.contracts.event_loops import trio_only
from turnkeep.actors.contracts.messages import Block, Message, Text, ToolCall
from turnkeep.actors.contracts.model import ModelReply, ModelRequest
from turnkeep.actors.harness.script import act, check_steps, parts_of

SUMMARY = "A summary."

Place = tuple[str, int]
"""How far a run has come: its id, and the last thing that the model or a tool said."""


@frozen
class _Script:
    steps: deque[object]
    when: str
    session: str | None
    purpose: str

    def fits(self, request: ModelRequest) -> bool:
        return (
            request.purpose == self.purpose
            and self.session in (None, request.session_key)
            and self.when in prompt_of(request).text
        )


class ScriptedModel:
    """Each call takes the next step of the first script that fits. Without one, it gets `default`."""

    def __init__(self, name: str = "scripted") -> None:
        self.name = name
        self.requests: list[ModelRequest] = []
        self.default: object = _echo
        """The step for a call that no script fits. At first it answers `Re: ` and the last message."""
        self._scripts: list[_Script] = []
        self._latest: dict[tuple[str, str], tuple[Place, object]] = {}
        self._wasted: dict[tuple[str, str], tuple[Place, object]] = {}

    def script(
        self,
        *steps: object,
        when: str = "",
        session: str | None = None,
        purpose: Literal["reply", "summary"] = "reply",
    ) -> None:
        """Add steps, one for each call. `when` keeps them for runs whose latest prompt holds that text.

        A step is a text, a `call`, a `stall`, a `Hold`, an exception or a content block; a list of these,
        played in order; a `ModelReply`; or a function from the request to any of those.
        """
        check_steps([step for step in steps if not callable(step)], str, Block, ModelReply)
        self._scripts.append(_Script(deque(steps), when, session, purpose))

    def _rewind(self) -> None:
        """After a crash that the script knows nothing of, a call that is made again gets the same step."""
        self._wasted = dict(self._latest)

    @trio_only
    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        self.requests.append(request)
        number = len(self.requests)
        step = self._next_step(request)
        if callable(step):
            step = step(request)
            step = await step if inspect.isawaitable(step) else step

        content: list[Block] = []
        for part in parts_of(step):
            if isinstance(part, ModelReply):
                return part
            if isinstance(part, str):
                on_text(part)
                _add_text(content, part)
            elif isinstance(part, ToolCall) and not part.id:
                content.append(evolve(part, id=f"call_{number}_{len(content)}"))
            elif isinstance(part, Block):
                content.append(part)
            else:
                await act(part)

        return ModelReply(tuple(content))

    def _next_step(self, request: ModelRequest) -> object:
        if not self._scripts:
            return self.default

        line, place = (request.session_key, request.purpose), _place_of(request)
        wasted = self._wasted.pop(line, None)
        if wasted and wasted[0] == place:
            return wasted[1]

        script = next((script for script in self._scripts if script.steps and script.fits(request)), None)
        step = script.steps.popleft() if script else self.default
        self._latest[line] = (place, step)
        return step


def prompt_of(request: ModelRequest) -> Message:
    """The latest message that opened a turn: a user's, a job's result or a schedule's."""
    prompts = (m for m in reversed(request.messages) if m.role == "user" or m.label in ("job", "schedule"))
    return next(prompts, request.messages[-1])


def _place_of(request: ModelRequest) -> Place:
    said = (message.seq for message in reversed(request.messages) if message.role in ("assistant", "tool"))
    return prompt_of(request).run, next(said, 0)


def _add_text(content: list[Block], text: str) -> None:
    if content and isinstance(last := content[-1], Text):
        content[-1] = Text(last.text + text)
    else:
        content.append(Text(text))


def _echo(request: ModelRequest) -> str:
    return SUMMARY if request.purpose == "summary" else f"Re: {request.messages[-1].text}"
