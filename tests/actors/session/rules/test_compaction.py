from tests.actors.session.rules.story import Story, at, call, fails, replies, report, returns, send, table
from turnkeep.actors.contracts.entries import Compacted
from turnkeep.actors.kernel.behaviour import Suspend, Woke
from turnkeep.actors.session.compaction import Summarised, SummaryFailed


def summarised(**options):
    return report("summary", Summarised, (Compacted("Gist.", 2),), 900, 100, 2, **options)


OVERFLOWED = (at(10, send("a")), at(11, fails("overflow"), effects=["summary"]))
ASKED = at(10, send("/compact"), effects=["summary"])

test_compaction = table(
    a_crowded_context_is_compacted_beside_the_next_run=Story(
        at(10, send("a")),
        at(11, replies("A", crowded=True), effects=["summary"]),
        at(12, send("b"), effects=["summary", "model"]),
        at(13, summarised(), log=["compacted"], view_from=2),
    ),
    after_an_overflow_it_is_kept_once_the_model_answers=Story(
        *OVERFLOWED,
        at(12, summarised(), log=[], effects=["model"]),
        at(13, replies("A"), log=["compacted", "assistant answered a: A"], view_from=2),
    ),
    one_that_did_not_help_is_dropped=Story(
        *OVERFLOWED,
        at(12, summarised()),
        at(13, fails("overflow"), summary__squeeze=1),
        at(14, summarised()),
        at(15, fails("refused"), log=["note *", "notice failed a: *"], trial=None, view_from=1),
    ),
    it_can_be_turned_off=Story(
        at(10, send("a")),
        at(11, replies(call("x"), crowded=True), effects=["call x"]),
        at(12, returns("x")),
        at(13, fails("overflow"), log=["note *", "notice failed a: *"], effects=[]),
        compaction=False,
    ),
    one_that_was_asked_for_holds_up_runs=Story(
        ASKED,
        at(11, send("a"), effects=["summary"]),
        at(12, summarised(), log=["compacted", "hidden command answered /compact: *900 to 100*", "user: a"]),
    ),
    failures_and_crashes_use_up_its_attempts=Story(
        ASKED,
        at(11, Suspend(), effects=[]),
        at(12, Woke(), summary__attempts=1),
        at(13, summarised(attempt=1), ignored=True),
        at(13, report("summary", SummaryFailed, attempt=1), ignored=True),
        at(14, report("summary", SummaryFailed), summary__attempts=2),
        at(15, Woke(), summary__attempts=3),
        at(16, report("summary", SummaryFailed), log=["hidden notice failed /compact: *"], effects=[]),
    ),
)
