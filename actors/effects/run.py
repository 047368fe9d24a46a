"""What a user's own loop is given. It reaches the runtime through a host, from either event loop."""

import inspect
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from attrs import evolve

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.json_values import to_json
from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.model import ToolSpec
from turnkeep.actors.contracts.text import preview
from turnkeep.actors.contracts.tool import CommandResult, Tool, ToolContext
from turnkeep.actors.effects.jobs import run_for_step
from turnkeep.actors.effects.ledger import Ledger
from turnkeep.actors.effects.loop_messages import loop_message
from turnkeep.actors.effects.reply_stream import ReplyStream
from turnkeep.actors.effects.scope import workspace_of
from turnkeep.actors.effects.step_results import stored_error, stored_value, value_of
from turnkeep.actors.effects.tool_context import sender_of
from turnkeep.actors.kernel.logs import describe, detail, log
from turnkeep.actors.session.draft import derive_id, dumps
from turnkeep.actors.session.own_loop import LoopRecords
from turnkeep.actors.session.tool_calls import Call, StepResult, Waiting

T = TypeVar("T")

SHOWN_CHARACTERS = 500

_IN_STEP: ContextVar[bool] = ContextVar("turnkeep.in_step", default=False)


class LoopHost(Protocol):
    """The event loop on which a user's loop runs."""

    async def in_runtime(self, work: Callable[[], Awaitable[T]]) -> T: ...

    def soon(self, function: Callable[[], None]) -> None:
        """Call it in the runtime without waiting, from any thread. Calls keep their order."""

    async def call(self, step: Call, function: Callable[[], Any]) -> Any:
        """Run a step's function, sync or async."""


