"""A wait takes one answer, and a call runs only as it was approved."""

import json
from collections import defaultdict
from collections.abc import Iterator

from turnkeep.actors.contracts.entries import Noted
from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.harness.events import Answered, Stored, ToolRun
from turnkeep.actors.harness.simulation.plan import Ask, Plan
from turnkeep.actors.harness.timeline import Timeline
from turnkeep.actors.session.waits import Complete

GUARDED = ("guarded", "later")


def unapproved_calls(timeline: Timeline) -> Iterator[str]:
    decisions: dict[str, list[str]] = defaultdict(list)
    for event in timeline.events:
        if isinstance(event, Stored):
            notes = [entry for entry in event.entries if isinstance(entry, Noted)]
            decisions[event.key] += [note.text for note in notes if note.event == "approval"]
        elif isinstance(event, ToolRun) and event.tool in GUARDED:
            own = [text for text in decisions[event.key] if f"({event.call_id}): allow" in text]
            if not own and not any("allow-always" in text for text in decisions[event.key]):
                yield f"In {event.key!r}, call {event.call_id} ran without approval."

            edited = own[-1].partition("with the arguments ")[2] if own else ""
            if edited and json.loads(edited) != json.loads(event.arguments):
                yield f"In {event.key!r}, call {event.call_id} ran without its approver's changes."


def wrong_answers(plan: Plan, timeline: Timeline) -> Iterator[str]:
    """One that comes early is dropped if its wait never begins. Where a loop may run, any can be early."""
    must_count = {step.id for step in plan.steps if isinstance(step, Ask) and step.request == "complete"}
    codes: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for event in timeline.of(Answered):
        if isinstance(request := event.keyed.request, Complete):
            code = event.answer.code if isinstance(event.answer, Refused) else "accepted"
            codes[event.key, event.keyed.id, request.text].add(code)

    for (key, id, text), heard in codes.items():
        entries = (entry for stored in timeline.of(Stored) if stored.key == key for entry in stored.entries)
        used = sum(
            text in each.text
            for each in entries
            if isinstance(each, Message) and (each.role == "tool" or each.label == "job")
        )
        if used > 1:
            yield f"In {key!r}, the answer {id} ended {used} waits."
        elif not used and "accepted" in heard and id in must_count and plan.agent == "fixed":
            yield f"In {key!r}, the answer {id} was accepted, and its wait never got it."
