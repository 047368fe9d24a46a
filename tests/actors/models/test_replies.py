"""What each provider's stream becomes."""

import json

import pytest

from tests.support.histories import ask, assistant, tool
from tests.support.providers import Call, FakeProvider, Raw, Say
from turnkeep.actors.contracts.messages import Text, Thinking, ToolCall, Usage
from turnkeep.actors.contracts.model import ModelError
from turnkeep.actors.models.conformance import user
from turnkeep.actors.models.remote import MOST_MESSAGES_ON_THE_LOOP

only_openai = pytest.mark.parametrize("provider", ["openai"])
only_anthropic = pytest.mark.parametrize("provider", ["anthropic"])

AT_THE_LIMIT = {"openai": "length", "anthropic": "max_tokens", "responses": "max_output_tokens"}


def data(*events):
    return [f"data: {json.dumps(event)}\n\n".encode() for event in events]


def chunks(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    return data(*({"choices": [choice]} for choice in choices))


def fragment(arguments, name=None, id=None, index=0):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


async def test_text_thinking_parallel_calls_and_usage(fake):
    calls = [Call("weather", {"city": "Oslo"}, "a"), Call("unknown", "{not json", "b"), Call("now", "", "c")]
    fake.script(Say("Let me look.", calls, thinking="Hm.", cached_tokens=7))
    pieces = []

    reply = await ask(fake.model(), on_text=pieces.append)

    assert pieces == ["Let ", "me ", "look."]
    assert reply.content[0].thinking == "Hm."
    assert reply.content[1].text == "Let me look."
    assert reply.content[2:] == (
        ToolCall("a", "weather", '{"city": "Oslo"}'),
        ToolCall("b", "unknown", "{not json"),
        ToolCall("c", "now", "{}"),
    )
    assert (reply.usage, reply.truncated) == (Usage(input=10, output=5, cache_read=7), False)


async def test_an_empty_reply_is_returned_as_it_is(fake):
    fake.script(Say())

    assert (await ask(fake.model())).content == ()


async def test_a_call_cut_before_its_arguments_is_dropped(fake, provider):
    fake.script(Say("So", [Call("delete", "")], stop=AT_THE_LIMIT[provider]))

    reply = await ask(fake.model())

    assert ([block.text for block in reply.content], reply.truncated) == (["So"], True)


async def test_a_filtered_reply_is_refused(fake, provider):
    fake.script(Say("So", stop="refusal" if provider == "anthropic" else "content_filter"))

    with pytest.raises(ModelError, match="content filter") as failure:
        await ask(fake.model())
    assert (failure.value.kind, failure.value.objection) == ("refused", True)


@pytest.mark.parametrize("cut", [{"thinking": "Hm"}, {"text": "<think>Hm"}, {"calls": [Call("f", '{"a')]}])
async def test_a_reply_that_the_limit_cut_comes_back_with_its_usage(fake, provider, cut):
    fake.script(Say(**cut, stop=AT_THE_LIMIT[provider]))

    reply = await ask(fake.model())

    assert (len(reply.content), reply.truncated, reply.usage) == (1, True, Usage(10, 5))


@only_openai
@pytest.mark.parametrize("size", [1, 2, 5, 100])
@pytest.mark.parametrize(
    ("content", "thinking", "answer"),
    [
        ("<think>\nIs 1 < 2?\n</think>\n\nYes.", "Is 1 < 2?", "Yes."),
        ("\n <think>Hm.</think>Write </think> last.", "Hm.", "Write </think> last."),
        ("<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("<think>Never closed </thi", "Never closed </thi", ""),
        ("Use <think>a</think> for that.", "", "Use <think>a</think> for that."),
        ("`<think>` is a tag.", "", "`<think>` is a tag."),
        (" <thinker>", "", " <thinker>"),
        ("<thi", "", "<thi"),
    ],
)
async def test_a_think_tag_is_thinking_only_at_the_start(fake, size, content, thinking, answer):
    fake.script(Raw(chunks(*({"content": content[at : at + size]} for at in range(0, len(content), size)))))
    pieces = []

    reply = await ask(fake.model(), on_text=pieces.append)

    assert reply.content == (Thinking(thinking),) * bool(thinking) + (Text(answer),) * bool(answer)
    assert "".join(pieces) == answer


ONE, TWO = '{"n": 1}', '{"n": 2}'
TWO_CALLS = {
    "index 0": [fragment(ONE, "f", "a"), fragment(TWO, "f", "b")],
    "no ids": [fragment(ONE, "f"), fragment("", "f"), fragment(TWO)],
    "one id": [fragment(ONE, "f", "a"), fragment(TWO, "f", "a")],
    "no index": [fragment(ONE, "f", "a", None), fragment(TWO, "f", "b", None)],
    "objects": [fragment({"n": 1}, "f", "a"), fragment({"n": 2}, "f", "b")],
    "interleaved": [fragment("", "f", "a"), fragment("", "f", "b", 1), fragment(ONE), fragment(TWO, index=1)],
    "by id": [fragment("", "f", "a"), fragment("", "f", "b"), fragment(ONE, id="a"), fragment(TWO, id="b")],
    "repeated name": [fragment('{"n"', "f", "a"), fragment(": 1}", "f", "a"), fragment(TWO, "f", "b")],
    "fresh ids": [fragment('{"n"', "f", "a"), fragment(": 1}", id="x"), fragment(TWO, "f", "b")],
}


@only_openai
@pytest.mark.parametrize("style", TWO_CALLS)
async def test_calls_are_kept_apart_however_a_server_numbers_them(fake, style):
    fake.script(Raw(chunks(*TWO_CALLS[style], finish="stop")))

    reply = await ask(fake.model())

    assert [(call.name, call.arguments) for call in reply.content] == [("f", ONE), ("f", TWO)]
    assert reply.content[0].id != reply.content[1].id


@only_openai
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_framing_does_not_matter(fake, newline):
    text = 'data:{"choices":\ndata: [{"delta":{"content":"é\u2028"}}]}\n\n: keep-alive\n\n'.encode()
    stream = b"\xef\xbb\xbf" + text + b"".join(chunks({"content": "\ud83d"}, {"content": "\ude42"})).rstrip()
    fake.script(Raw([bytes([byte]) for byte in stream.replace(b"\n", newline)]))
    pieces = []

    reply = await ask(fake.model(), on_text=pieces.append)

    assert (reply.content, pieces) == ((Text("é\u2028🙂"),), ["é\u2028", "🙂"])


async def test_a_server_that_does_not_stream_is_understood(fake, provider):
    body = {
        "openai": {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]},
        "anthropic": {
            "type": "message",
            "content": [{"type": "text", "text": "Hi"}],
            "stop_reason": "end_turn",
        },
        "responses": {
            "object": "response",
            "status": "completed",
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}],
        },
    }[provider]
    fake.script(Raw([json.dumps(body).encode()], headers={"content-type": "application/json"}))

    assert (await ask(fake.model())).content == (Text("Hi"),)


