"""The model contract as tests. It needs pytest and pytest-trio.

Subclass `ModelConformance` under a name that starts with `Test`, and give it the fixture `model`. The tests
judge the form of an answer and never its words, so they suit a real service as well as a fake.
"""

from collections.abc import Sequence
from typing import Any

import pytest
import trio
from attrs import astuple, evolve

from turnkeep.actors.contracts.messages import File, Image, Message, Text, Thinking, ToolCall
from turnkeep.actors.contracts.model import Model, ModelError, ModelReply, ModelRequest, ToolSpec

__all__ = ["ModelConformance"]

PATIENCE_SECONDS = 120.0
CANCEL_SECONDS = 10.0

WEATHER = ToolSpec(
    "weather",
    "Today's weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


def user(text: str, **fields: Any) -> Message:
    return Message("user", (Text(text),), **fields)


def calling(id: str, arguments: str = '{"city": "Oslo"}') -> Message:
    return Message("assistant", (ToolCall(id, "weather", arguments),), model="another:model")


def result(id: str) -> Message:
    return Message("tool", (Text("rain"),), call_id=id, tool="weather")


HELLO = user("Say hello.")
FOREIGN_THOUGHT = Message("assistant", (Thinking("Hm.", "c2lnbmVk"), Text("Hello.")), model="another:model")

HISTORIES: dict[str, Sequence[Message]] = {
    "a call and its result": [HELLO, calling("a"), result("a")],
    "a call without a result": [HELLO, calling("a"), HELLO],
    "a result without a call": [result("a"), HELLO],
    "a half-streamed call": [HELLO, calling("a", '{"ci'), HELLO],
    "ids that repeat": [HELLO, calling("a"), result("a"), calling("a"), result("a")],
    "ids from another provider": [HELLO, calling("a|b." * 30), result("a|b." * 30)],
    "another model's thinking": [HELLO, FOREIGN_THOUGHT, HELLO],
    "an empty reply": [HELLO, Message("assistant", ()), HELLO],
    "two questions in a row": [HELLO, user("Please.", sender="Ada", quote="Hello?", at=1e9)],
    "a system message last": [HELLO, FOREIGN_THOUGHT, Message("system", (Text("Done."),), label="job")],
    "odd characters": [user("NUL \0, half a pair \ud83d, a separator \u2028. Say hello.")],
    "attachments": [Message("user", (Image("image/png", PIXEL), File("a.txt", "text/plain", "aGk=")))],
}


async def checked_call(model: Model, messages: Sequence[Message], **changes: Any) -> ModelReply:
    """Make a call, and check what must be true of every reply."""
    request = evolve(ModelRequest("Be brief.", list(messages), [WEATHER], "conformance"), **changes)
    streamed: list[str] = []
    with trio.fail_after(PATIENCE_SECONDS):
        reply = await model.complete(request, streamed.append)

    assert list(request.messages) == list(messages), "The request must not be changed."
    assert isinstance(reply, ModelReply), "complete() must return a ModelReply."
    assert isinstance(reply.content, tuple), "The content must be a tuple."

    message = Message("assistant", reply.content)
    assert all(isinstance(block, Text | Thinking | Image | File | ToolCall) for block in message.content)
    assert all(isinstance(call.arguments, str) for call in message.calls), "Arguments must be JSON text."

    # A model need not stream. If it does, the user must have read the reply and nothing else.
    if streamed:
        assert "".join("".join(streamed).split()) == "".join(message.text.split()), (
            "What goes to on_text must add up to the reply's text."
        )
    if reply.usage is not None:
        assert all(isinstance(count, int) and count >= 0 for count in astuple(reply.usage))
    return reply


@pytest.mark.trio
class ModelConformance:
    """Tests for your own model. Subclass it as `Test…`, with a fixture `model`."""

    @pytest.fixture
    def model(self) -> Model:
        """Override this fixture to return your model."""
        raise NotImplementedError("Give your subclass a fixture `model` that returns your model.")

    @pytest.fixture
    def failing_model(self) -> Model:
        """Override this with a model whose calls fail, such as one whose server is down."""
        pytest.skip("No fixture `failing_model` was given.")

    async def test_the_name_is_steady(self, model: Model) -> None:
        name = model.name
        await checked_call(model, [HELLO])

        assert isinstance(name, str) and name.strip()
        assert model.name == name

    async def test_a_question_gets_text(self, model: Model) -> None:
        reply = await checked_call(model, [HELLO], tools=(), instructions="")

        assert Message("assistant", reply.content).text.strip()

    @pytest.mark.parametrize("history", HISTORIES)
    async def test_any_history_is_accepted(self, model: Model, history: str) -> None:
        await checked_call(model, HISTORIES[history])

    async def test_calls_in_history_need_no_tools(self, model: Model) -> None:
        await checked_call(model, HISTORIES["a call and its result"], tools=())

    async def test_its_own_reply_is_accepted_back(self, model: Model) -> None:
        question = user("What is the weather in Oslo?")
        reply = Message("assistant", (await checked_call(model, [question])).content, model=model.name)

        await checked_call(model, [question, reply, *([result(call.id) for call in reply.calls] or [HELLO])])

    async def test_a_summary_is_written_or_refused(self, model: Model) -> None:
        try:
            await checked_call(model, [user("Sum up: it rained.")], tools=(), purpose="summary")
        except ModelError as error:
            assert error.kind == "refused", "A model that writes no summaries must refuse."

    async def test_calls_at_once_do_not_mix(self, model: Model) -> None:
        async with trio.open_nursery() as nursery:
            for number in range(3):
                nursery.start_soon(checked_call, model, [user(f"Say the number {number}.")])

    async def test_cancellation_ends_the_call_and_spares_the_model(self, model: Model) -> None:
        request = ModelRequest("", [user("Count to twenty.")])
        cancelled_at: list[float] = []

        def cancel(text: str = "") -> None:
            cancelled_at.append(trio.current_time())
            scope.cancel()

        with trio.fail_after(PATIENCE_SECONDS), trio.CancelScope() as scope:
            await model.complete(request, cancel)
            cancel()

        assert trio.current_time() - cancelled_at[0] < CANCEL_SECONDS, "The call ignored its cancellation."
        await checked_call(model, [HELLO])

    async def test_a_failure_is_a_model_error(self, failing_model: Model) -> None:
        with pytest.raises(ModelError) as failure:
            await checked_call(failing_model, [HELLO])

        assert str(failure.value).strip(), "The error's text goes to the user."
        assert failure.value.kind in ("transient", "overflow", "refused")
