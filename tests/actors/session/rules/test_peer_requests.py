from tests.actors.session.rules.story import Story, asks, at, call, replies, report, send, table
from turnkeep.actors.kernel.behaviour import Woke
from turnkeep.actors.session.jobs import KillJob
from turnkeep.actors.session.peer_requests import PeerAnswered
from turnkeep.actors.session.subagents import Spawn

ASSIGN = "assign to s:subagent:1"
SENT = (
    at(10, send("a")),
    at(11, replies(call("spawn"))),
    at(12, asks("spawn", Spawn("j", "look"))),
    at(13, replies("Started."), effects=[ASSIGN]),
)

test_peer_requests = table(
    one_cannot_overtake_another=Story(
        *SENT,
        at(14, KillJob("j"), effects=[ASSIGN]),
        at(15, report(ASSIGN, PeerAnswered), effects=["dismiss to s:subagent:1"]),
    ),
    a_crash_repeats_it=Story(
        *SENT,
        at(14, Woke(), effects=[ASSIGN]),
        at(15, report(ASSIGN, PeerAnswered, "Refused.", attempt=1), ignored=True),
        at(16, report(ASSIGN, PeerAnswered), effects=[]),
    ),
)