class Run:
    """One run of your own loop.

    After a crash or a long wait the function starts again from its top, and each step that has ended gives
    what it gave before. So do everything that has an effect, or whose result can vary, in a step. Steps are
    matched by their name, their `key`, and how often those have come before.

    Cancellation means that the run has ended or is being put aside. A step that your own code cancels
    counts as interrupted, unless it is repeatable.

    ```python
    import trio
    import turnkeep


    async def shout(run: turnkeep.Run) -> str:
        return await run.step("upper", str.upper, run.text)


    async def main() -> None:
        async with turnkeep.open_runtime(store=":memory:", agent=turnkeep.Agent(loop=shout)) as runtime:
            turn = await runtime.session("notes").send("hello")
            assert (await turn.wait()).text == "HELLO"


    trio.run(main)
    ```
    """

    def __init__(
        self, ledger: Ledger, host: LoopHost, messages: list[Message], history: list[Message]
    ) -> None:
        scope = ledger.scope
        self.id: str = scope.run.id
        """The same in every replay."""
        self.session_key: str = scope.key
        self.sender: str = sender_of(scope.run)
        self.metadata: Mapping[str, Any] = json.loads(scope.state.metadata or "{}")
        self.messages: list[Message] = messages
        """Those to answer. A job's result and a schedule's message have the role `system`."""
        self.history: list[Message] = history
        """What came before them, as a model would read it."""

        self._ledger = ledger
        self._host = host
        self._occurrences: Counter[tuple[str, str]] = Counter()
        self._stream = ReplyStream(scope, scope.run, replace=True)

    @property
    def text(self) -> str:
        """The text of `messages`."""
        return "\n\n".join(message.text for message in self.messages)

    @property
    def workspace(self) -> Path:
        """The session's own folder, made on first use."""
        return workspace_of(self._ledger.scope)

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        repeatable: bool = False,
        ask: bool = False,
        key: str = "",
    ) -> Any:
        """Call a function, sync or async, once. Its result or its exception is stored before you get it.

        Raises `Interrupted` if a crash cut it short, unless it is `repeatable` and so runs again. With
        `ask`, or if the policy for `name` says so, it waits for approval, and raises `Denied` without one.
        """
        tool = Tool(ToolSpec(name, "", {}), _never, policy="ask" if ask else "allow")
        return await self._step(name, key, function, args, tool, repeatable=repeatable)

    async def sleep(self, seconds: float) -> None:
        """Wait for so long, across restarts, with the run's clock stopped."""
        await self._wait("sleep", Waiting("time", _seconds(seconds)))

    async def wait(self, name: str, *, timeout: float = limits.DAY) -> Any:
        """Wait for `session.complete(name, value)`, and return the value.

        Raises `TimeoutError` if none comes in time, and `StepFailed` if it comes as an error.
        """
        return await self._wait(name, Waiting("result", _seconds(timeout)))

    async def exec(
        self,
        name: str,
        command: str,
        *,
        timeout: float | None = None,
        repeatable: bool = False,
        ask: bool = False,
    ) -> CommandResult:
        """A step that runs a shell command in the workspace. All that it starts ends with the run."""
        scope = self._ledger.scope

        async def run_command(command: str) -> CommandResult:
            return await self._host.in_runtime(lambda: run_for_step(scope, command, step_id, timeout))

        step_id = self._id(name, "", self._occurrences[name, ""])
        result: CommandResult = await self.step(name, run_command, command, repeatable=repeatable, ask=ask)
        return result

    def stream(self, text: str) -> None:
        """Show text to watchers now. It is not stored: the next message that is stored takes its place."""
        if not isinstance(text, str):
            raise TypeError(f"Only text can be streamed, not {type(text).__name__}.")
        self._host.soon(lambda: self._stream.write(text))

    async def say(self, *messages: str | Message, key: str = "") -> None:
        """Add messages to history, once. A text is the assistant's. The assistant's words go to the user."""
        secrets = self._ledger.scope.services.secrets
        checked = tuple(loop_message(message, secrets) for message in messages)
        await self._record(LoopRecords(self._ledger.loop.ticket, self._call("say", key).id, "say", checked))
        self._host.soon(self._restart_stream)

    async def new_messages(self) -> list[Message]:
        """Take in the messages that have come in the mode `steer`. Any others start the next run."""
        scope, name = self._ledger.scope, "new messages"
        report = LoopRecords(self._ledger.loop.ticket, self._call(name, "").id, name, takes_steering=True)
        seqs = await self._record(report)
        read = [
            await self._host.in_runtime(partial(scope.services.journal.message, scope.key, seq))
            for seq in seqs
        ]
        return [message for message in read if message]

    async def _step(
        self,
        name: str,
        key: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        tool: Tool | None,
        *,
        repeatable: bool,
    ) -> Any:
        shown = _arguments(function, args)
        call = self._call(name, key, arguments=dumps(shown), repeatable=repeatable)
        if _IN_STEP.get():
            return await self._host.call(evolve(call, repeatable=True), partial(function, *args))

        asked = self._scrubbed(call)
        with self._abandoned_if_cancelled(call):
            begun = await self._host.in_runtime(lambda: self._ledger.begin(asked, tool))
            if isinstance(begun, Call):
                # A policy or an approver has decided on the stored arguments, whatever a replay asks for.
                differs = tool is not None and begun.arguments != asked.arguments
                body = _edited(function, args, asked, begun) if differs else partial(function, *args)
                begun = await self._carry_out(begun, body)
        return value_of(begun, function)

    def _id(self, name: str, key: str, occurrence: int) -> str:
        return derive_id(
            self.id, self._ledger.loop.opened_through, self._ledger.loop.first_result, name, key, occurrence
        )

    def _call(self, name: str, key: str, *, arguments: str = "{}", repeatable: bool = True) -> Call:
        if not isinstance(name, str) or not 0 < len(name) <= limits.ID_CHARACTERS:
            raise ValueError(f"A step's name is a text of 1 to {limits.ID_CHARACTERS} characters.")

        # A step inside a step is part of that one, and a replay never comes to it.
        id = self._id(name, key, self._occurrences[name, key])
        self._occurrences[name, key] += not _IN_STEP.get()
        return Call(id, id, name, arguments, repeatable, is_step=True)

    def _scrubbed(self, call: Call) -> Call:
        """The stored arguments are only shown. The function gets the real ones."""
        return evolve(call, arguments=self._ledger.scope.services.secrets.scrub(call.arguments))

    async def _carry_out(self, call: Call, body: Callable[[], Any]) -> StepResult:
        ledger, secrets = self._ledger, self._ledger.scope.services.secrets
        inside = _IN_STEP.set(True)
        try:
            ending, data = stored_value(await self._host.call(call, body), secrets, ledger.room)
            text = preview(data, SHOWN_CHARACTERS)
        except (Exception, SystemExit) as error:
            log.warning(
                "The step %s failed in session %r: %r", call.tool, self.session_key, detail(error, secrets)
            )
            ending, data, text = "raised", stored_error(error, secrets), describe(error, secrets)
        finally:
            _IN_STEP.reset(inside)
        return await self._host.in_runtime(lambda: ledger.end(call, ending, data, text))

    async def _wait(self, name: str, waiting: Waiting) -> Any:
        _refuse_in_step(name)
        call = evolve(self._call(name, ""), waiting=waiting)
        with self._abandoned_if_cancelled(call):
            result = await self._host.in_runtime(lambda: self._ledger.begin(call, None))
        assert isinstance(result, StepResult)
        return value_of(result)

    async def _record(self, report: LoopRecords) -> list[int]:
        _refuse_in_step(report.name)
        return await self._host.in_runtime(lambda: self._ledger.record(report))

    def _restart_stream(self) -> None:
        scope = self._ledger.scope
        self._stream.close()
        if scope.state.run and scope.state.run.loop.ticket == self._ledger.loop.ticket:
            self._stream = ReplyStream(scope, scope.run, replace=True)

    @contextmanager
    def _abandoned_if_cancelled(self, call: Call) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._host.soon(lambda: self._ledger.abandon(call.id))
            raise


