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
    within,
)
from turnkeep.actors.contracts.messages import Usage

test_tool_loop = table(
    the_model_is_asked_again_when_every_call_has_a_result=Story(
        at(10, send("a"), effects=["model"]),
        at(11, replies(call("x"), call("y")), log=["assistant:"], effects=["call x", "call y"]),
        at(12, returns("y", "Y"), log=["tool: Y"], effects=["call x"]),
        at(13, returns("x", "X"), log=["tool: X"], effects=["model"]),
        at(14, replies("old", attempt=1), ignored=True),
        at(15, replies("A"), log=["assistant answered a: A"], effects=[]),
    ),
    a_refused_call_never_starts=Story(
        at(10, send("a")),
        at(11, replies(call("x", refusal="No.")), log=["assistant:", "error: No."], effects=["model"]),
    ),
    steps_are_limited=Story(
        at(10, send("a")),
        at(11, replies(call("x"))),
        at(12, returns("x"), log=["tool: done", "notice failed a: *limit of 1 steps*"], effects=[]),
        max_steps=1,
    ),
    tokens_are_limited=Story(
        at(10, send("a")),
        at(11, replies(call("x"), usage=Usage(90, 10))),
        at(12, returns("x"), log=["tool: done", "notice failed a: *budget of 100 tokens*"]),
        token_budget=100,
    ),
    a_passing_failure_waits_then_falls_back_then_ends_the_run=Story(
        at(10, send("a")),
        at(11, fails("transient", retry_after=5), log=["note retry: *"], effects=[], alarm=within(16, 0.25)),
        at(15, fails("transient"), ignored=True),
        at(17, TICK, effects=["model"]),
        at(18, fails("transient"), log=["note retry: Falling back.*"], run__loop__tries__model=1),
        at(19, fails("refused"), log=["note model_failed: It broke.", "notice failed a: *It broke."]),
        models=("first", "second"),
        model_retries=1,
    ),
    a_wait_beyond_the_deadline_is_not_begun=Story(
        at(10, send("a")),
        at(11, fails("transient", retry_after=900), log=["note model_failed: *", "notice failed a: *"]),
    ),
    a_model_that_rests_is_not_waited_for=Story(
        at(10, send("a")),
        at(
            11, fails("transient", model=0, rests=True), log=["note retry: Falling back.*"], effects=["model"]
        ),
        models=("first", "second"),
    ),
    a_fault_is_retried_once=Story(
        at(10, send("a")),
        at(11, fails("fault"), effects=["model"]),
        at(12, fails("fault"), log=["note model_failed: *", "notice failed a: *"]),
    ),
    what_the_model_objects_to_is_withheld=Story(
        at(10, send("a")),
        at(11, fails("refused", objected_to=(1,)), log=["note *", "notice failed a: *go on.", "withheld"]),
    ),
    an_empty_reply_is_retried_once=Story(
        at(10, send("a")),
        at(11, replies(" "), log=["note retry: *empty*"], effects=["model"]),
        at(12, replies(), log=["notice failed a: *empty reply, twice."]),
    ),
    a_reply_that_was_cut_off_says_so=Story(
        at(10, send("a")),
        at(11, replies("Half", truncated=True), log=["assistant answered a: Half\n[The reply was cut off*"]),
        at(12, send("b")),
        at(13, replies(truncated=True), log=["notice failed b: *output limit*"]),
    ),
    words_that_the_model_repeats_are_not_sent_twice=Story(
        at(10, send("a", route=CHAT)),
        at(11, replies("Saved.", call("x"))),
        at(12, delivery(2, "sent")),
        at(13, returns("x")),
        at(14, replies("Saved."), log=["silent answered a:"], effects=[]),
    ),
    a_user_is_not_left_in_silence=Story(
        at(10, send("a")),
        at(11, replies("NO_REPLY"), log=["note retry: *"], effects=["model"]),
        at(12, replies("Hello.\nNO_REPLY"), log=["assistant answered a: Hello."]),
    ),
)
