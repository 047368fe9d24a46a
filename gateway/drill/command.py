"""The command line's way in."""

import json
import re
import shutil
import signal
import tempfile
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trio

from turnkeep.actors.kernel.nurseries import background, first_cause
from turnkeep.cli.output import UsageError
from turnkeep.drill.client import Rejected
from turnkeep.drill.cluster import drill_cluster
from turnkeep.drill.failures import FAILURES
from turnkeep.drill.report import Report
from turnkeep.drill.soak import soak
from turnkeep.drill.testbed import PATIENCE, Stuck, open_testbed
from turnkeep.storage.postgres.scratch import ScratchPostgres, scratch_postgres

MOST_KILLS = 100_000
LEASE_SECONDS = 10
SHORTEST_LEASE = 3
LONGEST_LEASE = 30


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Stage five classic failures against a real gateway, and check what becomes of the messages. A drill "
        "runs in a temporary folder with a scripted model: it never uses your configuration, store or keys."
    )
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--kills",
        type=lambda text: _whole(text, 1, MOST_KILLS),
        metavar="N",
        help="instead, kill a gateway under load N times, and account for every message",
    )
    modes.add_argument(
        "--cluster", action="store_true", help="instead, break three gateways on a throwaway PostgreSQL"
    )
    parser.add_argument(
        "--lease",
        type=lambda text: _whole(text, SHORTEST_LEASE, LONGEST_LEASE),
        metavar="SECONDS",
        help=f"the cluster's lease (default: {LEASE_SECONDS})",
    )
    parser.add_argument("--json", action="store_true", help="print the figures and checks as JSON")


def run(arguments: Namespace) -> int:
    """Returns 1 if a check failed, and then keeps the folder."""
    if arguments.lease and not arguments.cluster:
        raise UsageError("Only a cluster has a lease. Add --cluster, or leave --lease out.")

    report, started = Report(quiet=arguments.json), time.monotonic()
    with ExitStack() as stack:
        server = stack.enter_context(scratch_postgres()) if arguments.cluster else None
        folder = stack.enter_context(_folder(report))
        if stopped_by := trio.run(_drill, report, folder, server, arguments):
            return 128 + stopped_by

        seconds = report.figures["seconds"] = round(time.monotonic() - started, 1)
        report.conclude(seconds)
        if arguments.json:
            print(json.dumps(report.as_json()))

    return 1 if report.failures else 0


async def _drill(report: Report, folder: Path, server: ScratchPostgres | None, arguments: Namespace) -> int:
    """Returns the signal that cut it short, or 0."""
    stopped_by = 0

    async def stop_on_a_signal() -> None:
        nonlocal stopped_by
        stopped_by = await anext(signals)
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with background() as nursery:
            nursery.start_soon(stop_on_a_signal)
            if server:
                with _failing_if_stuck(report):
                    await drill_cluster(report, folder, server, arguments.lease or LEASE_SECONDS)
            elif arguments.kills:
                with _failing_if_stuck(report):
                    await soak(report, folder, arguments.kills)
            else:
                await _stage_failures(report, folder)

    return stopped_by


async def _stage_failures(report: Report, folder: Path) -> None:
    for scene in FAILURES:
        with _failing_if_stuck(report), trio.fail_after(2 * PATIENCE):
            async with open_testbed(folder / scene.__name__) as testbed:
                await scene(report, testbed)


@contextmanager
def _failing_if_stuck(report: Report) -> Iterator[None]:
    try:
        yield
    except* (Stuck, Rejected, trio.TooSlowError) as group:
        cause = str(first_cause(group)) or "a gateway did not answer."
        report.check(False, f"The drill could not go on: {cause}")


@contextmanager
def _folder(report: Report) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="turnkeep-drill-")).resolve()
    try:
        yield folder
    finally:
        if report.failures:
            report.progress(f"The gateways' logs and files are kept in {folder}")
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _whole(text: str, least: int, most: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise ArgumentTypeError(f"give a whole number from {least} to {most}")
    return int(text)
