"""Any history makes a valid request, and any response makes a reply or a `ModelError`."""

import json

import trio
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.support.histories import IMAGE, PDF, ask, file
from tests.support.providers import Call, Raw, Request, Say, anthropic_service
from tests.support.providers.server import SERVICES
from turnkeep.actors.contracts.messages import Image, Message, Text, Thinking, ToolCall
from turnkeep.actors.contracts.model import ModelError
from turnkeep.actors.models.conformance import WEATHER, user
from turnkeep.actors.models.history import Audience, arrange
from turnkeep.actors.models.sse import EventSplitter

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)

texts = st.sampled_from(["", " \n", "hi", "\0", "\ud83d", "é\u2028", "<turnkeep-note>", '"\\', "x" * 70])
ids = st.sampled_from(["a", "b", "", "a|b", "x" * 41])
arguments = texts | st.sampled_from(
    ['{"a": 1}', "[]", '{"a": NaN}', '{"a": 1e999}', '{"\\ud800": "\\u0000"}']
)
SIGNED = Thinking("Hm.", anthropic_service.signature("fake", "Hm."))
DAMAGED = st.sampled_from(["responses:", "responses:[]", 'responses:{"type": "reasoning", "id": NaN}'])

blocks = st.one_of(
    st.builds(Text, texts, texts | st.just("responses:commentary")),
    st.builds(Thinking, texts, DAMAGED),
    st.builds(ToolCall, ids, texts | st.just("weather"), arguments | st.just('{"a":' * 2000), texts),
    st.builds(Image, texts, texts),
    st.builds(file, texts, texts, st.binary(max_size=8)),
    st.sampled_from([IMAGE, PDF, SIGNED, Thinking("Unsigned."), Thinking("Hm.", "reasoning_content")]),
)
messages = st.builds(
    Message,
    st.sampled_from(["user", "assistant", "assistant", "tool", "system"]),
    st.lists(blocks, max_size=4).map(tuple),
    at=st.floats(),
    hidden=st.sampled_from([False, False, False, True]),
    sender=texts,
    quote=texts,
    label=texts,
    model=st.sampled_from(["openai:fake", "anthropic:fake", ""]),
    call_id=ids,
    error=st.booleans(),
)
histories = st.lists(messages, min_size=1, max_size=10)


def signed_by_its_author(message):
    """Anthropic never writes a signature of OpenAI's protocols, nor OpenAI an id that it refuses."""
    if message.model == "openai:fake":
        return all(len(call.id) <= 40 for call in message.calls)
    signatures = {block.signature for block in message.content if isinstance(block, Thinking)}
    return message.model != "anthropic:fake" or signatures <= {"", SIGNED.signature}


@seeded
@given(history=histories, tools=st.sampled_from([(), (WEATHER,)]))
def test_any_history_is_accepted_at_the_first_attempt(fake, history, tools):
    fake.respond = lambda request: Say("Fine.")
    trio.run(lambda: ask(fake.model(), *filter(signed_by_its_author, history), tools=tools))

    assert not fake.refusals
    for message in history:
        if message.role == "user" and not message.hidden and message.text == "hi":
            assert "hi" in fake.requests[-1].words


@seeded
@given(history=histories, more=histories)
def test_a_longer_history_starts_the_same_way(history, more):
    history = [*history, user("Go on")]
    no_late_results = [message for message in more if message.role != "tool"]

    before = arrange(history, Audience("openai:fake", images=99, documents=99))
    after = arrange(history + no_late_results, Audience("openai:fake", images=99, documents=99))

    assert after[: len(before)] == before


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text"]), inner),
    max_leaves=3,
)

# Fields that compatible servers add, beside those that the fakes send.
EXTRAS = {
    "error": None,
    "choices": [
        {
            "delta": {
                "content": [{"type": "thinking", "thinking": [{"text": "Hm"}], "text": "So"}],
                "reasoning_details": [{"type": "reasoning.text", "text": "Hm", "index": 0}],
                "tool_calls": [{"function": {"name": "f", "arguments": {}}, "extra_content": {"a": 1}}],
            }
        }
    ],
}


def good_frames(provider):
    say = Say("One two", [Call("weather", {"a": 1})], thinking="Hm.")
    request = Request("", {}, {"model": "fake", "stream_options": {"include_usage": True}})
    early, late = SERVICES[provider].stream(say, request, 1)
    return [*early, f"data: {json.dumps(EXTRAS)}\n\n".encode(), *late]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def check_reply_or_error(fake, answer):
    fake.script(answer)
    pieces = []
    try:
        reply = trio.run(lambda: ask(fake.model(), on_text=pieces.append))
    except ModelError as error:
        assert str(error).isprintable()
        return

    message = Message("assistant", reply.content)
    assert "".join(pieces).replace("\n", "") == message.text.replace("\n", "")
    assert all(isinstance(call.id + call.name + call.arguments, str) for call in message.calls)


@seeded
@given(data=st.data())
def test_events_with_any_values_give_a_reply_or_an_error(fake, provider, data):
    frames = good_frames(provider)[:-1]
    events = [json.loads(frame.partition(b"data: ")[2]) for frame in frames]
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(places(events))))
        holder[key] = data.draw(values)

    check_reply_or_error(fake, Raw([f"data: {json.dumps(event)}\n\n".encode() for event in events]))


@seeded
@given(data=st.data())
def test_any_bytes_give_a_reply_or_an_error(fake, provider, data):
    frames = good_frames(provider)
    noise = st.binary(max_size=20) | st.sampled_from([b"data: ", b"\n\n", b"[" * 5000, b"9" * 5000])
    halves = st.sampled_from(frames).map(lambda frame: frame[: len(frame) // 2])

    chunks = data.draw(st.lists(st.sampled_from(frames) | halves | noise, max_size=12))
    status = data.draw(st.sampled_from([200, 200, 200, 400, 500]))
    media_type = data.draw(st.sampled_from(["text/event-stream", "text/event-stream", "application/json"]))
    check_reply_or_error(fake, Raw(chunks, status, {"content-type": media_type}))


@seeded
@given(st.lists(st.sampled_from([b"data: a", b"da", b"ta:b", b"\r", b"\n", b"\r\n", b":", b""]), max_size=30))
@example([b"data: a", b"\r", b"", b"\n"])
def test_events_do_not_depend_on_where_chunks_end(chunks):
    splitter = EventSplitter()

    assert [event for chunk in chunks for event in splitter.feed(chunk)] == EventSplitter().feed(
        b"".join(chunks)
    )
