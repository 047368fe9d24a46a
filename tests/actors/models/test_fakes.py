"""The providers' own SDKs can read the fakes, and the fakes refuse what the services refuse."""

import json

import anthropic
import jsonschema
import openai
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support import histories
from tests.support.providers import Call, Fail, FakeProvider, Request, Say, responses_service
from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.models.conformance import HISTORIES

USER = {"role": "user", "content": "Hi"}
SCHEMA = {"type": "object", "properties": {}}
REPLY = Say(
    "Let me look.",
    [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Tromsø"})],
    thinking="Two cities.",
    cached_tokens=7,
)


def ask_openai(fake, messages=(USER,), key="key"):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    with (
        openai.OpenAI(base_url=fake.base_url, api_key=key, max_retries=0) as client,
        client.chat.completions.stream(
            model="fake", messages=messages, tools=tools, stream_options={"include_usage": True}
        ) as stream,
    ):
        return stream.get_final_completion()


def ask_anthropic(fake, messages=(USER,), key="key"):
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    with (
        anthropic.Anthropic(base_url=fake.base_url, api_key=key, max_retries=0) as client,
        client.messages.stream(model="fake", max_tokens=99, messages=messages, tools=tools) as stream,
    ):
        return stream.get_final_message()


def ask_responses(fake, items=(USER,), key="key", **options):
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
    with (
        openai.OpenAI(base_url=fake.base_url, api_key=key, max_retries=0) as client,
        client.responses.stream(model="fake", input=items, tools=tools, store=False, **options) as stream,
    ):
        return stream.get_final_response()


SDKS = [
    ("openai", openai, ask_openai),
    ("anthropic", anthropic, ask_anthropic),
    ("responses", openai, ask_responses),
]


def test_the_openai_sdk_reads_a_reply():
    with FakeProvider("openai") as fake:
        fake.script(REPLY)
        completion = ask_openai(fake)

    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Let me look.", "tool_calls")
    assert [call.function.arguments for call in choice.message.tool_calls] == [
        '{"city": "Oslo"}',
        '{"city": "Troms\\u00f8"}',
    ]
    assert (completion.usage.prompt_tokens, completion.usage.prompt_tokens_details.cached_tokens) == (17, 7)


def test_the_anthropic_sdk_reads_a_reply_and_can_send_it_back():
    with FakeProvider("anthropic") as fake:
        fake.script(REPLY)
        message = ask_anthropic(fake)

        thinking, text, *calls = message.content
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "rain"} for call in calls]
        reply = {"role": "assistant", "content": message.content}
        ask_anthropic(fake, [USER, reply, {"role": "user", "content": results}])

    assert (thinking.thinking, text.text, message.stop_reason) == ("Two cities.", "Let me look.", "tool_use")
    assert [call.input for call in calls] == [{"city": "Oslo"}, {"city": "Tromsø"}]
    assert (message.usage.input_tokens, message.usage.output_tokens) == (10, 5)
    assert fake.requests[-1].results == ["rain", "rain"]


def test_the_openai_sdk_reads_a_response_and_can_send_it_back():
    with FakeProvider("responses") as fake:
        fake.script(REPLY)
        response = ask_responses(fake)

        reasoning, _, *calls = response.output
        results = [{"type": "function_call_output", "call_id": c.call_id, "output": "rain"} for c in calls]
        ask_responses(fake, [USER, *response.output, *results])

    assert (reasoning.summary[0].text, response.output_text) == ("Two cities.", "Let me look.")
    assert [json.loads(call.arguments) for call in calls] == [{"city": "Oslo"}, {"city": "Tromsø"}]
    assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (17, 7)
    assert fake.requests[-1].results == ["rain", "rain"]


@pytest.mark.parametrize("say", [REPLY, Say("Once upon", stop="max_output_tokens")])
def test_each_event_of_a_response_has_the_type_that_the_sdk_declares(say):
    early, late = responses_service.stream(say, Request("", {}, {"model": "fake"}), 1)
    declared = pydantic.TypeAdapter(ResponseStreamEvent)

    for frame in early + late:
        declared.validate_json(frame.partition(b"data: ")[2])


