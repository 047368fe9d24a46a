from tests.actors.session.rules.story import TICK, Story, at, replies, table
from turnkeep.actors.kernel.behaviour import Woke
from turnkeep.actors.session.schedules import AddSchedule, RemoveSchedule
from turnkeep.actors.session.subagents import Assign


def remove_first(story):
    return RemoveSchedule(story.state.schedules[0].id)


test_schedules = table(
    one_time_fires_once_and_may_be_silent=Story(
        at(10, AddSchedule("wake", at=50), alarm=50),
        at(49, TICK, ignored=True),
        at(50, TICK, log=["schedule: *is due*wake"], effects=["model"], schedules=()),
        at(51, replies("NO_REPLY"), log=["silent answered schedule:*"], effects=[], alarm=0),
    ),
    missed_ticks_count_as_one=Story(
        at(10, AddSchedule("wake", every=100), alarm=110),
        at(550, Woke(), log=["schedule: *was due * ago*"], alarm=610),
    ),
    missed_ticks_may_be_skipped=Story(
        at(10, AddSchedule("wake", every=100, missed="skip")),
        at(550, Woke(), log=["note schedule_missed: *late."], effects=[], alarm=610),
    ),
    runs_do_not_pile_up=Story(
        at(10, AddSchedule("wake", every=100)),
        at(110, TICK),
        at(210, TICK, log=["note schedule_missed: *has not ended."], alarm=310),
    ),
    cron_follows_its_zone=Story(
        at(10, AddSchedule("wake", cron="0 7 * * *", timezone="Europe/Oslo"), alarm=6 * 3600),
    ),
    removing_one_takes_its_alarm=Story(
        at(10, AddSchedule("wake", every=100)),
        at(11, remove_first, alarm=0),
        at(12, RemoveSchedule("x"), refused="not_found: *"),
    ),
    bad_ones_are_refused=Story(
        at(1000, AddSchedule("wake"), refused="invalid: *exactly one*"),
        at(1000, AddSchedule(" ", every=5), refused="invalid: *message*"),
        at(1000, AddSchedule("wake", every=0.5), refused="invalid: `every`*"),
        at(1000, AddSchedule("wake", at=10), refused="invalid: *in the past*"),
        at(1000, AddSchedule("wake", cron="daily"), refused="invalid: *no cron expression*"),
        at(1000, AddSchedule("wake", every=5, timezone="Mars"), refused="invalid: *not a time zone*"),
        at(1000, Assign("p", "j", "look", 1)),
        at(1000, AddSchedule("wake", every=5), refused="invalid: A subagent*"),
    ),
)
