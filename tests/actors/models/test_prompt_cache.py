"""Saved state and a hook's text change between requests, and the rest is still found in the cache."""

import itertools

import pytest

import turnkeep
from tests.support.histories import ask
from tests.support.providers import Call, Fail, FakeProvider, Say, caches, vendors
from tests.support.providers.hosts import route_to

STEPS = 12


@turnkeep.tool
async def look(page: int) -> str:
    """Reads a page."""
    return f"Page {page}. " * 200


async def a_long_turn_and_another(model, fake, *, thinking=False):
    count = itertools.count()

    async def before_model_call(event):
        return f"This is call {next(count)}."

    calls = [Call("set_state", {"value": {"a": 1}}), *(Call("look", {"page": n}) for n in range(STEPS))]
    steps = (Say(calls=[call], thinking=f"Step {n}." * thinking) for n, call in enumerate(calls))
    fake.script(*steps, Say("Done."), Say("Again."))

    async with turnkeep.open_runtime(
        store=":memory:", model=model, instructions="Be brief.", tools=[look], hooks=[before_model_call]
    ) as runtime:
        for answer in ("Done.", "Again."):
            assert (await (await runtime.session("chat").send("Go")).wait()).text == answer


@pytest.mark.parametrize(
    ("name", "api", "protocol", "vendor", "cache"),
    [
        ("anthropic:x", None, "anthropic", None, caches.by_marks),
        ("openrouter:anthropic/x", None, "openai", vendors.openrouter, caches.by_marks),
        ("openai:x", "chat", "openai", None, caches.by_breakpoints),
        ("openai:x", None, "responses", None, caches.by_breakpoints),
        ("deepseek:x", None, "openai", vendors.deepseek, caches.by_prefix),
        ("mistral:x", None, "openai", vendors.mistral, caches.by_prefix),
    ],
)
async def test_most_of_the_next_step_and_turn_is_cached(monkeypatch, name, api, protocol, vendor, cache):
    with FakeProvider(protocol, vendor=vendor) as fake:
        route_to(monkeypatch, fake)
        await a_long_turn_and_another(turnkeep.choose_model(name, api=api, api_key="key"), fake)

    assert not fake.refusals
    assert cache(fake.requests) > 0.95 and cache(fake.requests[:-1]) > 0.8
    assert "saved state" in fake.requests[-1].texts[-2] and "call 14" in fake.requests[-1].texts[-1]


async def test_thinking_that_is_bound_to_a_passing_note_costs_one_refusal():
    """Each block was made after a note that is gone from the next request."""
    with FakeProvider("anthropic") as fake:
        answer = fake.answer
        refused = []

        def binding(path, headers, content):
            if b'"signature"' not in content or b"drop_block" in content:
                return answer(path, headers, content)
            refused.append(content)
            return fake._failure(Fail(400, "The block is bound to a different conversation."))

        fake.answer = binding
        await a_long_turn_and_another(fake.model(headers={"anthropic-beta": "other"}), fake, thinking=True)

    assert (len(refused), fake.refusals) == (1, []) and caches.by_marks(fake.requests) > 0.95
    assert fake.requests[-1].headers["anthropic-beta"].startswith("other,")


async def test_a_model_that_takes_no_breakpoints_is_asked_without_them(monkeypatch):
    note = turnkeep.Message("system", (turnkeep.Text("{}"),), label="state")
    with FakeProvider("responses") as fake:
        route_to(monkeypatch, fake)
        fake.script(Fail(400, "prompt_cache_breakpoint is not supported on this model"))
        model = turnkeep.choose_model("openai:x", api_key="key")
        for _ in range(2):
            await ask(model, note, turnkeep.Message("user", (turnkeep.Text("Hi"),)))

    assert ["prompt_cache_breakpoint" in str(request.body) for request in fake.requests] == [
        True,
        False,
        False,
    ]
