"""The only writer of a session: take a batch, step it, commit, publish, and match effects to the state."""

import logging
import math

import trio

from turnkeep.actors import limits
from turnkeep.actors.context.live import LiveView
from turnkeep.actors.effects.perform import perform
from turnkeep.actors.logs import describe, log, log_fault
from turnkeep.actors.refusal import Refused
from turnkeep.actors.session import reports
from turnkeep.actors.session.codec import decode_asked, decode_state
from turnkeep.actors.session.draft import Facts
from turnkeep.actors.session.entries import Noted
from turnkeep.actors.session.requests import Answer, Asked
from turnkeep.actors.session.state import Admission, Job
from turnkeep.actors.session.wanted import Effect, Outward, overdue, wanted
from turnkeep.actors.supervision.batch import Batch
from turnkeep.actors.supervision.host import Committed, Host
from turnkeep.actors.supervision.mailbox import Letter, Mailbox, Redirect
from turnkeep.storage.contract import Claim, Commit, OutcomeUnknown, StoreUnavailable

OUTPUT_FLUSH_SECONDS = 2.0

UNREADABLE = "The gateway that owns this session cannot read this request. It may be an older version."


class Actor:
    """Lives from a claim until it is idle, suspended, fenced or broken. It is its effects' `Scope`."""

    def __init__(self, key: str, claim: Claim, mailbox: Mailbox, host: Host) -> None:
        self.key = key
        self.agent = host.agent_for(key)
        self.services = host.services
        self.state = decode_state(claim.state)
        self.view = LiveView(host.services.journal, key, self.state, self.agent.settings.context_window)
        self.effects: dict[int, Effect] = {}

        self._host = host
        self._mailbox = mailbox
        self._epoch = claim.epoch
        self._revision = claim.revision
        self._inbox_is_due = claim.has_mail
        self._scopes: dict[int, trio.CancelScope] = {}
        """Of the effects' tasks, with those that were cancelled and have yet to end."""
        self._output: dict[int, reports.Emitted] = {}
        self._flush_at = math.inf

    async def run(self, opening: reports.Woke | reports.Parked) -> None:
        letters = [Letter(opening)]
        try:
            async with trio.open_nursery() as nursery:
                while letters:
                    letters += self._mailbox.take()
                    await self._handle(letters)
                    self._match_effects(nursery)
                    if isinstance(letters[0].mail, reports.Suspend):
                        break
                    letters = await self._next_letters()
        finally:
            self.services.feed.end_stream(self.key)
            for letter in letters:
                if letter.done is not None and not letter.done.is_set():
                    letter.finish(Redirect.AGAIN)

    def report(self, report: reports.Report) -> None:
        self._mailbox.put(Letter(report))

    async def report_and_wait(self, report: reports.Report) -> None:
        done = trio.Event()
        self._mailbox.put(Letter(report, done))
        await done.wait()

    def report_soon(self, report: reports.Emitted) -> None:
        self._output[report.ticket] = report
        if self._flush_at == math.inf:
            self._flush_at = trio.current_time() + OUTPUT_FLUSH_SECONDS
            self._mailbox.ring()

    def check_inbox(self) -> None:
        self._inbox_is_due = True
        self._mailbox.ring()

    async def _next_letters(self) -> list[Letter]:
        """The start of the next batch, or none if it is time to stop."""
        timing = self._host.timing
        leave_at = math.inf

        while True:
            now, stop_by = trio.current_time(), self._host.stop_by
            if stop_by is not None and (now >= stop_by or not self._is_worth_waiting_for()):
                return self._farewell()
            if stop_by is not None and self._host.store.lease is not None and not self.state.suspended:
                return [Letter(reports.Pause())]
            if self._mailbox.letters:
                return [self._mailbox.letters.popleft()]

            alarm_in = self.state.alarm - timing.clock() if self.state.alarm else math.inf
            if alarm_in <= 0 or now >= self._flush_at or self._inbox_is_due:
                return [Letter(reports.Tick())]
            if now >= leave_at:
                return []
            if not (self._scopes or self.effects or (self.state.run and self.state.run.clock_started)):
                leave_at = min(leave_at, now + timing.linger)

            # The floor keeps a rounding error in the wall clock from becoming a busy loop.
            look_at = now + min(max(alarm_in, 0.001), timing.recheck)
            await self._mailbox.wait(min(look_at, leave_at, self._flush_at, stop_by or math.inf))

    def _is_worth_waiting_for(self) -> bool:
        """Alone, a gateway that stops finishes what it can. In a cluster, only what cannot be repeated."""
        effects = self.effects.values()
        if self._host.store.lease is not None:
            return any(isinstance(effect, Outward) for effect in effects)
        return bool(self._mailbox.letters) or not all(
            isinstance(effect, Job | Admission) for effect in effects
        )

    def _farewell(self) -> list[Letter]:
        has_work = self.effects or self.state.suspended or self.state.open_turns()
        return [Letter(reports.Suspend())] if has_work else []

    async def _handle(self, letters: list[Letter]) -> None:
        """While the store is away, requests are refused and reports wait: nothing is half done."""
        while True:
            try:
                await self._decide_and_commit(letters)
                return
            except StoreUnavailable as error:
                self._note_outage(error)
                refusal = Refused(f"The store is unavailable: {error}", "unavailable")
                for letter in letters:
                    if isinstance(letter.mail, Asked):
                        letter.finish(refusal)

            kept = [letter for letter in letters if not isinstance(letter.mail, Asked)]
            letters[:] = kept or [Letter(reports.Tick())]
            await trio.sleep(limits.STORE_RETRY_SECONDS)
            letters += self._mailbox.take()

    async def _decide_and_commit(self, letters: list[Letter]) -> None:
        host = self._host
        facts = Facts(self.key, self.agent, self.services.health.rest_left)
        batch = Batch(host.store, facts, self.state, host.timing.clock(), not self._revision)
        output, self._output, self._flush_at = self._output, {}, math.inf
        remote = await self._read_inbox(batch) if self._inbox_is_due else []

        # Output goes first, so that a call that this batch ends has it in its result.
        everything = [*map(Letter, output.values()), *letters, *remote]
        if isinstance(letters[0].mail, reports.Suspend):
            # What has already finished is kept, and starts nothing more.
            everything.remove(letters[0])
            everything = [Letter(reports.Pause()), *everything, letters[0]]
        results = [await self._decide(batch, letter) for letter in everything]

        # After an outage, only a commit shows that the store works again.
        if batch.changed or (host.store_problem and self._revision):
            started = trio.current_time()
            await self._commit(batch.commit(self._epoch, self._revision + 1))
            self._publish(batch, trio.current_time() - started)

        for letter, result in zip(everything, results, strict=True):
            letter.finish(result)

    async def _read_inbox(self, batch: Batch) -> list[Letter]:
        self._inbox_is_due = False
        try:
            posts = await self._host.store.inbox(self.key, limits.BATCH)
        except StoreUnavailable:
            self._inbox_is_due = True
            raise

        # Look again afterwards: there may be more, or this batch may fail to commit.
        self._inbox_is_due |= bool(posts)
        letters = []
        for number, body in posts:
            try:
                letters.append(Letter(decode_asked(body), number=number))
            except (KeyError, TypeError, ValueError):
                batch.answer_post(number, Refused(UNREADABLE, "unavailable"))
        return letters

    async def _decide(self, batch: Batch, letter: Letter) -> Answer | Refused | None:
        result: Answer | Refused | None
        try:
            result = await batch.add(letter.mail)
        except Refused as refusal:
            result = refusal
        except Exception as error:
            # A request that breaks a rule fails alone. A report cannot be skipped, so it ends the actor.
            if isinstance(error, StoreUnavailable) or not isinstance(letter.mail, Asked):
                raise
            log_fault("A request failed", self.key, error, self.services.secrets)
            result = Refused(f"The runtime failed on this request: {describe(error, self.services.secrets)}")

        if letter.number:
            batch.answer_post(letter.number, result or {})
        return result

    async def _commit(self, commit: Commit) -> None:
        """Once the outcome is in doubt, only repeating the same commit can settle it."""
        in_doubt = False
        while True:
            try:
                await self._host.store.commit(commit)
                break
            except StoreUnavailable as error:
                in_doubt |= isinstance(error, OutcomeUnknown)
                if not in_doubt:
                    raise
                self._note_outage(error)
                await trio.sleep(limits.STORE_RETRY_SECONDS)

        self._revision = commit.revision
        self._host.store_problem = ""

    def _note_outage(self, error: StoreUnavailable) -> None:
        if not self._host.store_problem:
            log.error("The store is unavailable, so nothing new is accepted: %s", error)
        self._host.store_problem = str(error) or "unavailable"

        # Deadlines hold without a commit: a command may be what is filling the disk.
        for ticket in overdue(self.state, self.agent.settings, self._host.timing.clock()):
            if ticket in self._scopes:
                self._scopes[ticket].cancel()

    def _publish(self, batch: Batch, seconds: float) -> None:
        self.state = batch.state
        if batch.entries:
            self.view.committed(batch.state, batch.entries)
            self.services.feed.committed(self.key, batch.entries)
        if batch.answers:
            self._host.answered(self.key)

        for entry in batch.entries:
            if isinstance(entry, Noted):
                _log_note(self.key, entry)
        for observe in self._host.observers:
            observe(Committed(self.key, batch.state, batch.entries, seconds))

    def _match_effects(self, nursery: trio.Nursery) -> None:
        started, self.effects = self.effects, wanted(self.state)
        for ticket, scope in self._scopes.items():
            if ticket not in self.effects:
                scope.cancel()

        for ticket, effect in self.effects.items():
            if ticket not in started:
                scope = self._scopes[ticket] = trio.CancelScope()
                nursery.start_soon(self._perform, scope, effect)

    async def _perform(self, scope: trio.CancelScope, effect: Effect) -> None:
        with scope:
            # An actor that lost its lease between the commit and now must not act on it.
            await trio.lowlevel.checkpoint_if_cancelled()
            await perform(self, effect)

        del self._scopes[effect.ticket]
        if not self._scopes and not self.effects:
            self._mailbox.ring()


def _log_note(key: str, note: Noted) -> None:
    level = logging.INFO if note.event in ("approval", "job_started", "retry") else logging.WARNING
    ids = {"session": key, "turn": note.turn, "run": note.run}
    log.log(
        level, "Session %r: %s", key, note.text if note.text.isprintable() else repr(note.text), extra=ids
    )
