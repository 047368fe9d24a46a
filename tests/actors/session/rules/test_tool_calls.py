from tests.actors.session.rules.story import (
    CHAT,
    TICK,
    Story,
    asks,
    at,
    call,
    replies,
    report,
    returns,
    send,
    table,
)
from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.messages import File
from turnkeep.actors.kernel.behaviour import Woke
from turnkeep.actors.session.aborts import Abort
from turnkeep.actors.session.jobs import KillJob
from turnkeep.actors.session.tool_calls import Emitted, ToolFinished

MANY = [call(f"c{number}") for number in range(limits.CALLS_AT_ONCE + 1)]
FAILING = [at(11, replies(call("x"))), at(11, returns("x", "No.", error=True))]
ALMOST_STUCK = FAILING * (limits.IDENTICAL_FAILURES - 1)

test_tool_calls = table(
    a_crash_repeats_only_what_is_safe_to_repeat=Story(
        at(10, send("a")),
        at(11, replies(call("write"), call("read", repeatable=True))),
        at(12, report("call write", Emitted, "half"), calls__0__output="half"),
        at(
            13,
            Woke(),
            log=["error: Interrupted, outcome unknown*half", "note resumed: *"],
            effects=["call read"],
        ),
        at(14, returns("write"), ignored=True),
        at(14, returns("read", attempt=1), ignored=True),
        at(14, report("call read", Emitted, "old", attempt=1), ignored=True),
        at(15, returns("read"), effects=["model"]),
    ),
    the_end_of_a_run_gives_every_call_a_result=Story(
        at(10, send("a")),
        at(11, replies(call("x"), call("y", verdict="ask"))),
        at(
            12,
            Abort(),
            log=[
                "error: *outcome unknown*",
                "error: *the run ended first.",
                "notice aborted a: *Ended with it: the tool x.",
            ],
        ),
    ),
    only_so_many_run_at_once=Story(
        at(10, send("a")),
        at(11, replies(*MANY), effects=[f"call {checked.call.id}" for checked in MANY[:-1]]),
        at(12, returns("c0"), effects=[f"call {checked.call.id}" for checked in MANY[1:]]),
    ),
    a_call_that_keeps_failing_ends_the_run=Story(
        at(10, send("a")),
        *ALMOST_STUCK,
        at(12, replies(call("x"))),
        at(13, returns("x", "No.", error=True), log=["error: No.", "notice failed a: *in the same way*"]),
        at(14, send("b"), effects=["model"]),
    ),
    a_call_that_works_starts_the_count_again=Story(
        at(10, send("a")),
        *ALMOST_STUCK,
        at(11, replies(call("y"))),
        at(11, returns("y")),
        *FAILING,
        at(12, TICK, effects=["model"]),
    ),
    a_file_goes_out_with_the_reply=Story(
        at(10, send("a", route=CHAT)),
        at(11, replies(call("x"))),
        at(12, report("call x", ToolFinished, (File("a.txt", "text/plain", "aGk="),))),
        at(13, replies("Here."), outbox__0__files=(3,), files=()),
    ),
    a_refused_request_is_the_result_of_its_call=Story(
        at(10, send("a")),
        at(11, replies(call("x"))),
        at(12, asks("x", KillJob("j")), log=["error: There is no running job j."], effects=["model"]),
    ),
)
