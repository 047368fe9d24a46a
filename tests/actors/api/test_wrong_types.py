"""A caller's or a model's mistake is named as such, and the session goes on."""

from datetime import UTC, datetime, timedelta

import pytest

import turnkeep
from turnkeep import ModelReply, Refused, Text, Usage


@pytest.mark.parametrize(
    ("ask", "advice"),
    [
        (lambda session: session.send("Hi", route="telegram"), "must be a Route, not str"),
        (lambda session: session.send("Hi", hold="1s"), "must be a number of seconds, not str"),
        (lambda session: session.send("Hi", attachments=None), "must be a list, not NoneType"),
        (lambda session: session.abort(7), "must be text, not int"),
        (lambda session: session.fork("other", turn_id=7), "must be text, not int"),
        (lambda session: session.history(limit=1.5), "must be a whole number, not float"),
        (lambda session: session.history(before="7"), "must be a whole number, not str"),
        (lambda session: session.history(generation="1"), "must be a whole number, not str"),
        (lambda session: anext(session.messages(generation="1")), "must be a whole number, not str"),
        (lambda session: session.watch(after="7").__aenter__(), "must be a whole number, not str"),
        (lambda session: session.job_output("job", offset="7"), "must be a whole number, not str"),
        (lambda session: session.schedule("Hi", at=datetime.now(UTC)), "a Unix time, .* not datetime"),
        (lambda session: session.schedule("Hi", every=timedelta(1)), "number of seconds, not timedelta"),
        (lambda session: session.schedule("Hi", cron=5), "must be text, not int"),
        (lambda session: session.schedule("Hi", every=60, timezone=UTC), "must be text, not timezone"),
    ],
)
async def test_an_argument_of_the_wrong_type_is_refused(ask, advice):
    async with turnkeep.open_runtime(store=":memory:") as runtime:
        with pytest.raises(Refused, match=advice):
            await ask(runtime.session("a"))

        assert await runtime.sessions() == []


@pytest.mark.parametrize(
    "ask",
    [
        lambda runtime: runtime.sessions(prefix=None),
        lambda runtime: runtime.sessions(after=7),
        lambda runtime: runtime.search("word", key=7),
        lambda runtime: runtime.search("word", prefix=7),
    ],
)
async def test_a_key_that_is_no_text_is_refused(ask):
    async with turnkeep.open_runtime(store=":memory:") as runtime:
        with pytest.raises(Refused, match="must be text"):
            await ask(runtime)


class Marked(Text):
    pass


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (lambda on_text: "Hello", "return a ModelReply"),
        (lambda on_text: ModelReply((Marked("Hello"),)), "return a ModelReply"),
        (lambda on_text: ModelReply((Text("Hello"),), usage={"input": 1}), "a Usage of whole"),
        (lambda on_text: ModelReply((Text("Hello"),), usage=Usage(1.5)), "a Usage of whole"),
        (lambda on_text: on_text(b"Hello"), "on_text takes text, not bytes"),
    ],
)
async def test_a_model_that_breaks_the_protocol_ends_in_a_notice_that_says_how(answer, advice):
    class Mine:
        name = "mine"

        async def complete(self, request, on_text):
            return answer(on_text)

    async with turnkeep.open_runtime(store=":memory:", model=Mine()) as runtime:
        outcome = await (await runtime.session("a").send("Hi")).wait()

    assert outcome.status == "failed"
    assert advice in outcome.text


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"model": None}, "not NoneType"),
        ({"fallbacks": [print]}, "a `complete` method"),
        ({"fallbacks": "demo"}, "fallbacks is a list"),
    ],
)
async def test_what_is_no_model_is_refused_at_the_start(options, advice):
    with pytest.raises(TypeError, match=advice):
        async with turnkeep.open_runtime(store=":memory:", **options):
            pass
