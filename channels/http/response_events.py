"""A turn's progress as a Response and its stream of events.

A client resumes from an event's number, perhaps on another gateway, and streamed text is not stored. So a
number says where in the turn its event is. Each stored message and each restart begins a *stage*, with a
range of numbers of its own, and within a stage a piece of text counts for its length.
"""

from turnkeep.actors.contracts.messages import Message, Usage
from turnkeep.actors.session.draft import derive_id
from turnkeep.channels.control.protocol.wire import Json
from turnkeep.channels.http.exchange import event as sse
from turnkeep.channels.http.open_calls import Called, Paused, Returned
from turnkeep.channels.http.problems import Problem
from turnkeep.channels.http.progress import (
    Ended,
    Event,
    Restarted,
    Retracted,
    Said,
    Written,
)
from turnkeep.channels.http.response_ids import ResponseId

STAGE = 10**8
CLOSING_EVENTS = 10
"""A stage's first numbers are kept for the events that close the text of the stage before."""

SERVER_LABEL = "turnkeep"
WITHDRAWN = "\n\n[The text above was interrupted, and is withdrawn.]\n\n"


class ResponseEvents:
    def __init__(self, id: ResponseId, created_at: float, *, pauses: bool, cursor: int = -1) -> None:
        """With `pauses`, the response ends at a wait for approvals. Events up to `cursor` are left out."""
        self.response = _empty_response(id, created_at)
        self.ending: Paused | Ended | None = None
        self._pauses = pauses
        self._cursor = cursor
        self._events: list[Json] = []
        self._number = -1
        self._items: list[Json] = []
        self._calls: dict[str, int] = {}
        """Where the calls that are open are among the items."""
        self._text: list[str] | None = None
        """The pieces of the message that is being written, if there is one."""
        self._text_index = 0
        self._is_void = False
        self._retractions = 0

        self._emit("created", response=dict(self.response))
        self._emit("in_progress", response=dict(self.response))

    def add(self, event: Event) -> None:
        match event:
            case Written(text):
                self._write(text)
            case Retracted():
                self._is_void = True
            case Restarted():
                self._end_stage(None)
            case Said(text):
                self._end_stage(text)
            case Called():
                self._open_call(event)
            case Returned(called, result):
                self._close_call(called, _result_fields(result))
            case Paused() if self._pauses:
                self._pause(event)
            case Ended():
                self._end(event)

    def take_events(self) -> str:
        events, self._events = self._events, []
        return "".join(sse(event, event["type"]) for event in events)

    def snapshot(self) -> Json:
        """Text that was withdrawn is left out, because the SDKs would count it into `output_text`."""
        kept = [item for item in self._items if item["type"] != "message" or item["status"] == "completed"]
        return self.response | {"output": kept}

    def error_event(self, problem: Problem) -> str:
        """It takes no number of its own, so a client can resume from it. The SDKs raise on its `error`."""
        fields = problem.to_json()
        number = max(self._number, self._cursor)
        return sse(fields | {"type": "error", "error": fields, "sequence_number": number}, "error")

    def _emit(self, kind: str, *, width: int = 1, **fields: object) -> None:
        self._number += width
        if self._number > self._cursor:
            self._events.append({"type": f"response.{kind}", "sequence_number": self._number, **fields})

    def _add_item(self, item: Json) -> int:
        self._items.append(item)
        self._emit("output_item.added", output_index=len(self._items) - 1, item=item)
        return len(self._items) - 1

    def _finish_item(self, index: int, fields: Json) -> None:
        self._items[index] = self._items[index] | fields
        self._emit("output_item.done", output_index=index, item=self._items[index])

    def _emit_of_text(self, kind: str, width: int = 1, **fields: object) -> None:
        place = {
            "item_id": self._items[self._text_index]["id"],
            "output_index": self._text_index,
            "content_index": 0,
        }
        self._emit(kind, width=width, **place, **fields)

    def _open_text(self) -> list[str]:
        if self._text is None:
            self._text = []
            id = f"msg_{derive_id(self.response['id'], self._number // STAGE, self._retractions)}"
            self._text_index = self._add_item(
                {"type": "message", "id": id, "role": "assistant", "status": "in_progress", "content": []}
            )
            self._emit_of_text("content_part.added", part=_part(""))
        return self._text

    def _write(self, text: str) -> None:
        if self._is_void:
            self._retract()

        self._open_text().append(text)
        seen = max(self._cursor - self._number, 0)
        self._emit_of_text("output_text.delta", len(text), delta=text[seen:], logprobs=[])

    def _retract(self) -> None:
        """Withdraw text without ending the stage.

        The log does not record this. So the numbers jump to the stage's second half, which no replay reaches.
        """
        self._number = max(self._number, self._number // STAGE * STAGE + STAGE // 2)
        self._close_text(None)
        self._retractions += 1

    def _close_text(self, text: str | None) -> None:
        """None withdraws what was sent. A last delta says so, for a client that only joins deltas."""
        status = "completed"
        if self._text is not None and text is None:
            self._emit_of_text("output_text.delta", delta=WITHDRAWN, logprobs=[])
            text, status = "".join([*self._text, WITHDRAWN]), "incomplete"
        if self._text is not None and text is not None:
            self._emit_of_text("output_text.done", text=text, logprobs=[])
            self._emit_of_text("content_part.done", part=_part(text))
            self._finish_item(self._text_index, {"status": status, "content": [_part(text)]})
        self._text, self._is_void = None, False

    def _end_stage(self, text: str | None) -> None:
        """`text` is the stored message's, if the stage has come to one."""
        next_stage = (self._number // STAGE + 1) * STAGE
        if self._number < self._cursor < next_stage:
            # The client has seen streamed text that was never stored. Withdraw it, and send the stored text.
            self._open_text()
            if self._cursor % STAGE >= STAGE // 2:
                self._retract()
                self._open_text()
            self._number, self._is_void = max(self._number, self._cursor), True
            if text:
                self._write(text)

        self._number = next_stage
        self._close_text(None if self._is_void else text)
        self._number, self._retractions = next_stage + CLOSING_EVENTS, 0

    def _open_call(self, called: Called) -> None:
        item = {"type": "mcp_call", "id": called.id, "status": "in_progress", **_call_fields(called)}
        self._calls[called.id] = self._add_item(item)

    def _close_call(self, called: Called, fields: Json) -> None:
        if called.id not in self._calls:
            self._open_call(called)
        self._finish_item(self._calls.pop(called.id), fields)

    def _leave_calls(self) -> None:
        while self._calls:
            self._finish_item(self._calls.popitem()[1], {"status": "incomplete"})

    def _pause(self, pause: Paused) -> None:
        self._end_stage(None)
        for id, called in pause.approvals.items():
            self._close_call(called, {"status": "incomplete", "approval_request_id": id})
            self._finish_item(
                self._add_item({"type": "mcp_approval_request", "id": id, **_call_fields(called)}), {}
            )

        self._leave_calls()
        self.ending = pause
        self.response |= {"status": "completed", "usage": _usage(Usage())}
        self._emit("completed", response=self.snapshot())

    def _end(self, ended: Ended) -> None:
        message, self.ending = ended.notice, ended
        self._end_stage(None)
        self._leave_calls()
        self.response["usage"] = _usage(ended.usage)
        if message is None:
            self.response |= {"status": "completed", "completed_at": int(ended.at)}
            self._emit("completed", response=self.snapshot())
        else:
            status = "cancelled" if message.status == "aborted" else "failed"
            self.response |= {"status": status, "error": {"code": "server_error", "message": message.text}}
            self._emit("failed", response=self.snapshot())


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _call_fields(called: Called) -> Json:
    """The gateway runs its tools, as OpenAI runs MCP tools. A client would run a `function_call`."""
    return {"server_label": SERVER_LABEL, "name": called.call.name, "arguments": called.call.arguments}


def _result_fields(result: Message) -> Json:
    if result.error:
        return {"status": "failed", "error": {"type": "mcp_tool_execution_error", "content": result.text}}
    return {"status": "completed", "output": result.text}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.total - usage.output,
        "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total,
    }


def _empty_response(id: ResponseId, created_at: float) -> Json:
    return {
        "id": str(id),
        "object": "response",
        "created_at": int(created_at),
        "completed_at": None,
        "status": "in_progress",
        "model": id.model,
        "conversation": {"id": id.key},
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "instructions": None,
        "temperature": None,
        "top_p": None,
        "store": True,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "text": {"format": {"type": "text"}},
        "metadata": {},
    }
