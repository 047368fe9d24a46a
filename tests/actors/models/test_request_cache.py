"""What is remembered between requests changes no byte, saves the work, and goes with the session."""

import gc
import random
import weakref

import pytest
from attrs import evolve

from tests.support.histories import IMAGE, PDF, assistant, tool
from turnkeep import Message, ModelRequest, Text, Thinking, ToolCall, choose_model
from turnkeep.actors.models import anthropic, openai, request_cache
from turnkeep.actors.models.conformance import WEATHER, user
from turnkeep.actors.models.history import Audience, arrange
from turnkeep.actors.models.names import CALL_ID, MISTRAL_CALL_ID

IDS = ["a", "b", "", "a|b"]


@pytest.fixture
def body(provider):
    dialects = choose_model(
        "anthropic:fake" if provider == "anthropic" else "openai:fake", api_key="none"
    )._dialects
    dialect = dialects[{"openai": "chat", "anthropic": "messages", "responses": "responses"}[provider]]
    usual = Audience("own")
    return lambda history, audience=usual: dialect.body(ModelRequest("Hi.", history, [WEATHER]), audience)


def from_scratch(messages, audience, encoder):
    return encoder(arrange(messages, audience), audience)


def exchange(number, id="a"):
    call = ToolCall(id, "weather", "{}")
    return [user(f"Question {number}"), assistant(call), tool(id, "Rain"), assistant(f"Answer {number}")]


def oddity(chance):
    id = chance.choice(IDS)
    message = chance.choice(
        [
            user("More"),
            Message("user", (chance.choice([IMAGE, PDF]),)),
            Message("system", (Text("A note"),)),
            assistant("Words"),
            assistant(" "),
            assistant(Thinking("Hm.", "signed"), model="own"),
            assistant(Thinking("Hm.", "signed"), "Words", ToolCall(id, "weather", "{}"), model="own"),
            assistant(ToolCall(id, "weather", "{}"), ToolCall(chance.choice(IDS), "weather", "{")),
            tool(id, "Late"),
            tool(id, "Look", IMAGE),
        ]
    )
    return evolve(message, hidden=chance.random() < 0.15)


def change(history, chance):
    """Most histories only grow. A hook, an import, an undo or a trim changes one anywhere."""
    place = chance.randrange(len(history) + 1)
    match chance.randrange(12):
        case 0:
            history.insert(place, oddity(chance))
        case 1:
            history[place : place + 1] = [oddity(chance)]
        case 2:
            del history[max(place, 1) :]
        case 3 | 4 | 5 | 6:
            history += [oddity(chance) for _ in range(chance.randint(1, 3))]
        case _:
            history += [*exchange(place, chance.choice(IDS))[chance.randrange(4) :], user("Next")]


def any_audience(chance):
    switches = {name: chance.random() < 0.7 for name in ("tools", "thinking", "alternating", "text_parts")}
    call_id = chance.choice([CALL_ID, MISTRAL_CALL_ID])
    switches |= {"api": chance.choice(["chat", "messages"]), "own_ids": chance.random() < 0.7}
    return Audience("own", images=chance.randrange(3), documents=1, call_id=call_id, **switches)


def test_each_request_of_a_changing_history_has_the_bytes_of_one_made_from_scratch(body, monkeypatch):
    for seed in range(150):
        chance = random.Random(seed)
        history, audience = [user("Hi")], any_audience(chance)

        for step in range(30):
            change(history, chance)
            if chance.random() < 0.05:
                audience = any_audience(chance)

            with monkeypatch.context() as patch:
                patch.setattr(openai, "encode_history", from_scratch)
                patch.setattr(anthropic, "encode_history", from_scratch)
                expected = body(history, audience)
            assert body(history, audience) == expected, f"seed {seed}, step {step}"


def test_only_the_latest_exchanges_are_arranged_again(body, monkeypatch):
    history = [message for number in range(100) for message in exchange(number)]
    body([*history, user("Next")])
    arranged = []

    def counting(messages, *rest):
        arranged.extend(messages)
        return arrange(messages, *rest)

    monkeypatch.setattr(request_cache, "arrange", counting)
    latest = exchange(100)
    state = Message("system", (Text("{}"),), label="state")
    body([*history, state, *latest[:3]])
    body([*history, *latest, state, user("Last")])

    assert [message for message in arranged if message is not state] == [*latest[:3], *latest, user("Last")]


def test_nothing_is_kept_of_a_history_that_is_gone(body):
    history = [*exchange(1), *exchange(2), user("Next")]
    body(history)
    references = list(map(weakref.ref, history))

    del history
    gc.collect()

    assert not any(reference() for reference in references)
