"""Three gateways on one PostgreSQL, under load, while one thing after another goes wrong."""

import signal
import time
from collections import Counter
from pathlib import Path

import trio
from attrs import frozen

from turnkeep.actors.kernel.nurseries import background
from turnkeep.drill.audit import audit_and_finish
from turnkeep.drill.load import Load, Sent, charge, command, under_load
from turnkeep.drill.model import Cue, answer_to
from turnkeep.drill.processes import STUBBORN, survivors, working_in
from turnkeep.drill.proxy import CommitCutter
from turnkeep.drill.report import Report
from turnkeep.drill.testbed import PATIENCE, Gateway, Testbed, open_testbed, until
from turnkeep.storage.postgres.scratch import ScratchPostgres

USERS = 9
HELD_RUNS = 5
CUTS = 20

RESUME_MARGIN = 2.0
HAND_OVER_SECONDS = 2.0

# More than one gateway has room for.
MODEL_CALLS = 16
SCHEDULES = 48


@frozen
class Cluster:
    report: Report
    testbed: Testbed
    load: Load
    lease: float

    async def hold_runs(self, gateway: Gateway, name: str, hold: trio.Event) -> list[Sent]:
        """New sessions, which this gateway owns, each halfway through an answer."""
        ids = [f"{name}-{number}" for number in range(HELD_RUNS)]
        runs = [await self.load.send(id, id, Cue(hold=hold), via=gateway.url) for id in ids]
        await until(lambda: all(self.testbed.model.cues[id].calls for id in ids), "the model to be called")
        return runs

    async def resumed_at(self, runs: list[Sent]) -> float:
        """Only the model is watched, since a request for a session could help to wake it."""
        cues = [self.testbed.model.cues[run.id] for run in runs]
        await until(lambda: all(len(cue.calls) > 1 for cue in cues), "other gateways to resume the runs")
        return max(cue.calls[1].at for cue in cues)

    async def check_answered(self, runs: list[Sent], claim: str, *, via: str = "") -> None:
        with trio.move_on_after(PATIENCE):
            for run in runs:
                await self.load.wait(run, via=via)
        self.report.check(all(run.outcomes == {("answered", answer_to(run.id))} for run in runs), claim)


async def drill_cluster(report: Report, folder: Path, server: ScratchPostgres, lease: float) -> None:
    report.begin(
        "Three gateways on PostgreSQL",
        f"The lease is {lease:g} s. {USERS} users keep talking, and pick a gateway anew for each request.",
    )
    report.figures["lease_seconds"] = lease
    tables = f"[gateway]\nlease = {lease}\nmax_model_calls = {MODEL_CALLS}"

    async with background() as nursery, open_testbed(folder / "cluster", tables) as testbed:
        cutter = CommitCutter(server.port)
        await cutter.start(nursery)
        testbed.store = server.create_database().replace(f":{server.port}/", f":{cutter.port}/")

        gateways = [await testbed.start(name, wait=False) for name in "ABC"]
        for gateway in gateways:
            await gateway.ready()
        report.say("A, B and C have started together on an empty database.")

        async with under_load(testbed, USERS) as load:
            cluster = Cluster(report, testbed, load, lease)
            await load.see_progress()
            await _kill(cluster, gateways[0])
            await _freeze(cluster, gateways[1])
            await _hand_over(cluster, gateways[2])
            await _cut_commits(cluster, cutter)
            await _restart_database(cluster, server)

        report.begin("Audit", "What users were told, against the store and against what really happened.")
        audit = await audit_and_finish(load)

    audit.tell(report)


async def _kill(cluster: Cluster, gateway: Gateway) -> None:
    report = cluster.report
    report.begin("1. A gateway dies", f"kill -9 {gateway.name}, in the middle of {HELD_RUNS} answers.")
    runs = await cluster.hold_runs(gateway, "killed", trio.Event())

    killed_at = trio.current_time()
    await cluster.testbed.stop(gateway)
    seconds = report.figures["resume_seconds"] = round(await cluster.resumed_at(runs) - killed_at, 2)

    limit = cluster.lease + RESUME_MARGIN
    report.check(seconds <= limit, f"They resume elsewhere in {seconds} s, of {limit:g} allowed.", timed=True)
    await cluster.check_answered(runs, "Each is answered.")
    await cluster.testbed.start(gateway.name)


