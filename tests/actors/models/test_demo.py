import pytest
import trio

from tests.support.histories import ask, assistant, tool
from turnkeep.actors.contracts.messages import Message, Text
from turnkeep.actors.contracts.model import ToolSpec
from turnkeep.actors.models.conformance import user
from turnkeep.actors.models.demo import DemoModel

EXEC = ToolSpec("exec", "Runs a command.", {"type": "object"})


async def answer(*messages, **fields):
    return assistant(*(await ask(DemoModel(seconds=0), *messages, **fields)).content)


async def test_it_says_that_it_is_scripted_and_how_to_choose_a_real_model():
    text = (await answer(user("Who are you?"))).text

    assert "Who are you?" in text and "scripted" in text and "anthropic:MODEL" in text


async def test_it_streams_slowly_enough_to_be_killed(autojump_clock):
    times = []
    await ask(DemoModel(), on_text=lambda text: times.append(trio.current_time()))

    assert len(times) > 20
    assert times[-1] - times[0] > 2


@pytest.mark.parametrize(
    ("question", "name", "arguments"),
    [("Run echo hi", "exec", '{"command": "echo hi"}'), ('call exec {"a": 1}', "exec", '{"a": 1}')],
)
async def test_it_calls_a_tool_and_reports_the_result(question, name, arguments):
    asked = await answer(user(question), tools=[EXEC])

    [call] = asked.calls
    assert (call.name, call.arguments) == (name, arguments)
    assert "it worked" in (await answer(user(question), asked, tool(call.id, "it worked"))).text


async def test_it_calls_no_tool_that_it_lacks():
    assert (await answer(user("run ls"), tools=())).calls == ()


async def test_it_answers_the_question_and_not_a_note_beside_it():
    job = Message("system", (Text("Build passed."),), label="job")

    assert 'You said: "Hi"' in (await answer(user("Hi"), job)).text
    assert "Build passed." in (await answer(user("Hi"), assistant("Hello"), job)).text
