"""`wake`: the first turn of a compacted session, after a restart."""

import statistics
from pathlib import Path

from benchmarks import script
from benchmarks.meters import STORE, Figures, ms_for, profiled
from benchmarks.sizes import Size
from benchmarks.systems.runtime import InstantModel, line_of, open_chat
from turnkeep import Settings
from turnkeep.actors.contracts.entries import Compacted

KEY = "user"
SHORTER_BY = 100
KEPT_MESSAGES = 20
RESTARTS = 9


def _turns(messages: int) -> int:
    return messages // script.MESSAGES_IN_A_TURN


async def prepare_long(folder: Path, size: Size) -> None:
    await _prepare(folder, size.wake_messages)


async def prepare_short(folder: Path, size: Size) -> None:
    await _prepare(folder, size.wake_messages // SHORTER_BY)


async def _prepare(folder: Path, messages: int) -> None:
    """Both lengths leave the model the same: a summary, and the latest messages."""
    async with open_chat(folder / STORE) as chat:
        await chat.seed(KEY, _turns(messages))
        first_kept = (await chat.runtime.session(KEY).history(limit=KEPT_MESSAGES)).messages[0]
        await chat.append(KEY, [Compacted(summary=script.answer("summary", 0), keep_from=first_kept.seq)])


async def first_turn(folder: Path, size: Size) -> Figures:
    """One first turn is too short to time, so this is the median over several restarts."""
    times = []
    for restart in range(RESTARTS):
        async with open_chat(folder / STORE, model=InstantModel(sees_all=False), settings=Settings()) as chat:
            await chat.turn(f"warm{restart}")
            number = _turns(size.wake_messages) + restart
            with profiled():
                times.append(await ms_for(chat.turn(KEY, number)))

            latest = await chat.runtime.session(KEY).history(limit=script.MESSAGES_IN_A_TURN)
            found = [line_of(message) for message in latest.messages]
            script.expect(found, script.turn_lines(KEY, number), "The last turn")

    return {"first_turn_ms": statistics.median(times)}