async def _freeze(cluster: Cluster, gateway: Gateway) -> None:
    report, testbed, load = cluster.report, cluster.testbed, cluster.load
    report.begin(
        "2. A gateway freezes past its lease",
        f"SIGSTOP {gateway.name}, in the middle of {HELD_RUNS} answers, a command and a card payment.",
    )
    hold = trio.Event()
    runs = await cluster.hold_runs(gateway, "frozen", hold)
    unsafe = {"hung": command("hung", f"{STUBBORN} sleep 300"), "paying": charge("paying", cluster.lease)}
    runs += [await load.send(name, name, cue, via=gateway.url) for name, cue in unsafe.items()]
    await until(lambda: testbed.effects().keys() >= unsafe.keys(), "the tools to start")

    gateway.process.send_signal(signal.SIGSTOP)
    commands = working_in(testbed.folder / "work") & working_in(gateway.folder)
    await cluster.resumed_at(runs)
    overlap = commands & working_in(testbed.folder)
    report.check(
        bool(commands) and not await survivors(commands),
        "Its commands end without its help, while it is frozen.",
    )
    report.check(not overlap, "They were gone before another gateway took over.", timed=True)
    await cluster.check_answered(runs, "The other gateways answer in its place.")

    hold.set()
    gateway.process.send_signal(signal.SIGCONT)
    report.say(f"SIGCONT. {gateway.name} wakes to find its model's answers waiting, and its payment done.")
    runs += [await load.send(run.key, f"{run.id}-next", Cue(), via=gateway.url) for run in runs]
    await cluster.check_answered(runs, "It serves those sessions again, and agrees on them.", via=gateway.url)


async def _hand_over(cluster: Cluster, gateway: Gateway) -> None:
    report, testbed = cluster.report, cluster.testbed
    report.begin(
        "3. A gateway is stopped",
        f"SIGTERM {gateway.name}, with {HELD_RUNS} answers under way and {SCHEDULES} schedules due soon.",
    )
    names = [f"reminder-{number}" for number in range(SCHEDULES)]
    due = time.time() + 5
    async with trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(_schedule, testbed, gateway, name, due)
    runs = await cluster.hold_runs(gateway, "stopped", trio.Event())

    stopped_at = trio.current_time()
    await testbed.stop(gateway, signal.SIGTERM)
    seconds = report.figures["hand_over_seconds"] = round(await cluster.resumed_at(runs) - stopped_at, 2)
    report.check(gateway.process.returncode == 0, "It exits cleanly.")
    report.check(seconds <= HAND_OVER_SECONDS, f"Its runs are handed over in {seconds} s.", timed=True)
    await cluster.check_answered(runs, "Each is answered.")

    await _check_schedules(cluster, names)
    await testbed.start(gateway.name)


async def _schedule(testbed: Testbed, gateway: Gateway, name: str, due: float) -> None:
    message = testbed.model.cue(name, Cue(seconds=1.0))
    await testbed.client.ask(
        "schedules.add", via=gateway.url, key=name, message=message, at=due, idempotencyKey=name
    )


async def _check_schedules(cluster: Cluster, names: list[str]) -> None:
    report, testbed = cluster.report, cluster.testbed
    cues = [testbed.model.cues[name] for name in names]
    await until(lambda: all(cue.calls for cue in cues), "the schedules to fire")

    shares = Counter(cue.calls[0].gateway for cue in cues)
    spread = ", ".join(f"{count} on {name}" for name, count in sorted(shares.items()))
    report.check(len(shares) > 1, f"Their work spreads over the gateways: {spread}.", timed=True)

    firings = [
        [said.label for said in await testbed.client.history(name)].count("schedule") for name in names
    ]
    report.check(firings == [1] * len(names), f"{len(names)} schedules fired {sum(firings)} times.")


async def _cut_commits(cluster: Cluster, cutter: CommitCutter) -> None:
    cluster.report.begin(
        "4. Connections are cut in mid-commit",
        f"{CUTS} commits get no answer. Half of them have landed, and their gateways cannot know which.",
    )
    cutter.cuts_to_make = CUTS
    await until(lambda: not cutter.cuts_to_make, "commits to cut")
    await _check_service(cluster, "cut")


async def _restart_database(cluster: Cluster, server: ScratchPostgres) -> None:
    cluster.report.begin("5. The database crashes", "PostgreSQL stops with no checkpoint, and starts again.")
    await cluster.load.see_progress()
    await trio.to_thread.run_sync(server.restart)
    await _check_service(cluster, "restarted")


async def _check_service(cluster: Cluster, name: str) -> None:
    runs = []
    with trio.fail_after(PATIENCE):
        for gateway in cluster.testbed.gateways:
            id = f"{name}-{gateway.name}"
            runs.append(await cluster.load.send(name, id, charge(id, 0), via=gateway.url))

    await cluster.check_answered(runs, "All three gateways carry on by themselves.")
    await cluster.load.see_progress()
