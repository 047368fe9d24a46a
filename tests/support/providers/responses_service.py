"""OpenAI's Responses API. It stores nothing, so it knows no item by its id alone."""

import base64
import json

from tests.support.providers import openai_service
from tests.support.providers.rules import check_fields, check_media, check_name, check_tools, require

BASE_PATH = "/v1"
PATH = "/v1/responses"

OPTIONS = """
    include instructions max_output_tokens max_tool_calls metadata parallel_tool_calls prompt_cache_key
    prompt_cache_options prompt_cache_retention reasoning safety_identifier service_tier store stream
    stream_options temperature text tool_choice tools top_logprobs top_p truncation user
"""
NESTED_OPTIONS = {
    "reasoning": "effort summary",
    "text": "format verbosity",
    "stream_options": "include_obfuscation",
}

key_of = openai_service.key_of
error = openai_service.error


def seal(model, id):
    return base64.b64encode(f"{model} {id}".encode()).decode()


def check(request):
    body = request.body
    _check_options(body)

    if "tools" in body:
        for tool in body["tools"]:
            check_fields(tool, required="type name parameters", optional="description strict")
        check_tools(body["tools"], schema_field="parameters")

    items = body["input"]
    require(items, "One of 'input' or 'previous_response_id' must be provided.")
    ids = [item["id"] for item in items if "id" in item]
    require(len(set(ids)) == len(ids), "Duplicate item found. Remove duplicate items from your input.")

    unanswered = []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item.get("type", "message"):
            case "message":
                _check_message(item)
            case "reasoning":
                _check_reasoning(item, following, body["model"])
            case "function_call":
                _check_call(item)
                unanswered.append(item["call_id"])
            case "function_call_output":
                check_fields(item, required="type call_id output", optional="id status")
                require(item["call_id"] in unanswered, "No tool call found for function call output.")
                unanswered.remove(item["call_id"])
            case kind:
                require(False, f"Invalid value: '{kind}'.")
    require(not unanswered, f"No tool output found for function call {unanswered}.")


def _check_options(body):
    check_fields(body, required="model input", optional=OPTIONS)
    for name, fields in NESTED_OPTIONS.items():
        check_fields(body.get(name, {}), required="", optional=fields)

    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': expected a value >= 16.")
    require(len(body.get("prompt_cache_key", "")) <= 64, "Invalid 'prompt_cache_key': string too long.")

    match body.get("text"):
        case {"format": {"type": "json_schema"} as format}:
            check_fields(format, required="type name schema", optional="description strict")
    match body.get("tool_choice"):
        case {"type": "function"} as choice:
            check_fields(choice, required="type name")
        case {"type": "allowed_tools"} as choice:
            check_fields(choice, required="type mode tools")
    require(
        body.get("tools") or body.get("tool_choice", "auto") in ("auto", "none"),
        "Tool choice must be specified with 'tools' parameter.",
    )


def _check_message(item):
    assistant = item["role"] == "assistant"
    check_fields(item, required="role content", optional="type id status" + " phase" * assistant)
    require(item["role"] in ("system", "developer", "user", "assistant"), "Invalid value for 'role'.")
    require(item.get("phase") in (None, "commentary", "final_answer"), "Invalid value for 'phase'.")

    for part in () if isinstance(item["content"], str) else item["content"]:
        match assistant, part:
            case (True, {"type": "output_text", "text": str()}) | (True, {"type": "refusal"}):
                pass
            case False, {"type": "input_text", "text": str()}:
                check_fields(part, required="type text", optional="prompt_cache_breakpoint")
            case False, {"type": "input_image", "image_url": str(url)}:
                check_media(*openai_service.data_url(url), family="image")
            case False, {"type": "input_file", "filename": str(), "file_data": str(url)}:
                check_media(*openai_service.data_url(url), family="application")
            case _:
                require(False, f"Invalid value: '{part['type']}'.")


def _check_reasoning(item, following, model):
    check_fields(item, required="type id summary", optional="content encrypted_content status")
    id = item["id"]

    require(not item.get("content"), "Invalid 'content': array too long. Expected maximum length 0.")
    require(
        item.get("encrypted_content"),
        f"Item with id '{id}' not found. Items are not persisted when `store` is set to false.",
    )
    require(
        item["encrypted_content"] == seal(model, id),
        f"The encrypted content for item {id} could not be verified.",
    )
    require(
        following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant",
        f"Item '{id}' of type 'reasoning' was provided without its required following item.",
    )


