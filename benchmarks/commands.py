"""What owning a command costs. Run with `python -m benchmarks.commands`; it exits 1 if a target is missed."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trio

from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.contracts.tool import Commands
from turnkeep.actors.processes.shell import open_commands

STARTS = 200
FLOOD_BYTES = 10**9

TARGET_ADDED_MS = 10
TARGET_ADDED_MB = 20


async def timed(commands: Commands, folder: Path, command: str) -> tuple[float, str]:
    started = time.perf_counter()
    result = await commands.run(
        command,
        session_key="bench",
        id=str(started),
        workspace=folder,
        timeout=None,
        on_output=lambda _: None,
    )
    assert result.exit_code == 0, result
    return time.perf_counter() - started, result.output


def timed_bare() -> float:
    started = time.perf_counter()
    subprocess.run(["true"], check=True)
    return time.perf_counter() - started


def memory_mb() -> tuple[float, float]:
    """Resident memory now, and at its peak. macOS tells only the peak."""
    if sys.platform == "darwin":
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        return peak, peak

    # Linux's ru_maxrss starts at the parent's peak, which could hide ours.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    now, peak = (int(status[name].split()[0]) * 1024 / 1e6 for name in ("VmRSS", "VmHWM"))
    return now, peak


async def measure_start(commands: Commands, folder: Path) -> bool:
    first, _ = await timed(commands, folder, "true")
    # In turn, so that a noisy moment weighs on both.
    pairs = [(timed_bare(), (await timed(commands, folder, "true"))[0]) for _ in range(STARTS)]
    bare, owned = (statistics.median(seconds) * 1000 for seconds in zip(*pairs, strict=True))

    print(f"first command, which starts the fork server: {first * 1000:.0f} ms")
    print(f"true, median of {STARTS}: {owned:.1f} ms, against {bare:.1f} ms for subprocess.run")
    print(f"  added: {owned - bare:.1f} ms (target: at most {TARGET_ADDED_MS})")
    return owned - bare <= TARGET_ADDED_MS


async def measure_flood(commands: Commands, folder: Path) -> bool:
    before, _ = memory_mb()
    seconds, output = await timed(commands, folder, f"yes 'some output' | head -c {FLOOD_BYTES}; echo end")
    added = memory_mb()[1] - before
    assert output.endswith("end\n")

    print(f"1 GB of output: {seconds:.1f} s")
    print(f"  added to peak memory: {added:.1f} MB (target: at most {TARGET_ADDED_MB})")
    return added <= TARGET_ADDED_MB


async def main() -> bool:
    # A real gateway has keys to look for in the output.
    secrets = Secrets(["sk-" + "a1" * 24, "token-" + "b2" * 16])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        async with open_commands(output_folder=folder / "output", secrets=secrets) as commands:
            return all([await measure_start(commands, folder), await measure_flood(commands, folder)])


if __name__ == "__main__":
    sys.exit(0 if trio.run(main) else 1)
