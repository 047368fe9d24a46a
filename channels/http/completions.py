"""OpenAI's chat completions, and its list of models."""

from typing import Any

from turnkeep.actors.contracts.messages import Usage
from turnkeep.channels.control.protocol.wire import Json
from turnkeep.channels.http import problems, retries
from turnkeep.channels.http.calls import Call
from turnkeep.channels.http.exchange import event as sse
from turnkeep.channels.http.intake import submit
from turnkeep.channels.http.problems import Problem
from turnkeep.channels.http.progress import (
    Event,
    Progress,
    Restarted,
    Retracted,
    Said,
    Written,
    continuation,
    progress_of,
)
from turnkeep.channels.http.prompts import (
    DEFAULT_MODEL,
    model_name,
    optional,
    read_prompt,
    refuse_unsupported,
    required,
)
from turnkeep.channels.http.response_ids import ResponseId

UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "tools": (),
    "functions": (),
    "tool_choice": ("auto",),
    "function_call": ("auto",),
    "web_search_options": (),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "audio": (),
    "n": (1,),
    "stop": (),
    "logit_bias": (),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "moderation": (),
}

WITHDRAWN = (
    "The model started its answer again, so the text that you have is void. The turn goes on. "
    "Its reply will be at /v1/responses/{id}"
)


async def list_models(call: Call) -> None:
    names = call.agents or [DEFAULT_MODEL]
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "turnkeep"} for name in names]
    await call.exchange.send_json({"object": "list", "data": models})


async def create(call: Call) -> None:
    body, key = call.body, call.header("x-session-key")
    refuse_unsupported(body, UNSUPPORTED)
    streams, model = optional(body, "stream", bool), model_name(call)
    with_usage = (optional(body, "stream_options", dict) or {}).get("include_usage")
    prompt = await read_prompt(call, "messages", required(body, "messages", list), is_copy=True)

    session, turn_id = await submit(call, prompt, call.peer.session(key) if key else None)
    progress = await progress_of(session, turn_id)
    id = call.exchange.headers["x-request-id"] = str(ResponseId(session.key, turn_id, model))
    heading = {"id": id, "created": int(progress.opening.at), "model": model}

    if streams:
        await _stream(call, progress, heading | {"object": "chat.completion.chunk"}, bool(with_usage))
    else:
        await _send_whole(call, progress, heading | {"object": "chat.completion"})


async def _send_whole(call: Call, progress: Progress, heading: Json) -> None:
    texts: list[str] = []

    async def take(event: Event) -> bool:
        if isinstance(event, Said) and event.text.strip():
            texts.append(event.text)
        return False

    ended = await progress.follow(call, take)
    assert ended
    message = {"role": "assistant", "content": "\n\n".join(texts), "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    completion = heading | {"choices": [choice], "usage": _usage(ended.usage)}
    await retries.send_answer(call, progress, completion, ended.notice)


async def _stream(call: Call, progress: Progress, heading: Json, with_usage: bool) -> None:
    exchange, text = call.exchange, _GrowingText(heading["id"])

    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        return sse(heading | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    async def take(event: Event) -> bool:
        if more := text.add(event):
            await exchange.write(chunk({"content": more}))
        return False

    await exchange.open_stream(lambda problem: sse({"error": problem.to_json()}))
    await exchange.write(chunk({"role": "assistant", "content": ""}))
    await retries.note_answer(call, progress)

    ended = await progress.follow(call, take)
    assert ended
    if ended.notice:
        raise problems.of_notice(ended.notice)
    usage = sse(heading | {"choices": [], "usage": _usage(ended.usage)}) if with_usage else ""
    await exchange.close_stream(chunk({}, "stop") + usage + sse("[DONE]"))


class _GrowingText:
    """This protocol cannot take text back. It goes on only if a new attempt repeats what was sent."""

    def __init__(self, id: str) -> None:
        self._withdrawn = Problem("WITHDRAWN", WITHDRAWN.format(id=id))
        self._sent: list[str] = []
        """What has been sent of the message that is being written."""
        self._again: str | None = None
        """A new attempt's text, until it has caught up with what was sent."""
        self._gap = ""

    def add(self, event: Event) -> str:
        """The text to send now."""
        match event:
            case Retracted() | Restarted() if self._sent:
                self._again = ""
            case Written(text):
                return self._send(text if self._again is None else self._catch_up(self._again + text))
            case Said() if self._again is not None:
                raise self._withdrawn
            case Said() if self._sent:
                self._sent, self._gap = [], "\n\n"
        return ""

    def _catch_up(self, again: str) -> str:
        sent = "".join(self._sent)
        rest = continuation(sent, again)
        if rest is None and continuation(again, sent) is None:
            raise self._withdrawn
        self._again = again if rest is None else None
        return rest or ""

    def _send(self, text: str) -> str:
        if not text:
            return ""
        gap, self._gap = self._gap, ""
        self._sent.append(text)
        return gap + text


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.total - usage.output,
        "completion_tokens": usage.output,
        "total_tokens": usage.total,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read},
    }