@only_openai
async def test_the_signatures_of_openrouter_and_gemini_go_back_whole(fake, monkeypatch):
    def thought(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    call = fragment("{}", "weather", "a")
    call["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "G"}}
    fake.script(Raw(chunks(thought(text="H"), thought(text="m."), thought(signature="S"), call)))
    reply = assistant(*(await ask(fake.model())).content, model=fake.name)

    monkeypatch.setattr("tests.support.providers.openai_service.check", lambda request: None)
    await ask(fake.model(), user("Hi"), reply, tool("a", "rain"))

    returned = fake.requests[-1].body["messages"][2]
    assert returned["reasoning_details"] == thought(text="Hm.", signature="S")["reasoning_details"]
    assert returned["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "G"}}


@only_anthropic
async def test_redacted_thinking_is_kept_and_unknown_blocks_are_skipped(fake):
    blocks = [
        {"type": "redacted_thinking", "data": "R"},
        {"type": "text", "text": "One"},
        {"type": "server_tool_use", "id": "a", "name": "web_search"},
        {"type": "text", "text": "Two"},
    ]
    starts = [{"type": "content_block_start", "index": i, "content_block": b} for i, b in enumerate(blocks)]
    delta = {"type": "content_block_delta", "index": 2, "delta": {"type": "input_json_delta"}}
    fake.script(Raw(data(*starts, delta, {"type": "new_event"}, {"type": "message_stop"})))
    pieces = []

    reply = await ask(fake.model(), on_text=pieces.append)

    assert reply.content == (Thinking("", "R", redacted=True), Text("One"), Text("Two"))
    assert "".join(pieces) == assistant(*reply.content).text


async def test_an_error_in_on_text_is_not_taken_for_the_providers():
    with FakeProvider() as fake, pytest.raises(ZeroDivisionError):
        await ask(fake.model(), on_text=lambda text: 1 / 0)


@only_anthropic
async def test_a_reply_that_missed_its_schema_is_discarded(fake):
    fake.script(Say(calls=[Call("delete")], stop="schema_enforcement_failed"))

    with pytest.raises(ModelError, match="schema") as failure:
        await ask(fake.model())
    assert failure.value.kind == "transient"


@only_anthropic
async def test_a_signature_that_comes_twice_is_not_doubled(fake):
    start = {"type": "content_block_start", "content_block": {"type": "thinking", "signature": "S"}}
    delta = {"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": "S"}}
    fake.script(Raw(data(start, delta, {"type": "message_stop"})))

    assert (await ask(fake.model())).content == (Thinking("", "S"),)


@only_openai
async def test_a_signature_that_comes_after_the_call_still_goes_back(fake, monkeypatch):
    signed = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "S"}]}
    fake.script(Raw(chunks(fragment("{}", "weather", "a"), signed)))
    reply = assistant(*(await ask(fake.model())).content, model=fake.name)

    monkeypatch.setattr("tests.support.providers.openai_service.check", lambda request: None)
    await ask(fake.model(), user("Hi"), reply, tool("a", "rain"))

    assert fake.requests[-1].body["messages"][2]["reasoning_details"] == signed["reasoning_details"]


@only_openai
async def test_a_whole_message_needs_no_finish_reason(fake):
    body = json.dumps({"choices": [{"message": {"content": "Hi"}}]})
    fake.script(Raw([body.encode()], headers={"content-type": "application/json"}))

    assert (await ask(fake.model())).content == (Text("Hi"),)


async def test_a_history_too_long_for_the_event_loop_arrives_whole(fake):
    words = [str(number) for number in range(MOST_MESSAGES_ON_THE_LOOP + 1)]

    await ask(fake.model(), *map(user, words))

    assert fake.requests[0].words == words
