"""A shop's agent, and the tests that its author would write. Run them with `pytest`.

They need pytest-trio, and no key, network or waiting.
"""

import pytest

import turnkeep
from turnkeep.testing import call, crash_sweep, stall

DAY = 24 * 60 * 60


class Shop:
    """The agent's tools and hook, with lists in place of a payment service and an archive."""

    def __init__(self):
        self.refunds = []
        self.archive = {}

    async def find_order(self, order: int) -> dict:
        """What an order cost."""
        return {"order": order, "euros": 40}

    async def refund(self, order: int) -> str:
        """Pay an order back."""
        self.refunds.append(order)
        return "Refunded."

    async def before_reset(self, event):
        # A hook may run twice, so it writes under the event's id.
        self.archive[event.id] = [message.text async for message in event.messages()]

    def agent(self, *, repeat_refunds=False):
        """The same arguments go to `turnkeep.open_runtime`."""
        return {
            "tools": [
                turnkeep.tool(self.find_order, repeatable=True),
                turnkeep.tool(self.refund, repeatable=repeat_refunds, policy="ask"),
            ],
            "hooks": [self.before_reset],
            "settings": turnkeep.Settings(timeout=120, reset_idle=7 * DAY),
        }


@pytest.fixture
def shop(harness):
    shop = Shop()
    harness.configure(**shop.agent())
    return shop


async def test_a_refund_waits_for_approval_even_across_a_crash(harness, shop):
    harness.model.script(call("find_order", order=7), call("refund", order=7), "You have your money back.")
    chat = harness.session("customer:1")

    turn = await chat.send("Order 7 arrived broken.", privileged=False)
    await harness.restart()
    assert shop.refunds == []

    [approval] = (await chat.status()).approvals
    await chat.resolve(approval.id, "allow-once")
    assert (await turn.wait()).text == "You have your money back."
    assert shop.refunds == [7]


async def test_the_customer_is_told_when_the_model_hangs(harness, shop):
    harness.model.script(stall())

    await harness.session("customer:1").ask("Where is my parcel?")

    assert harness.channel.texts == ['No reply to "Where is my parcel?": the run timed out after 2 min.']


async def test_a_quiet_conversation_is_archived_after_a_week(harness, shop):
    harness.model.script("You are welcome.")
    await harness.session("customer:1").ask("Thanks!")

    await harness.sleep(8 * DAY)

    assert list(shop.archive.values()) == [["Thanks!", "You are welcome."]]


def refunding(**choices):
    async def scenario(harness):
        shop = Shop()
        harness.configure(**shop.agent(**choices), policy={"refund": "allow"})
        harness.model.script(call("find_order", order=7), call("refund", order=7), "Done.")

        await harness.session("customer:1").ask("Order 7 arrived broken.")

        assert len(shop.refunds) <= 1, "The order was refunded twice."

    return scenario


def test_no_crash_refunds_twice():
    assert crash_sweep(refunding()).repeated_tools == {"find_order"}


def test_the_sweep_would_catch_a_refund_that_is_marked_repeatable():
    with pytest.raises(AssertionError, match="The tool refund ran twice"):
        crash_sweep(refunding(repeat_refunds=True))