def rehosted(run: Run, host: Callable[[LoopHost], LoopHost]) -> Run:
    """For whoever wraps a loop, before it starts: put another host in front of the one that it has."""
    run._host = host(run._host)
    return run


async def step_without_policy(
    run: Run, name: str, function: Callable[..., Any], *args: Any, repeatable: bool = True, key: str = ""
) -> Any:
    """For a step that is no tool, such as a model request, or that has been approved already."""
    return await run._step(name, key, function, args, None, repeatable=repeatable)


async def _never(arguments: Mapping[str, Any], context: ToolContext) -> None:
    raise AssertionError("a step's tool only carries its policy")


def _refuse_in_step(name: str) -> None:
    if _IN_STEP.get():
        raise RuntimeError(f"{name!r} cannot be used inside a step, because a replay would skip it.")


def _seconds(value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= limits.LONGEST_WAIT:
        raise ValueError(f"The time is {value!r}. Give from 0 seconds to ten years.")
    return value


def _bound(function: Callable[..., Any], args: tuple[Any, ...]) -> inspect.BoundArguments | None:
    try:
        return inspect.signature(function).bind_partial(*args)
    except (TypeError, ValueError):
        return None


def _arguments(function: Callable[..., Any], args: tuple[Any, ...]) -> dict[str, Any]:
    """By name, for an approver and a policy. A lone dict stands for itself."""
    if not args:
        return {}
    if len(args) == 1 and isinstance(args[0], dict):
        named = args[0]
    else:
        named = dict(bound.arguments) if (bound := _bound(function, args)) else {"arguments": args}

    text = to_json(named)
    if len(text) > limits.ANSWER_CHARACTERS:
        raise ValueError(
            f"A step's arguments have {len(text):,} characters as JSON, and the limit is "
            f"{limits.ANSWER_CHARACTERS:,}. Pass what is large through a closure, which is not stored."
        )

    shown: dict[str, Any] = json.loads(text)
    return shown


def _edited(
    function: Callable[..., Any], args: tuple[Any, ...], asked: Call, allowed: Call
) -> Callable[[], Any]:
    """What the approver has left alone stays the object that it was, and so does a secret."""
    shown, edited = json.loads(asked.arguments), json.loads(allowed.arguments)
    changes = {name: value for name, value in edited.items() if name not in shown or shown[name] != value}
    if len(args) == 1 and isinstance(args[0], dict):
        return partial(function, {name: args[0].get(name, value) for name, value in edited.items()} | changes)

    bound = _bound(function, args)
    if bound is None:
        return partial(function, *changes.get("arguments", args))

    bound.arguments.update({name: changes.pop(name) for name in bound.arguments if name in changes})
    return partial(function, *bound.args, **changes)
