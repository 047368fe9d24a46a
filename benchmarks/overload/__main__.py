"""Overload a runtime, under a cap on memory. It exits 1 if a case misses its right result."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.meters import STORE, Figures
from benchmarks.overload.cases import CASES, Case
from benchmarks.overload.proxy import distant
from benchmarks.rounds import ROOT, RunFailed
from turnkeep.storage.postgres.scratch import scratch_postgres


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overload", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    parser.add_argument(
        "--scales", nargs="+", type=float, default=[1, 10], metavar="N", help="sizes (default: 1 10)"
    )

    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("It reads memory and writes from /proc, so it needs Linux.")
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"There is no case {unknown[0]!r}. They are: {', '.join(CASES)}.")
    if not all(0 < scale <= 100 for scale in options.scales):
        parser.error("Give scales above 0, and up to 100.")
    return options


@contextmanager
def new_store(case: Case, folder: Path) -> Iterator[str]:
    if case.on_postgres:
        with scratch_postgres() as server, distant(server.url) as url:
            yield url
    else:
        yield str(folder / STORE)


def measure(case: Case, scale: float) -> Figures:
    cap_mb = case.cap_mb * (max(scale, 1) if case.grows_in_memory else 1)
    figures: Figures = {}
    peak = 0.0

    with (
        tempfile.TemporaryDirectory(prefix="turnkeep-overload-") as folder,
        new_store(case, Path(folder)) as store,
    ):
        for stage in case.stages:
            figures |= run_stage(stage, store=store, folder=folder, scale=scale, cap_mb=cap_mb)
            peak = max(peak, figures.pop("peak_mb"))
    return figures | {"peak_mb": peak}


def run_stage(stage: str, **settings: object) -> Figures:
    """The settings go through stdin, since a store's URL holds a password."""
    command = [sys.executable, "-m", "benchmarks.overload.stage", stage]
    finished = subprocess.run(command, cwd=ROOT, input=json.dumps(settings), capture_output=True, text=True)
    if finished.returncode != (-signal.SIGKILL if stage.endswith("_and_die") else 0):
        print(finished.stderr, file=sys.stderr)
        cause = finished.stderr.strip().rpartition("\n")[2]
        raise RunFailed(f"{stage} ended with {finished.returncode}: {cause}")
    return json.loads(finished.stdout.splitlines()[-1])


def report(case: Case, scale: float) -> bool:
    """Below its own size a case shows only that it works."""
    label = f"{case.name} x{scale:g}"
    try:
        figures = measure(case, scale)
    except RunFailed as failure:
        print(f"{label}: FAILED. {failure}", flush=True)
        return False

    is_right = scale < 1 or case.is_right(figures)
    shown = ", ".join(f"{name} {round(value, 1):,g}" for name, value in figures.items())
    print(f"{label}: {shown}" + ("" if is_right else f"\n  MISSED: {case.right_result}"), flush=True)
    return is_right


def main() -> int:
    options = parse()
    cases = [CASES[name] for name in options.cases or CASES]
    runs = [(case, scale) for case in cases for scale in options.scales if scale <= 1 or not case.at_limit]
    if not runs:
        sys.exit("These cases are at a session's limits, so they have no scale above 1.")
    verdicts = [report(case, scale) for case, scale in runs]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
