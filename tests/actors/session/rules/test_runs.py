from tests.actors.session.rules.story import (
    CHAT,
    TICK,
    Story,
    at,
    call,
    delivery,
    fails,
    replies,
    returns,
    send,
    table,
)
from turnkeep.actors.kernel.behaviour import Suspend, Woke
from turnkeep.actors.session.aborts import Abort
from turnkeep.actors.session.schedules import AddSchedule

test_runs = table(
    a_run_times_out_and_the_next_has_its_own_deadline=Story(
        at(10, send("a"), alarm=70),
        at(20, send("b"), alarm=70),
        at(69, TICK, ignored=True),
        at(70, TICK, log=["notice timed_out a: *timed out*", "user: b"], alarm=130),
        at(71, replies("A", attempt=1), ignored=True),
        timeout=60,
    ),
    a_report_goes_before_a_timer_that_is_due=Story(
        at(10, send("a")),
        at(999, replies("A"), log=["assistant answered a: A"]),
    ),
    a_request_goes_after_a_timer_that_is_due=Story(
        at(10, send("a")),
        at(999, Abort(), log=["notice timed_out a: *"], answer={"aborted": False}),
    ),
    downtime_does_not_count=Story(
        at(10, send("a")),
        at(30, Suspend(), effects=[], alarm=0),
        at(500, Woke(), effects=["model"], alarm=540),
        timeout=60,
    ),
    words_beside_a_call_go_out_at_once=Story(
        at(10, send("a", route=CHAT)),
        at(11, replies("Looking.", call("read")), effects=["call read", "deliver 2 to a"]),
        at(12, delivery(2, "sent")),
        at(13, returns("read")),
        at(14, replies("Found."), effects=["deliver 4 to a"], outbox__0__with_earlier=False),
    ),
    a_run_that_no_user_started_holds_its_words=Story(
        at(10, send("/help", route=CHAT)),
        at(10, delivery(2, "sent")),
        at(10, AddSchedule("check", at=20)),
        at(20, TICK),
        at(21, replies("Looking.", call("read")), effects=["call read"]),
        at(22, returns("read")),
        at(23, replies("Found."), outbox__0__with_earlier=True),
    ),
    a_notice_names_what_had_already_been_done=Story(
        at(10, send("a")),
        at(11, replies(call("write"), call("read", repeatable=True))),
        at(12, returns("write")),
        at(13, returns("read")),
        at(14, fails("refused"), log=["note *", "notice failed a: *already used: write."], side_effects=()),
    ),
)
