"""What each adapter does, in the harness. `script` says how a test drives the frameworks."""

import asyncio
from collections import Counter

import pytest
from pydantic import BaseModel

from tests.gateway.adapters.script import USAGE, Call, calls, recite
from turnkeep import Agent, Settings
from turnkeep.adapters.steps import INTERRUPTED
from turnkeep.testing import crash_sweep

pytestmark = pytest.mark.harness(host="asyncio")


class Forecast(BaseModel):
    city: str
    degrees: int


class Shop:
    """Tools that note when they begin."""

    def __init__(self):
        self.ran = Counter()

        async def weather(city: str) -> str:
            """Today's weather."""
            self.ran["weather"] += 1
            await asyncio.sleep(1)
            return f"Rain in {city}."

        async def charge(euros: int) -> str:
            """Charge the card."""
            self.ran["charge"] += 1
            await asyncio.sleep(10)
            return f"Charged {euros}."

        self.tools = weather, charge


WEATHER, CHARGE = Call("weather", {"city": "Oslo"}), Call("charge", {"euros": 900})


@pytest.fixture
def shop():
    return Shop()


def chat_with(harness, agent):
    harness.configure(agent=agent)
    return harness.session()


async def test_a_turn_sees_the_earlier_ones_until_a_reset_or_an_undo(harness, build):
    chat = chat_with(harness, build(recite))
    assert (await chat.ask("one")).text == "one"
    await harness.restart()
    assert (await chat.ask("two")).text == "one | one | two"

    await chat.ask("/undo")
    assert (await chat.ask("three")).text == "one | one | three"

    await chat.reset()
    assert (await chat.ask("four")).text == "four"


async def test_a_summary_takes_the_place_of_old_turns(harness, build):
    async def script(seen):
        yield f"{len(seen)} from {seen[0].text}" if seen[-1].text == "Count" else "Noted. " * 300

    harness.model.script("They like tea.", purpose="summary")
    chat = chat_with(harness, build(script, model=harness.model, settings=Settings(context_window=20_000)))
    for number in range(12):
        await chat.ask(f"Fact {number}")
    await chat.compact()

    text = (await chat.ask("Count")).text
    assert "They like tea." in text
    assert int(text.split()[0]) < 24


async def test_calls_run_at_once_and_are_in_history_with_their_usage(harness, build, shop):
    async def script(seen):
        async for piece in (recite if seen[-1].text == "Again" else calls(WEATHER, CHARGE))(seen):
            yield piece

    chat, start = chat_with(harness, build(script, *shop.tools)), harness.now
    outcome = await chat.ask("Go")
    assert outcome.text == "Rain in Oslo. | Charged 900."
    assert (outcome.usage, harness.now - start < 11) == (USAGE + USAGE, True)

    shown = [message async for message in chat.messages() if not message.hidden]
    assert [call.name for call in shown[1].calls] == ["weather", "charge"]
    assert sorted(each.text for each in shown[2:4]) == ["Charged 900.", "Rain in Oslo."]
    assert (await chat.ask("Again")).text == f"Go |  | {outcome.text} | {outcome.text} | Again"


@pytest.mark.parametrize(
    ("repeatable", "result", "times"), [([], INTERRUPTED, 1), (["ch*"], "Charged 900.", 2)]
)
async def test_an_interrupted_call_runs_again_only_if_it_may(harness, build, shop, repeatable, result, times):
    chat = chat_with(harness, build(calls(WEATHER, CHARGE), *shop.tools, repeatable=repeatable))
    turn = await chat.send("Go")
    await harness.sleep(5)
    await harness.restart()

    outcome = await turn.wait()
    assert outcome.text.startswith("Rain in Oslo. | ") and result in outcome.text
    assert (shop.ran, outcome.usage) == ({"weather": 1, "charge": times}, USAGE + USAGE)


@pytest.mark.parametrize(
    "asking",
    [
        {"approve": ["charge"]},
        {"policy": {"charge": "ask"}},
        {"approve": ["charge"], "policy": {"charge": "ask"}},
    ],
    ids=["framework", "policy", "both"],
)
@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ({"decision": "allow-once"}, "Charged 900."),
        ({"decision": "allow-once", "arguments": {"euros": 5}}, "Charged 5."),
        ({"decision": "deny", "reason": "Too much."}, "Too much."),
    ],
    ids=["allowed", "edited", "denied"],
)
async def test_a_call_waits_for_one_approval(harness, build, shop, asking, answer, result):
    chat = chat_with(harness, build(calls(WEATHER, CHARGE), *shop.tools, **asking))
    turn = await chat.send("Go")
    await harness.sleep(60)
    await harness.restart()

    [approval] = (await chat.status()).approvals
    assert (approval.tool, approval.arguments, shop.ran["charge"]) == ("charge", '{"euros":900}', 0)
    await chat.resolve(approval.id, **answer)

    assert result in (await turn.wait()).text
    assert (shop.ran["weather"], shop.ran["charge"]) == (1, answer["decision"] != "deny")


async def test_a_policy_denies_tools_and_not_the_model(harness, build, shop):
    chat = chat_with(harness, build(calls(CHARGE), *shop.tools, policy="deny"))
    assert "denied by policy" in (await chat.ask("Go")).text
    assert not shop.ran


