"""Our own models conform, and a model that does not is caught."""

import pytest
import trio

from tests.support.providers import Fail, FakeProvider
from turnkeep.actors.contracts.messages import Text, ToolCall
from turnkeep.actors.contracts.model import ModelReply
from turnkeep.actors.models.conformance import ModelConformance
from turnkeep.actors.models.demo import DemoModel


class TestProviders(ModelConformance):
    @pytest.fixture
    def model(self, fake):
        yield fake.model()
        assert not fake.refusals

    @pytest.fixture
    def failing_model(self, provider):
        with FakeProvider(provider, respond=lambda request: Fail(500)) as fake:
            yield fake.model()


class TestDemo(ModelConformance):
    @pytest.fixture
    def model(self):
        return DemoModel(seconds=0)

    # It has no server to lose.
    test_a_failure_is_a_model_error = None


class Faulty:
    name = "faulty"

    def __init__(self, fault):
        self.fault = fault

    async def complete(self, request, on_text):
        on_text("Hello")
        match self.fault:
            case "doubles its text":
                on_text("Hello")
            case "changes the request":
                request.messages.clear()
            case "parses arguments":
                return ModelReply((Text("Hello"), ToolCall("a", "weather", {})))
            case "ignores cancellation":
                with trio.CancelScope(shield=True):
                    await trio.sleep(60)
        return ModelReply((Text("Hello"),))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("doubles its text", "add up"),
        ("changes the request", "must not be changed"),
        ("parses arguments", "JSON text"),
        ("ignores cancellation", "ignored its cancellation"),
    ],
)
async def test_a_faulty_model_is_caught(fault, complaint, autojump_clock):
    with pytest.raises(AssertionError, match=complaint):
        await ModelConformance().test_cancellation_ends_the_call_and_spares_the_model(Faulty(fault))
