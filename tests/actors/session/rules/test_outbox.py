from tests.actors.session.rules.story import (
    CHAT,
    TICK,
    Story,
    at,
    delivery,
    replies,
    report,
    send,
    table,
    within,
)
from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.replies import Route
from turnkeep.actors.kernel.behaviour import Woke
from turnkeep.actors.session.outbox import DismissReply, PartDelivered, RetryReply

SENDING = (at(10, send("a", route=CHAT)), at(10, replies("A"), effects=["deliver 2 to a"]))

test_outbox = table(
    replies_leave_in_order_for_each_address=Story(
        *SENDING,
        at(11, send("/help", route=CHAT), effects=["deliver 2 to a"]),
        at(12, send("/status", route=Route("chat", "b")), effects=["deliver 2 to a", "deliver 6 to b"]),
        at(13, delivery(2, "sent"), effects=["deliver 4 to a", "deliver 6 to b"]),
    ),
    a_delay_keeps_its_place=Story(
        *SENDING,
        at(11, delivery(2, "delayed", "Slow down.", 30), alarm=within(41, 0.25), outbox__0__resend=False),
        at(12, send("/help", route=CHAT), effects=[]),
        at(13, delivery(2, "sent"), ignored=True),
        at(42, TICK, effects=["deliver 2 to a"], alarm=0),
    ),
    an_unknown_outcome_is_a_resend_after_a_wait_that_doubles=Story(
        *SENDING,
        at(11, delivery(2, "unknown"), alarm=within(11.5, 0.5), outbox__0__resend=True),
        at(12, TICK),
        at(13, delivery(2, "delayed"), alarm=within(14, 1), outbox__0__resend=True),
    ),
    a_crash_resends_from_the_last_part=Story(
        *SENDING,
        at(11, report("deliver 2 to a", PartDelivered, "1")),
        at(12, Woke(), effects=["deliver 2 to a"], outbox__0__resend=True, outbox__0__progress="1"),
        at(13, report("deliver 2 to a", PartDelivered, "9", attempt=1), ignored=True),
        at(14, report("deliver 2 to a", PartDelivered, "2"), outbox__0__resend=False),
    ),
    a_refusal_is_recorded=Story(
        *SENDING,
        at(11, delivery(2, "refused", "Blocked."), log=["note undeliverable: *Blocked."], outbox=()),
    ),
    a_delayed_reply_is_tried_at_once_on_request=Story(
        *SENDING,
        at(11, RetryReply(2), refused="not_found: Message 2 is not a stuck reply.*"),
        at(11, delivery(2, "delayed", "Away.", 600), effects=[]),
        at(12, RetryReply(2), effects=["deliver 2 to a"], alarm=0),
    ),
    a_refused_reply_is_tried_again_from_its_last_part=Story(
        *SENDING,
        at(11, report("deliver 2 to a", PartDelivered, "1")),
        at(12, delivery(2, "refused", "Blocked.")),
        at(13, RetryReply(2), effects=["deliver 2 to a"], undeliverable=(), outbox__0__progress="1"),
    ),
    a_dismissed_reply_lets_the_next_one_leave=Story(
        *SENDING,
        at(11, delivery(2, "delayed", "Away.", 600)),
        at(12, send("/help", route=CHAT), effects=[]),
        at(13, DismissReply(2), log=["note undeliverable: *dismissed*"], effects=["deliver 4 to a"]),
        at(14, delivery(4, "refused", "Blocked.")),
        at(15, DismissReply(2), refused="not_found: *"),
        at(16, DismissReply(4), undeliverable=(), outbox=()),
    ),
    patience_ends=Story(
        *SENDING,
        at(11 + limits.DELIVERY_PATIENCE, delivery(2, "delayed", "Away."), undeliverable__0__reason="Away."),
    ),
    turns_from_one_address_share_one_delivery=Story(
        at(10, send("a", route=CHAT, hold=1)),
        at(10, send("b", route=CHAT)),
        at(11, TICK),
        at(12, replies("AB"), effects=["deliver 5 to a"]),
        at(13, delivery(5, "sent"), outbox=()),
    ),
)
