from tests.actors.session.rules.story import TICK, Story, at, call, replies, returns, send, table

test_turns = table(
    followups_wait_and_run_in_order=Story(
        at(10, send("a"), log=["user: a"], effects=["model"], answer={"duplicate": False}),
        at(11, send("b"), log=["queued: b"]),
        at(12, send("c"), log=["queued: c"]),
        at(13, replies("A"), log=["assistant answered a: A", "user: b"], effects=["model"]),
        at(14, replies("B"), log=["assistant answered b: B", "user: c"]),
        at(15, replies("C"), effects=[], alarm=0),
    ),
    collected_messages_share_a_run=Story(
        at(10, send("a")),
        at(11, send("b")),
        at(12, send("c")),
        at(13, replies("A"), log=["assistant answered a: A", "user: b", "user: c"]),
        at(14, replies("BC"), log=["assistant answered b+c: BC"]),
        queue="collect",
    ),
    steering_joins_before_the_next_model_call=Story(
        at(10, send("a")),
        at(11, replies(call("read"))),
        at(12, send("b", mode="steer"), log=["queued: b"]),
        at(13, returns("read"), log=["tool: done", "user: b"]),
        at(14, replies("AB"), log=["assistant answered a+b: AB"]),
    ),
    steering_that_comes_too_late_has_its_own_run=Story(
        at(10, send("a")),
        at(11, send("b", mode="steer")),
        at(12, replies("A"), log=["assistant answered a: A", "user: b"]),
    ),
    held_parts_wait_for_each_other=Story(
        at(10, send("a", hold=2), log=["queued: a"], effects=[], alarm=12),
        at(11, send("b", hold=2)),
        at(12, TICK, effects=[], alarm=13),
        at(13, TICK, log=["user: a", "user: b"], effects=["model"]),
    ),
)
