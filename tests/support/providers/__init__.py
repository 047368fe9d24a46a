"""Strict fakes of chat completions ("openai"), Responses ("responses") and Messages ("anthropic").

A fake serves loopback from threads, for an async test, a plain one, or a gateway process. It answers
400 to what the real service refuses, and lists the reasons in `fake.refusals`.

    @pytest.mark.parametrize("provider", PROVIDERS)
    async def test_a_reply_survives(provider):
        hold = Hold()
        with FakeProvider(provider) as fake:
            fake.script(
                Fail(429, retry_after=1),
                Say(calls=[Call("weather", {"city": "Oslo"})]),
                Say("Take a coat.", halfway=hold),
            )
            ...                     # use fake.model(), or fake.config in a gateway's TOML file
            await hold.reached()    # half of the text is out; in a plain test, hold.wait()
            hold.release()

        assert fake.requests[-1].results == ["rain"]
        assert not fake.refusals

Once the script is used up, `fake.respond(request)` gives each answer. By default it is `echo`, which says
"You said: " and the last block of text that the user's side sent.
"""

from tests.support.providers.script import Call, Fail, Hold, Raw, Request, Say, echo
from tests.support.providers.server import PROVIDERS, FakeProvider

__all__ = ["PROVIDERS", "Call", "Fail", "FakeProvider", "Hold", "Raw", "Request", "Say", "echo"]
