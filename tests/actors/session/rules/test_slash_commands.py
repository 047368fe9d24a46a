from tests.actors.session.rules.story import Story, at, call, replies, send, table

COMMAND = "hidden command: *"

test_slash_commands = table(
    one_acts_at_once_beside_a_run=Story(
        at(10, send("a")),
        at(11, send("/status"), log=[COMMAND, "hidden command answered /status: *Open turns: 1"]),
        at(12, replies("A"), log=["assistant answered a: A"]),
    ),
    other_text_with_a_slash_is_for_the_model=Story(at(10, send("/etc is full"), log=["user: /etc is full"])),
    new_is_answered_in_the_old_generation=Story(
        at(10, send("/new"), log=[COMMAND, "hidden command answered /new: *", "opened: new"]),
    ),
    new_may_bring_the_first_message=Story(at(10, send("/new hi"), log=["opened: new", "user: hi"])),
    some_need_privilege=Story(
        at(10, send("/new hi", privileged=False), log=[COMMAND, "hidden command failed *not allowed*"]),
        at(11, send("/stop", privileged=False), log=[COMMAND, "*Nothing was running."], generation=1),
    ),
    queue_sets_the_mode=Story(
        at(10, send("/queue steer"), queue_mode="steer"),
        at(11, send("/queue fast"), log=[COMMAND, "hidden command failed *Name one of*"], queue_mode="steer"),
    ),
    approve_needs_no_id_for_the_only_approval=Story(
        at(10, send("a")),
        at(11, replies(call("x", verdict="ask"))),
        at(12, send("/approve always"), effects=["call x"], allowed_tools=("x",)),
    ),
)
