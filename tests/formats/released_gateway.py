"""A gateway of the first release, with work of every kind in flight. `release.py` runs it on that code.

It prints its histories once the work is stuck. After a line of input it tries every kind of write, and prints
how each ended. It may import only what that release has.
"""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import released_sample as sample
import trio

import turnkeep
from turnkeep.storage.contract import Commit

LONG_LEASE = 600.0


class Channel(sample.Stuck):
    recorded = trio.Event()

    async def deliver(self, reply):
        await reply.record("part 1")
        self.recorded.set()
        await trio.sleep_forever()


async def outcome(write):
    try:
        return await write
    except (turnkeep.StoreError, turnkeep.Refused) as error:
        return str(error)


async def serve(store, folder):
    model, channel = sample.Model(awake=False), Channel()
    options = {"model": model, "channel": channel, "hook": sample.before_reset, "at": sample.WRITTEN_AT}
    async with sample.open_sample(store, folder, **options) as runtime:
        await sample.fill(runtime)
        await channel.recorded.wait()
        while (
            sum(request.messages[-1].text == "wait" for request in model.requests) < 2
            or not (await runtime.session("approval").status()).approvals
        ):
            await trio.sleep(0.02)

        held = await store.claim("held")
        histories = {
            status.key: [[item.role, item.text] async for item in runtime.session(status.key).messages()]
            for status in await runtime.sessions()
        }
        print(json.dumps(histories), flush=True)

        await trio.to_thread.run_sync(sys.stdin.readline)
        outcomes = {
            "claim": await outcome(store.claim("newer")),
            "commit": await outcome(store.commit(Commit("held", held.epoch, 1, at=1.0, state="{}"))),
            "post": await outcome(store.post("newer", "{}")),
            "renew": await outcome(store.renew({"held": held.epoch})),
            "send": await outcome(runtime.session("newer").send("hello")),
        }
        print(json.dumps(outcomes, default=repr), flush=True)


async def main(location, folder):
    async with sample.open_store(location, lease=LONG_LEASE) as store:
        sample.open_store = nullcontext
        await serve(store, Path(folder))


if __name__ == "__main__":
    assert Path(turnkeep.__file__).parents[1] == Path(sample.__file__).parent, "this is not the released code"
    trio.run(main, *sys.argv[1:])
