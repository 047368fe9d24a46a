"""OpenClaw's own client, and its own schemas."""

import json

import trio
from jsonschema import Draft7Validator

from tests.support.control import TOKEN, serving
from tests.support.node import SCRIPTS, node

__all__ = ["node"]


def check(value, name):
    """Apart from the fields that we add."""
    text = (SCRIPTS / "node_modules/@openclaw/gateway-protocol/protocol.schema.json").read_text()
    schema = json.loads(
        text, object_hook=lambda o: {k: v for k, v in o.items() if k != "additionalProperties"}
    )
    Draft7Validator(schema["definitions"][name]).validate(value)


async def test_the_real_client_connects_sends_follows_and_waits(node):
    async with serving() as served:
        ran = await trio.run_process([node, SCRIPTS / "openclaw.js", served.url, TOKEN], capture_stdout=True)
    seen = json.loads(ran.stdout)

    def payloads(name):
        return [frame["payload"] for frame in seen["events"] if frame["event"] == name]

    check(seen["hello"], "HelloOk")
    assert seen["status"]["ok"] and seen["status"]["version"] == seen["hello"]["server"]["version"]
    assert (seen["subscribed"]["subscribed"], seen["unsubscribed"]["subscribed"]) == (True, False)

    steps = ("waited", "final", "failed", "accepted", "late", "stopped")
    assert [seen[step]["status"] for step in steps] == ["ok", "ok", "error", "accepted", "timeout", "error"]
    assert seen["final"]["result"] == {"payloads": [{"text": "re: two"}]}
    assert "The model said no." in seen["failed"]["error"]

    assert [each["message"]["text"] for each in payloads("session.message")][:4] == [
        "one",
        "re: one",
        "two",
        "re: two",
    ]
    for event in payloads("chat"):
        check(event, "ChatEvent")
    numbers = [event["seq"] for event in payloads("chat") if event["runId"] == "two"]
    assert numbers == list(range(1, len(numbers) + 1)) and len(numbers) > 1
