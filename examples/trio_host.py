"""A trio program with an agent inside it.

    python examples/trio_host.py [MODEL]

It needs no key: the default model is scripted. Kill it in the middle of the reply and run it again, and the
same question is answered, once. The conversation is in state.db.
"""

import sys
from collections.abc import AsyncIterable

import trio

import turnkeep


@turnkeep.tool(repeatable=True)
async def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sleet and 2 °C in {city}."


async def main(model: str = "demo") -> None:
    question = 'call weather {"city": "Oslo"}' if model == "demo" else "Do I need a coat in Oslo?"

    async with turnkeep.open_runtime(store="state.db", model=model, tools=[weather]) as runtime:
        session = runtime.session("support:42")

        async with session.watch() as events, trio.open_nursery() as nursery:
            nursery.start_soon(show_progress, events)
            turn = await session.send(question, id="first question", privileged=False)
            print("Asked before." if turn.duplicate else "Stored.", file=sys.stderr)

            outcome = await turn.wait()
            nursery.cancel_scope.cancel()

    print(f"\n{outcome.status}: {outcome.text}")


async def show_progress(events: AsyncIterable[object]) -> None:
    async for event in events:
        if isinstance(event, turnkeep.Delta):
            print(".", end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
