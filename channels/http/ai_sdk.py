"""The AI SDK's UI message stream, which `useChat` reads."""

from collections.abc import Container, Iterator
from typing import Any

from turnkeep.actors.api.session import Session
from turnkeep.actors.contracts.messages import File, Message, Usage
from turnkeep.actors.session.blobs import message_in
from turnkeep.channels.control.protocol import methods
from turnkeep.channels.control.protocol.wire import Json
from turnkeep.channels.http import retries
from turnkeep.channels.http.calls import Call
from turnkeep.channels.http.exchange import event as sse
from turnkeep.channels.http.intake import Verdict, decide, submit
from turnkeep.channels.http.lookups import has_turn, is_settled, latest_turn, opening_of
from turnkeep.channels.http.open_calls import Called, Paused, Returned
from turnkeep.channels.http.problems import invalid
from turnkeep.channels.http.progress import (
    Ended,
    Event,
    Progress,
    Restarted,
    Retracted,
    Said,
    Written,
    progress_of,
)
from turnkeep.channels.http.prompts import Prompt, optional, read_prompt, refuse_unsupported, required

# The client shows such a call, and does not run it.
RUN_HERE = {"providerExecuted": True}

# The client sends its verdicts only once every other call has an output. The real one replaces this.
NO_RESULT_YET = {"type": "tool-output-available", "output": "This call has no result yet.", **RUN_HERE}


async def send(call: Call) -> None:
    refuse_unsupported(call.body, {"tools": ()})
    session = call.peer.session(required(call.body, "id", str))
    messages = required(call.body, "messages", list)

    if verdicts := dict(_verdicts(messages[-1])):
        turn_id, approval_id = await decide(call, session, list(verdicts.values()))
        await _stream(call, await progress_of(session, turn_id, approval_id), verdicts)
        return

    prompt = await read_prompt(call, "messages", messages, is_copy=True)
    id = optional(messages[-1], "id", str)
    if id and await has_turn(session, id):
        await _refuse_rewriting(call, session, id, prompt)
    _, turn_id = await submit(call, prompt, session, id=id)
    await _stream(call, await progress_of(session, turn_id))


async def resume(call: Call, key: str) -> None:
    """A turn that has settled is replayed too, unless its end has been sent: the client may have half."""
    call.require(methods.ChatHistory)
    session = call.peer.session(key)
    turn_id = await latest_turn(session)
    if not turn_id or await retries.answered_at(session, turn_id):
        await call.exchange.send_whole(204)
    else:
        await _stream(call, await progress_of(session, turn_id))


async def _refuse_rewriting(call: Call, session: Session, turn_id: str, prompt: Prompt) -> None:
    """Such a request repeats a message's id, and would be given the old reply as if it were new."""
    if call.body.get("trigger") == "regenerate-message" and await is_settled(session, turn_id):
        raise invalid("trigger", "cannot be `regenerate-message`: this turn has ended. Send a new message.")

    core = call.peer.core
    stored = message_in(await core.journal.whole(session.key, await opening_of(session, turn_id)))
    if stored and stored.text.strip() != core.secrets.scrub(prompt.message.text).strip():
        raise invalid("messageId", "names a stored message, which cannot be edited. Send a new message.")


def _verdicts(message: Any) -> Iterator[tuple[str, Verdict]]:
    """Each with the id of its call."""
    match message:
        case {"role": "assistant", "parts": list(parts)}:
            for part in parts:
                match part:
                    case {
                        "state": "approval-responded",
                        "toolCallId": str(call_id),
                        "approval": {"id": str(id), "approved": bool(approved), **rest},
                    }:
                        yield call_id, Verdict(id, approved, optional(rest, "reason", str) or "")


