"""`schedules`."""

import time
from argparse import Namespace

from attrs import asdict

from turnkeep.actors.contracts.text import duration
from turnkeep.actors.contracts.times import read_duration, read_moment
from turnkeep.actors.session.schedules import Schedule, next_time
from turnkeep.assembly import open_for_reading
from turnkeep.channels.terminal.escapes import one_line
from turnkeep.cli import lists
from turnkeep.cli.backend import open_backend
from turnkeep.cli.output import UsageError, show_json, show_result, show_table, tell
from turnkeep.config.schema import Config
from turnkeep.storage.contract import Topic


async def schedules(config: Config, arguments: Namespace) -> None:
    timed = any(when is not None for when in (arguments.at, arguments.delay, arguments.every, arguments.cron))
    if timed != (arguments.add is not None):
        raise UsageError("--add goes with one of --at, --in, --every and --cron.")
    if arguments.add is None and arguments.remove is None:
        await _list(config, arguments)
    elif arguments.key is None:
        raise UsageError("Name the schedule's session too, as in: turnkeep schedules KEY --remove ID")
    elif arguments.add is not None:
        await _add(config, arguments)
    else:
        await _remove(config, arguments)


async def _list(config: Config, arguments: Namespace) -> None:
    async with open_for_reading(config) as runtime:
        statuses = await lists.chosen(runtime, arguments.key, Topic.SCHEDULES)
    found = [(status.key, each) for status in statuses for each in status.schedules]

    if arguments.json:
        show_json([{"session_key": key, **asdict(each)} for key, each in found])
        return

    rows = [(key, each.id, next_time(each), _repeat(each), one_line(each.message, 80)) for key, each in found]
    show_table(("SESSION", "ID", "NEXT", "REPEATS", "MESSAGE"), rows, empty="No schedules.")


def _repeat(schedule: Schedule) -> str:
    return f"every {duration(schedule.every)}" if schedule.every else schedule.cron or "no"


async def _add(config: Config, arguments: Namespace) -> None:
    timezone = arguments.timezone or config.tables.timezone
    try:
        at = None if arguments.at is None else read_moment(arguments.at, timezone)
        at = at if arguments.delay is None else time.time() + read_duration(arguments.delay)
        every = None if arguments.every is None else read_duration(arguments.every)
    except ValueError as error:
        raise UsageError(str(error)) from None

    async with open_backend(config, arguments.key, needs_model=False) as backend:
        id = await backend.writer(arguments.key).schedule(
            arguments.add, at=at, every=every, cron=arguments.cron, timezone=timezone, missed=arguments.missed
        )
        show_result(arguments.json, {"id": id}, f"Added schedule {id}.")
        if backend.embedded:
            tell("It fires only while a gateway runs. Start one with `turnkeep serve`.")


async def _remove(config: Config, arguments: Namespace) -> None:
    async with open_for_reading(config) as runtime:
        await lists.existing(runtime, arguments.key)
    async with open_backend(config, arguments.key, needs_model=False) as backend:
        await backend.writer(arguments.key).unschedule(arguments.remove)
        show_result(arguments.json, {"removed": arguments.remove}, f"Removed schedule {arguments.remove}.")
