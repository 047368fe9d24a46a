from tests.actors.session.rules.story import CHAT, Story, at, call, replies, report, send, table
from turnkeep.actors.contracts import limits
from turnkeep.actors.kernel.behaviour import Parked, Pause, Suspend, Woke
from turnkeep.actors.session.runs import SoloResumeGranted

DAY = limits.DAY
CUT_BY_A_STOP = [at(11, Woke(), effects=["call x"]), at(11, Suspend())]

test_recovery = table(
    a_turn_resumes_then_resumes_alone_then_is_given_up=Story(
        at(10, send("a")),
        at(11, Woke(), log=["note resumed: *attempt 2*"], effects=["model"]),
        at(11, replies("A", attempt=1), ignored=True),
        at(12, Woke(), effects=["solo"], alarm=0),
        at(13, Woke(), effects=["solo"], run__interruptions=2),
        at(14, report("solo", SoloResumeGranted, attempt=1), ignored=True),
        at(15, report("solo", SoloResumeGranted), effects=["solo", "model"]),
        at(16, Woke(), log=["notice failed a: *interrupted 3 times*"], effects=[]),
    ),
    two_faults_of_the_runtime_end_the_run=Story(
        at(10, send("a")),
        at(11, Woke(after_fault=True), effects=["model"]),
        at(12, Woke(after_fault=True), log=["notice failed a: *failed twice*"]),
    ),
    an_orderly_stop_costs_no_attempt=Story(
        at(10, send("a")),
        at(11, Suspend(), effects=[]),
        at(12, Woke(), effects=["model"], run__interruptions=0),
    ),
    a_stop_during_a_wait_cuts_nothing_short_so_nothing_is_resumed=Story(
        at(10, send("a")),
        at(11, replies(call("x", verdict="ask"))),
        at(12, Suspend()),
        at(13, Woke(), log=[], suspended=False),
    ),
    a_call_that_a_stop_cut_short_beside_a_wait_is_resumed=Story(
        at(10, send("a")),
        at(11, replies(call("x", verdict="ask"), call("y", repeatable=True))),
        at(12, Suspend()),
        at(13, Woke(), log=["note resumed: *"], effects=["call y"]),
    ),
    stops_that_keep_cutting_a_call_end_the_run=Story(
        at(10, send("a")),
        at(11, replies(call("x", repeatable=True))),
        at(11, Suspend()),
        *CUT_BY_A_STOP * (limits.STOPS_DURING_CALLS - 1),
        at(12, Woke(), log=["error: *", "notice failed a: *keeps being stopped*"]),
    ),
    a_pause_lets_work_finish_and_starts_none=Story(
        at(10, send("a")),
        at(11, Pause(), effects=["model"]),
        at(12, replies(call("x")), effects=[]),
        at(13, Woke(), effects=["call x"]),
    ),
    old_turns_are_not_resumed=Story(
        at(10, send("a")),
        at(11, send("b")),
        at(100, send("c")),
        at(
            DAY + 50,
            Woke(),
            log=[
                "notice failed a: *old*",
                "hidden user: b",
                "hidden notice failed b: *",
                "note resumed: *",
                "user: c",
            ],
        ),
    ),
    a_wait_for_approval_does_not_age_a_run=Story(
        at(10, send("a")),
        at(11, replies(call("x", verdict="ask"))),
        at(2 * DAY, Woke(), ignored=True),
        approval_timeout=3 * DAY,
    ),
    parking_gives_every_turn_a_notice_that_goes_out=Story(
        at(10, send("a", route=CHAT)),
        at(11, send("b")),
        at(
            12,
            Parked("a bug"),
            log=["note parked: *", "notice failed a: *a bug*", "hidden user: b", "hidden notice failed b: *"],
            effects=["deliver 4 to a"],
        ),
    ),
    an_idle_session_is_left_as_it_is=Story(
        at(10, send("a")), at(11, replies("A")), at(12, Woke(), ignored=True)
    ),
)