async def _stream(call: Call, progress: Progress, answered: Container[str] = ()) -> None:
    """`answered` are the calls whose verdicts the client holds."""
    exchange, session, chunks = call.exchange, progress.session, _Chunks()

    async def take(event: Event) -> bool:
        if isinstance(event, Paused):
            pending = {approval.id for approval in (await session.status()).approvals}
            approvals = {id: called for id, called in event.approvals.items() if id in pending}
            event = Paused(approvals, tuple(called for called in event.open if called.id not in answered))
            if not (call.may_approve and event.approvals):
                return False
        await exchange.write("".join(map(sse, chunks.of(event))))
        return isinstance(event, Paused)

    exchange.headers["x-vercel-ai-ui-message-stream"] = "v1"
    await exchange.open_stream(lambda problem: sse({"type": "error", "errorText": str(problem)}))
    await exchange.write(sse({"type": "start", "messageId": f"{progress.turn_id}-reply"}))
    if await progress.follow(call, take) and not call.why_not(methods.ChatSend):
        await retries.keep_receipt(session, progress.turn_id)
    await exchange.close_stream(sse("[DONE]"))


class _Chunks:
    """A step is one stored message, and the results of its calls."""

    def __init__(self) -> None:
        self._texts = 0
        self._in_text = False
        self._in_step = False
        self._step_is_stored = False

    def of(self, event: Event) -> Iterator[Json]:
        match event:
            case Written(text):
                yield from self._enter_step()
                if not self._in_text:
                    self._texts, self._in_text = self._texts + 1, True
                    yield {"type": "text-start", "id": str(self._texts)}
                yield {"type": "text-delta", "id": str(self._texts), "delta": text}
            case Retracted() | Restarted():
                yield from self._retract()
            case Said():
                yield from self._enter_step()
                if self._in_text:
                    yield {"type": "text-end", "id": str(self._texts)}
                self._in_text, self._step_is_stored = False, True
            case Called():
                yield _input(event)
            case Returned(called, denied=True):
                yield {"type": "tool-output-denied", "toolCallId": called.id}
            case Returned(called, result):
                kind, name = ("error", "errorText") if result.error else ("available", "output")
                yield {"type": f"tool-output-{kind}", "toolCallId": called.id, name: result.text, **RUN_HERE}
                for file in result.content:
                    if isinstance(file, File):
                        url = f"data:{file.media_type};base64,{file.data}"
                        yield {"type": "file", "mediaType": file.media_type, "url": url}
            case Paused(approvals, calls):
                yield from self._retract()
                for called in calls:
                    if called not in approvals.values():
                        yield {**NO_RESULT_YET, "toolCallId": called.id}
                for id, called in approvals.items():
                    yield _input(called)
                    yield {"type": "tool-approval-request", "approvalId": id, "toolCallId": called.id}
                yield from self._leave_step()
                yield {"type": "finish", "finishReason": "tool-calls"}
            case Ended(usage=usage, notice=None):
                yield from self._leave_step()
                yield {"type": "finish", "finishReason": "stop", "messageMetadata": {"usage": _usage(usage)}}
            case Ended(notice=Message() as notice):
                yield from self._retract()
                yield {"type": "error", "errorText": notice.text}

    def _enter_step(self) -> Iterator[Json]:
        if self._step_is_stored:
            yield from self._leave_step()
        if not self._in_step:
            self._in_step = True
            yield {"type": "start-step"}

    def _leave_step(self) -> Iterator[Json]:
        if self._in_step:
            self._in_step = self._step_is_stored = False
            yield {"type": "finish-step"}

    def _retract(self) -> Iterator[Json]:
        if self._in_text:
            self._in_text = False
            yield {"type": "reset-step"}


def _input(called: Called) -> Json:
    call = {"toolCallId": called.id, "toolName": called.call.name, "input": called.input}
    return {"type": "tool-input-available", **call, **RUN_HERE}


def _usage(usage: Usage) -> Json:
    return {
        "inputTokens": usage.total - usage.output,
        "outputTokens": usage.output,
        "totalTokens": usage.total,
    }
