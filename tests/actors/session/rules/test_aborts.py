from tests.actors.session.rules.story import Story, at, replies, send, table
from turnkeep.actors.kernel.behaviour import KeyedRequest
from turnkeep.actors.session.aborts import Abort

TWO = (at(10, send("a")), at(11, send("b")))

test_aborts = table(
    all_turns=Story(
        *TWO,
        at(
            12,
            Abort(),
            log=["notice aborted a: *", "hidden user: b", "hidden notice aborted b: *"],
            effects=[],
        ),
        at(13, replies("A"), ignored=True),
    ),
    the_running_turn=Story(
        *TWO, at(12, Abort("a"), log=["notice aborted a: *", "user: b"], effects=["model"])
    ),
    a_waiting_turn=Story(
        *TWO,
        at(12, Abort("b"), answer={"aborted": True}, queue=()),
        at(13, replies("A"), log=["assistant answered a: A"]),
    ),
    a_compaction_that_was_asked_for=Story(
        at(10, send("/compact"), effects=["summary"]),
        at(11, Abort(), log=["hidden notice aborted /compact: *"], effects=[]),
    ),
    it_creates_no_session=Story(at(10, Abort(), answer={"aborted": False}, ignored=True)),
    a_repeat_does_not_stop_a_later_turn=Story(
        at(10, send("a")),
        at(11, KeyedRequest("stop", Abort())),
        at(12, send("b")),
        at(13, KeyedRequest("stop", Abort()), answer={"aborted": True}, ignored=True),
    ),
)