def _check_call(item):
    check_fields(item, required="type call_id name arguments", optional="id status")
    check_name(item["name"])
    require(1 <= len(item["call_id"]) <= 64, "Invalid 'call_id': expected 1 to 64 characters.")
    require(item.get("id", "fc").startswith("fc"), "Invalid 'id': expected an ID that begins with 'fc'.")
    require(isinstance(item["arguments"], str), "Invalid type for 'arguments': expected a string.")


def frame(event):
    event = event if "type" in event else {"type": "error", **event}
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def stream(say, request, number):
    """The frames before the halfway point, and those after it. `say.stop` says why it is incomplete."""
    output = _Output(request.body["model"], number)
    output.emit("created", response=output.response("in_progress"))

    if say.thinking:
        output.reason(say.thinking)
    halfway = output.write(say) if say.text else len(output.frames)
    for index, call in enumerate(say.calls):
        output.call(call, f"call_{number}_{index}" if call.id is None else call.id)

    status = "incomplete" if say.stop else "completed"
    details = {"reason": say.stop} if say.stop else None
    output.emit(status, response=output.response(status, incomplete_details=details, usage=_usage(say)))
    return output.frames[:halfway], output.frames[halfway:]


class _Output:
    def __init__(self, model, number):
        self.frames = []
        self._model = model
        self._number = number
        self._items = []

    def emit(self, kind, **fields):
        self.frames.append(frame({"type": f"response.{kind}", "sequence_number": len(self.frames), **fields}))

    def response(self, status, **fields):
        head = {"id": f"resp_{self._number}", "object": "response", "created_at": 1, "model": self._model}
        settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return {**head, **settings, "status": status, "error": None, "output": self._items, **fields}

    def reason(self, text):
        # The content that an item starts with is not yet whole.
        item, place = self._add("rs", type="reasoning", summary=[], encrypted_content="gAAA")
        part, place = {"type": "summary_text", "text": text}, {**place, "summary_index": 0}

        self.emit("reasoning_summary_part.added", **place, part={**part, "text": ""})
        self.emit("reasoning_summary_text.delta", **place, delta=text)
        self.emit("reasoning_summary_text.done", **place, text=text)
        self.emit("reasoning_summary_part.done", **place, part=part)
        self._end(item, summary=[part], encrypted_content=seal(self._model, item["id"]))

    def write(self, say):
        """Returns the number of frames before the halfway point."""
        phase = "commentary" if say.calls else "final_answer"
        item, place = self._add(
            "msg", type="message", role="assistant", status="in_progress", content=[], phase=phase
        )
        part = {"type": "output_text", "text": say.text, "annotations": []}
        place = {**place, "content_index": 0}
        early, late = say.halves

        self.emit("content_part.added", **place, part={**part, "text": ""})
        halfway = len(self.frames) + len(early)
        for word in early + late:
            self.emit("output_text.delta", **place, delta=word, logprobs=[])

        self.emit("output_text.done", **place, text=say.text, logprobs=[])
        self.emit("content_part.done", **place, part=part)
        self._end(item, status="completed", content=[part])
        return halfway

    def call(self, call, id):
        item, place = self._add(
            "fc", type="function_call", status="in_progress", call_id=id, name=call.name, arguments=""
        )
        for fragment in call.fragments:
            self.emit("function_call_arguments.delta", **place, delta=fragment)

        arguments = "".join(call.fragments)
        self.emit("function_call_arguments.done", **place, name=call.name, arguments=arguments)
        self._end(item, status="completed", arguments=arguments)

    def _add(self, prefix, **fields):
        index = len(self._items)
        item = {"id": f"{prefix}_{self._number}_{index}", **fields}
        self.emit("output_item.added", output_index=index, item=item)
        return item, {"item_id": item["id"], "output_index": index}

    def _end(self, item, **fields):
        self.emit("output_item.done", output_index=len(self._items), item=item | fields)
        self._items.append(item | fields)


def _usage(say):
    prompt = say.input_tokens + say.cached_tokens
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": say.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": say.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + say.output_tokens,
    }
