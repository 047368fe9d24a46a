"""Each protocol against a real server."""

import json

import pytest

from tests.support.llama import CONTEXT_WINDOW, llama  # noqa: F401
from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.model import ModelError, ModelRequest
from turnkeep.actors.models.conformance import WEATHER, ModelConformance, checked_call, result, user


@pytest.fixture
def model(llama, provider):  # noqa: F811
    return llama.model(provider)


class TestConformance(ModelConformance):
    @pytest.fixture
    def model(self, llama, provider):  # noqa: F811
        return llama.model(provider, max_output_tokens=4)

    @pytest.fixture
    def failing_model(self, llama, provider):  # noqa: F811
        return llama.model(provider, base_url=f"{llama.base_url}/nowhere")


async def test_an_answer_streams_and_the_next_request_reads_the_cache(model):
    history = [user("What is the capital of France?", sender="Ada", at=1e9)]
    pieces = []
    reply = await model.complete(ModelRequest("Be brief.", history), pieces.append)

    assert "Paris" in "".join(pieces)
    assert len(pieces) > 1
    assert reply.usage.output > 1

    history += [Message("assistant", reply.content, model=model.name), user("And of Italy?", at=2e9)]
    second = await checked_call(model, history, tools=())

    assert second.usage.cache_read >= reply.usage.input + reply.usage.cache_read


async def test_a_tool_is_called_and_its_result_is_read(model):
    history = [user("What is the weather in Oslo?", at=1e9)]
    asked = Message("assistant", (await checked_call(model, history, instructions="")).content)

    [call] = asked.calls
    assert (call.name, json.loads(call.arguments)) == (WEATHER.name, {"city": "Oslo"})

    reply = await checked_call(model, [*history, asked, result(call.id)], instructions="")
    assert "rain" in Message("assistant", reply.content).text


async def test_the_output_limit_is_reported(llama, provider):  # noqa: F811
    reply = await checked_call(llama.model(provider, max_output_tokens=2), [user("Tell a story.")], tools=())

    assert reply.truncated


async def test_too_long_a_conversation_is_an_overflow(model):
    with pytest.raises(ModelError, match="too long") as failure:
        await checked_call(model, [user("word " * CONTEXT_WINDOW * 2)])

    assert failure.value.kind == "overflow"
