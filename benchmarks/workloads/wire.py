"""`wire`: `fan` through a real gateway's WebSockets, with a model that streams over HTTP."""

import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks import script, servers
from benchmarks.meters import STORE, Figures, ms_for, ms_since, percentile
from benchmarks.sizes import Size
from benchmarks.systems.runtime import for_each
from turnkeep.client import Client, connect, methods

PLUGIN = f'''
import turnkeep

@turnkeep.tool
async def {script.TOOL}() -> str:
    """Do nothing."""
    return "{script.RESULT}"
'''
CONFIG = """
store = "{store}"
plugins = ["./benchmark_plugin.py"]

[model]
name = "openai:script"
base_url = "{base_url}"
"""


async def wire(folder: Path, size: Size) -> Figures:
    (folder / "benchmark_plugin.py").write_text(PLUGIN)

    with (
        servers.server("benchmarks.model_server") as model,
        servers.gateway(folder, CONFIG.format(store=STORE, base_url=model.url)) as gateway,
    ):
        async with AsyncExitStack() as stack:
            clients = {
                key: await stack.enter_async_context(connect(gateway.url, token=servers.TOKEN))
                for key in script.session_keys(size.fan_sessions)
            }
            return await _fan(clients, size.fan_turns)


async def _fan(clients: dict[str, Client], turns: int) -> Figures:
    times: list[tuple[float, float]] = []

    async def converse(key: str) -> None:
        for number in range(turns):
            times.append(await _turn(clients[key], key, number))

    # The first model call imports the HTTP client.
    await _turn(next(iter(clients.values())), "warm", 0)
    took = await ms_for(for_each(clients, converse))

    for key, client in clients.items():
        await _check(client, key, turns)

    acknowledged, answered = zip(*times, strict=True)
    return {
        "turns_per_second": len(times) / took * 1000,
        "ack_p50_ms": percentile(acknowledged, 50),
        "ack_p99_ms": percentile(acknowledged, 99),
        "turn_p50_ms": percentile(answered, 50),
    }


async def _turn(client: Client, key: str, number: int) -> tuple[float, float]:
    """The times to the acknowledgement and to the answer. The sender gets the stream too."""
    question = script.question(key, number)
    started = time.perf_counter()
    sent = await client.call(methods.ChatSend(key=key, message=question, idempotency_key=str(number)))
    acknowledged = ms_since(started)
    outcome = await client.session(key).turn(sent.turn_id).wait()
    answered = ms_since(started)

    script.expect(outcome.text, script.answer(key, number), f"Answer {number} of {key}")
    return acknowledged, answered


async def _check(client: Client, key: str, turns: int) -> None:
    lines = []
    for message in (await client.session(key).history()).messages:
        calls = [block.name for block in message.content if block.type == "toolCall"]
        lines.append(("call", calls[0]) if calls else (message.role, message.text))
    script.check_history(key, turns, lines)
