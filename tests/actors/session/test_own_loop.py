"""A user's own loop: steps, replay, waits and limits."""

from collections import Counter
from datetime import date

import pytest
import trio
from attrs import frozen

from turnkeep import Agent, Denied, HandOff, Interrupted, Message, Settings, StepFailed, Text, Usage
from turnkeep.actors.api.core import core_of
from turnkeep.actors.contracts import limits
from turnkeep.actors.effects.run import step_without_policy
from turnkeep.testing import crash_sweep


class Declined(Exception):
    def __init__(self, code):
        super().__init__(f"Declined with {code}")
        self.code = code


@frozen
class Order:
    id: int
    due: date


def test_no_step_with_an_effect_runs_twice_whenever_the_gateway_crashes():
    async def scenario(harness):
        ran = Counter()

        async def find(text: str) -> Order:
            return Order(7, date(2027, 1, 1))

        async def charge(card: str) -> str:
            ran[card] += 1
            await trio.sleep(1)
            if card == "old":
                raise Declined(51)
            return "ok"

        async def pay(run):
            order = await run.step("look up", find, run.text, repeatable=True)
            outcomes = {}

            async def try_card(card):
                try:
                    outcomes[card] = await run.step("charge", charge, card, key=card)
                except Declined as error:
                    outcomes[card] = error.code
                except Interrupted:
                    outcomes[card] = "unknown"

            async with trio.open_nursery() as nursery:
                for card in ("old", "new"):
                    nursery.start_soon(try_card, card)

            await run.say("Charged.")
            await run.sleep(3_600)
            assert outcomes["old"] in (51, "unknown") and outcomes["new"] in ("ok", "unknown")
            return f"Order {order.id} of {order.due.year}: {await run.wait('review')}."

        harness.configure(agent=Agent(loop=pay))
        chat = harness.session()
        turn = await chat.send("Pay")
        await harness.sleep(7_200)
        assert core_of(harness.runtime).writer().slots == {}

        await chat.complete("review", "fine")
        assert (await turn.wait()).full_text == "Charged.\n\nOrder 7 of 2027: fine."
        assert max(ran.values(), default=0) <= 1

    crash_sweep(scenario)


async def test_changed_code_never_repeats_a_side_effect(harness):
    charges = []

    def version(name):
        async def pay(run):
            await run.step(name, charges.append, name)
            return await run.wait("review")

        return Agent(loop=pay)

    harness.configure(agent=version("charge"))
    chat = harness.session()
    turn = await chat.send("Pay")
    await harness.sleep(60)
    harness.configure(agent=version("bill"))
    await chat.complete("review", "fine")

    outcome = await turn.wait()
    assert (outcome.status, charges) == ("failed", ["charge"])
    assert "no longer comes to charge" in outcome.text


@pytest.mark.parametrize(
    ("decision", "reply"),
    [("allow-once", "Sent 5 to ann."), ("deny", "The user denied this call. It was not run.")],
)
async def test_a_step_asks_for_approval_and_takes_edited_arguments(harness, decision, reply):
    async def loop(run):
        try:
            return await run.step("send", lambda amount, to: f"Sent {amount} to {to}.", 900, "ann", ask=True)
        except Denied as denial:
            return str(denial)

    harness.configure(agent=Agent(loop=loop))
    chat = harness.session()
    turn = await chat.send("Go")
    await harness.sleep(60)
    await harness.restart()

    [approval] = (await chat.status()).approvals
    assert approval.arguments == '{"amount":900,"to":"ann"}'
    await chat.resolve(approval.id, decision, arguments={"amount": 5})
    assert (await turn.wait()).text == reply


async def test_an_early_answer_is_kept_and_a_wait_expires(harness):
    async def loop(run):
        await run.step("work", trio.sleep, 5)
        first = await run.wait("first")
        with pytest.raises(TimeoutError):
            await run.wait("second", timeout=60)
        return {"first": first}

    harness.configure(agent=Agent(loop=loop))
    chat = harness.session()
    turn = await chat.send("Go")
    await chat.complete("first", [1])

    assert (await turn.wait()).value == {"first": [1]}


@pytest.mark.parametrize(("ending", "status"), [("/stop", "aborted"), (None, "timed_out")])
async def test_a_stop_or_a_time_out_ends_the_loop_and_its_command(harness, ending, status):
    async def loop(run):
        await run.exec("build", "sleep 100")

    harness.configure(agent=Agent(loop=loop, settings=Settings(timeout=10)))
    chat = harness.session()
    turn = await chat.send("Go")
    if ending:
        await chat.send(ending)

    outcome = await turn.wait()
    assert (outcome.status, "the step build" in outcome.text) == (status, True)


async def test_a_loop_sees_its_history_and_takes_steering_once(harness):
    async def loop(run):
        await run.sleep(5)
        more = await run.new_messages()
        await run.sleep(5)
        text = " ".join(message.text for message in (*run.history, *run.messages, *more))
        return Message("assistant", (Text(f"[{text}]"),), usage=Usage(input=3))

    harness.configure(agent=Agent(loop=loop))
    chat = harness.session()
    await chat.ask("one")
    await chat.send("two")
    outcome = await chat.ask("three", queue="steer")

    assert (outcome.text, outcome.usage.total, (await chat.usage()).total) == ("[one [one] two three]", 3, 6)


async def test_a_result_that_cannot_be_stored_is_a_clear_error(harness):
    async def loop(run):
        with pytest.raises(StepFailed, match="cannot be stored as JSON"):
            await run.step("open", object)
        raise ValueError("postgresql://user:word@db")

    harness.configure(agent=Agent(loop=loop))
    text = (await harness.session().ask("Go")).text

    assert "the agent's loop failed (ValueError)" in text
    assert "postgresql" not in text


async def test_steps_have_a_limit_and_their_results_end_with_the_run(harness, monkeypatch):
    monkeypatch.setattr(limits, "STEPS", 20)

    async def loop(run):
        while True:
            await run.step("spin", int, repeatable=True)

    harness.configure(agent=Agent(loop=loop))

    assert "limit of 20 steps" in (await harness.session().ask("Go")).text
    assert not any((await harness._world.memory.marks("chat", [f"step:{n}" for n in range(21)])).values())


async def test_more_steps_at_once_than_a_run_holds_wait_their_turn(harness):
    async def loop(run):
        async with trio.open_nursery() as nursery:
            for _ in range(150):
                nursery.start_soon(run.step, "nap", trio.sleep, 1)
        return "Rested."

    harness.configure(agent=Agent(loop=loop))
    assert (await harness.session().ask("Go")).text == "Rested."


async def test_a_loop_hands_off_to_the_built_in_one(harness):
    async def front(run):
        return HandOff("back")

    harness.configure(agent=lambda key, name: Agent() if name else Agent(loop=front))
    assert (await harness.session().ask("Go")).text == "Re: Go"


async def test_a_policy_for_all_tools_leaves_a_model_request_alone(harness):
    async def loop(run):
        with pytest.raises(Denied):
            await run.step("charge", int)
        return await step_without_policy(run, "model request", lambda: "Hello.")

    harness.configure(agent=Agent(loop=loop, policy="deny"))
    assert (await harness.session().ask("Go")).text == "Hello."
