"""Gives each run a fresh process and folder, and lets the systems take turns."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.cases import PROGRAMS, Case
from benchmarks.meters import Figures
from benchmarks.results import Printed, Results, label

ROOT = Path(__file__).parent.parent
RUN_SECONDS = 900

# A user's keys, tracing and store must not reach a run.
FOREIGN_SETTINGS = ("TURNKEEP_", "OPENAI_", "ANTHROPIC_", "TELEGRAM_", "LANGCHAIN_", "LANGSMITH_")
FOREIGN_SETTINGS += ("LANGGRAPH_", "DBOS_", "OTEL_", "PYTHONDONTWRITEBYTECODE")


class RunFailed(Exception):
    pass


def run_rounds(
    cases: Sequence[Case], systems: Sequence[str], runs: int, scratch: Path, results: Results
) -> None:
    """A run that fails is recorded and not tried again, and the others go on."""
    for number in range(runs):
        for case in cases:
            chosen = [system for system in case.systems if system in systems]
            # No system always goes first, or always follows the one that leaves the most to write.
            for system in reversed(chosen) if number % 2 else chosen:
                name = label(case.name, system)
                if name in results.failures:
                    continue

                started = time.monotonic()
                try:
                    results.add(case.name, system, run_once(case, system, scratch, results.size))
                except RunFailed as failure:
                    results.fail(case.name, system, str(failure))
                    tell(str(failure))
                tell(f"round {number + 1} of {runs}: {name}, {time.monotonic() - started:.1f} s")


def run_once(case: Case, system: str, scratch: Path, size: str) -> Figures:
    folder = scratch / "run"
    try:
        if case.prepare:
            shutil.copytree(_prepared(case, scratch, size), folder)
            _flush(folder)
        else:
            folder.mkdir()

        finished = _python("benchmarks.one", case.name, f"--system={system}", *_where(folder, size))
    finally:
        shutil.rmtree(folder, ignore_errors=True)

    if finished.returncode:
        raise RunFailed(f"{case.name} on {system} ended with {finished.returncode}:\n{finished.stderr}")
    return json.loads(finished.stdout.splitlines()[-1])


def prepare(case: Case, folder: Path, size: str) -> None:
    finished = _python("benchmarks.one", case.name, "--prepare", *_where(folder, size))
    if finished.returncode != (-signal.SIGKILL if case.prepare == "recover.prepare_crash" else 0):
        raise RunFailed(f"Preparing {case.name} ended with {finished.returncode}:\n{finished.stderr}")


def run_program(name: str, results: Results) -> None:
    program = PROGRAMS[name]
    words = [f"benchmarks.{name}", *program.arguments]
    command = f"python -m {' '.join(words)}"
    tell(command)

    try:
        finished = _python(*words)
        # An exception exits with 1 too.
        missed = program.has_targets and finished.returncode == 1 and "Traceback" not in finished.stderr
        if finished.returncode and not missed:
            raise RunFailed(f"{command} ended with {finished.returncode}:\n{finished.stderr}")
    except RunFailed as failure:
        results.failures[name] = str(failure)
        tell(str(failure))
    else:
        met = not missed if program.has_targets else None
        results.programs[name] = Printed(command=command, output=finished.stdout.rstrip(), met=met)


def tell(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def _prepared(case: Case, scratch: Path, size: str) -> Path:
    folder = scratch / str(case.prepare)
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        prepare(case, unfinished, size)
        unfinished.rename(folder)
    return folder


def _flush(folder: Path) -> None:
    """Otherwise the run's first fsync would pay for the copy."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _where(folder: Path, size: str) -> list[str]:
    return [f"--folder={folder}", f"--size={size}"]


def _python(module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", module, *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_SETTINGS)}

    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=RUN_SECONDS)
        except subprocess.TimeoutExpired:
            raise RunFailed(f"{' '.join(command[2:4])} took more than {RUN_SECONDS} s.") from None
        finally:
            _end(process)

    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _end(process: subprocess.Popen[str]) -> None:
    """A run that is cut short first gets the chance to stop its servers."""
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=15)
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