async def test_a_call_that_was_stopped_has_a_result_in_the_next_turn(harness, build, shop):
    async def script(seen):
        async for piece in (calls(CHARGE) if len(seen) == 1 else recite)(seen):
            yield piece

    chat = chat_with(harness, build(script, *shop.tools))
    turn = await chat.send("Go")
    await chat.abort()

    assert (await turn.wait()).status == "aborted"
    assert INTERRUPTED in (await chat.ask("Well?")).text


async def test_a_call_that_had_ended_keeps_its_result_when_the_run_is_stopped(harness, build, shop):
    async def script(seen):
        async for piece in (calls(WEATHER, CHARGE) if len(seen) == 1 else recite)(seen):
            yield piece

    chat = chat_with(harness, build(script, *shop.tools))
    await chat.send("Go")
    await harness.sleep(5)
    await chat.abort()

    assert f"Rain in Oslo. | {INTERRUPTED}" in (await chat.ask("Well?")).text


async def test_steering_reaches_the_next_request(harness, build, shop):
    async def script(seen):
        async for piece in (calls(CHARGE) if len(seen) == 1 else recite)(seen):
            yield piece

    chat = chat_with(harness, build(script, *shop.tools))
    await chat.send("Go")
    assert (await chat.ask("Hurry", queue="steer")).text == "Go |  | Charged 900. | Hurry"


async def test_words_beside_calls_reach_the_user_once(harness, build, shop):
    async def script(seen):
        yield "Done." if seen[-1].role == "tool" else "One moment."
        if seen[-1].role != "tool":
            yield CHARGE

    turn = await chat_with(harness, build(script, *shop.tools)).send("Go")
    await harness.restart()

    assert (await turn.wait()).full_text == "One moment.\n\nDone."
    assert harness.channel.texts == ["One moment.", "Done."]


async def test_an_answer_has_the_agents_type(harness, build):
    async def script(seen):
        yield {"city": "Oslo", "degrees": 4}

    chat = chat_with(harness, build(script, output=Forecast))
    for _ in range(2):
        outcome = await chat.ask("Forecast?")
        assert (outcome.value, outcome.usage) == (Forecast(city="Oslo", degrees=4), USAGE)


async def test_dependencies_come_from_the_turns_metadata_also_after_a_crash(harness, build):
    agent = build(calls(Call("whoami")), deps=lambda run: run.metadata["user"], policy={"whoami": "ask"})
    chat = chat_with(harness, agent)
    turn = await chat.send("Who?", metadata={"user": "ann"})
    await harness.restart()
    await chat.resolve((await chat.status()).approvals[0].id, "allow-once")

    assert (await turn.wait()).text == "ann"


async def test_a_hand_off_is_counted(harness, build, shop):
    agent = build(calls(Call("specialist")), specialist=(charge_once, *shop.tools))
    outcome = await chat_with(harness, agent).ask("Go")
    assert (outcome.text, outcome.usage) == ("Charged 900.", USAGE + USAGE + USAGE)


async def charge_once(seen):
    is_done = seen[-1].role == "tool" and ("Charged" in seen[-1].text or INTERRUPTED in seen[-1].text)
    yield seen[-1].text if is_done else CHARGE


async def test_it_reads_what_the_built_in_loop_wrote(harness, build):
    adapted = build(recite)
    chat = chat_with(harness, lambda key, name: adapted if name else Agent())
    await chat.ask("one")
    await chat.set_agent("adapted")

    assert (await chat.ask("two")).text == "one | Re: one | two"


async def test_a_model_that_fails_gives_a_notice(harness, build):
    async def script(seen):
        yield "Well"
        raise ConnectionError("postgresql://user:word@db")

    outcome = await chat_with(harness, build(script)).ask("Go")
    assert (outcome.status, "word@db" in outcome.text) == ("failed", False)


async def test_each_turn_stores_the_same_amount(harness, build, shop):
    chat, sizes = chat_with(harness, build(calls(WEATHER), *shop.tools)), []
    for _ in range(8):
        await chat.ask("Go")
        sizes.append(len(repr(harness.entries("chat"))))

    assert sizes[7] - sizes[6] < 1.05 * (sizes[1] - sizes[0])


def test_a_wrong_option_is_refused(build):
    with pytest.raises(TypeError, match="no option 'repeatible'"):
        build(recite, repeatible=["weather"])
    with pytest.raises(TypeError, match="list of tools' names"):
        build(recite, repeatable="weather")


@pytest.mark.heavy
@pytest.mark.filterwarnings(
    "error:coroutine .* was never awaited", "error::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("hands_off", [False, True], ids=["parallel", "hand-off"])
def test_no_crash_charges_twice(build, hands_off):
    async def scenario(harness):
        shop = Shop()
        if hands_off:
            agent = build(calls(Call("specialist")), specialist=(charge_once, *shop.tools))
        else:
            agent = build(calls(WEATHER, CHARGE), *shop.tools, repeatable=["weather"])

        outcome = await chat_with(harness, agent).ask("Go")
        assert outcome.status == "answered"
        assert "Charged 900." in outcome.text or INTERRUPTED in outcome.text
        assert shop.ran["charge"] <= 1

    crash_sweep(scenario, host="asyncio")


@pytest.mark.heavy
def test_the_sweep_finds_a_tool_that_is_wrongly_repeatable(build):
    async def scenario(harness):
        shop = Shop()
        await chat_with(harness, build(calls(CHARGE), *shop.tools, repeatable=["charge"])).ask("Go")
        assert shop.ran["charge"] <= 1, "charged twice"

    with pytest.raises(AssertionError, match="charged twice"):
        crash_sweep(scenario, host="asyncio")