@pytest.mark.parametrize(("provider", "sdk", "ask"), SDKS)
def test_the_sdks_recognise_the_faults(provider, sdk, ask):
    with FakeProvider(provider, key="key") as fake:
        fake.script(Fail(429, retry_after=3), Say("One two", halfway="error"))

        with pytest.raises(sdk.AuthenticationError):
            ask(fake, key="wrong")
        with pytest.raises(sdk.RateLimitError) as limited:
            ask(fake)
        with pytest.raises(sdk.APIError, match="Overloaded"):
            ask(fake)

    assert limited.value.response.headers["retry-after"] == "3"


def openai_call(id="a", name="weather", arguments="{}"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id, "content": "x"}]


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (openai_call()[:1], "must be followed by tool messages"),
        (openai_call()[1:], "must be a response"),
        ([openai_call()[0], USER, openai_call()[1]], "must be followed by tool messages"),
        (openai_call(id="a" * 41), "1 to 40"),
        (openai_call(name="a.b"), "does not match"),
        (openai_call(arguments='{"a'), "not valid"),
        ([{"role": "assistant", "content": None}, USER], "needs 'content'"),
        ([{"role": "user", "content": []}], "empty array"),
    ],
)
def test_the_openai_fake_refuses(messages, reason):
    with FakeProvider("openai") as fake, pytest.raises(openai.BadRequestError, match=reason):
        ask_openai(fake, [USER, *messages])


CALL = {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "x"}
BARE = {"type": "reasoning", "id": "rs_1", "summary": []}
SEALED = {**BARE, "encrypted_content": responses_service.seal("fake", "rs_1")}


@pytest.mark.parametrize(
    ("items", "options", "reason"),
    [
        ([CALL], {}, "No tool output"),
        ([OUTPUT], {}, "No tool call"),
        ([{**CALL, "call_id": "a" * 65}], {}, "1 to 64"),
        ([BARE, CALL, OUTPUT], {}, "not persisted"),
        ([{**BARE, "encrypted_content": "forged"}, CALL, OUTPUT], {}, "could not be verified"),
        ([SEALED, USER], {}, "required following item"),
        ([SEALED, SEALED, CALL, OUTPUT], {}, "Duplicate"),
        ([{"role": "assistant", "content": [{"type": "input_text", "text": "x"}]}], {}, "Invalid value"),
        ([{**USER, "phase": "commentary"}], {}, "phase"),
        ([], {"max_output_tokens": 15}, ">= 16"),
        ([], {"extra_body": {"reasoning_effort": "low"}}, "reasoning_effort"),
        ([], {"stream_options": {"include_usage": True}}, "include_usage"),
    ],
)
def test_the_responses_fake_refuses(items, options, reason):
    with FakeProvider("responses") as fake, pytest.raises(openai.BadRequestError, match=reason):
        ask_responses(fake, [USER, *items], **options)


def anthropic_call(id="a"):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "x"}]},
    ]


FORGED = {"type": "thinking", "thinking": "Hm.", "signature": "forged"}
NOT_A_PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([anthropic_call()[0], USER], "without `tool_result`"),
        (anthropic_call()[1:], "unexpected `tool_use_id`"),
        ([anthropic_call()[0], USER, anthropic_call()[1]], "immediately after"),
        (anthropic_call() * 2, "must be unique"),
        (anthropic_call(id="a|b"), "should match pattern"),
        ([{"role": "assistant", "content": [FORGED]}, USER], "Invalid `signature`"),
        ([{"role": "assistant", "content": []}, USER], "non-empty content"),
        ([{"role": "assistant", "content": "Well"}], "prefill"),
        ([{"role": "user", "content": " "}], "non-whitespace"),
        ([{"role": "user", "content": [NOT_A_PNG]}], "does not match"),
    ],
)
def test_the_anthropic_fake_refuses(messages, reason):
    with FakeProvider("anthropic") as fake, pytest.raises(anthropic.BadRequestError, match=reason):
        ask_anthropic(fake, [USER, *messages])


async def test_our_requests_have_the_types_that_the_sdks_declare(fake, provider):
    declared = {
        "openai": CompletionCreateParamsStreaming,
        "anthropic": MessageCreateParamsStreaming,
        "responses": ResponseCreateParamsStreaming,
    }[provider]
    fake.script(REPLY)
    own = histories.assistant(*(await histories.ask(fake.model())).content, model=fake.name)

    everything = [message for history in HISTORIES.values() for message in history]
    await histories.ask(fake.model(), *everything, own, Message("user", (histories.PDF,)))

    jsonschema.validate(fake.requests[-1].body, pydantic.TypeAdapter(declared).json_schema())
