"""The stored form of states, entries and requests. A failure here means that the format has changed.

Tags, kinds and mark names never change. If a field was added on purpose, see "A stored field" in
`docs/architecture.md`, and then write `records.json` again: `python -m tests.formats.test_tags`.
"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import attrs
import pytest

from tests.formats.sample import WRITTEN_AT, Model, Stuck, before_reset, open_sample
from tests.formats.stores import execute, load_sample
from turnkeep.actors.contracts.entries import KINDS
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.kernel.behaviour import KeyedRequest
from turnkeep.actors.session import codec
from turnkeep.actors.session.codec import Unreadable
from turnkeep.actors.session.erasure import generation_mark
from turnkeep.actors.session.jobs import job_mark
from turnkeep.actors.session.state import State
from turnkeep.actors.session.step import request_mark, wanted
from turnkeep.actors.session.subagents import approval_mark
from turnkeep.actors.session.turns import turn_mark
from turnkeep.storage.contract import Row
from turnkeep.storage.formats import FORMAT_VERSION

RECORDS = Path(__file__).with_name("records.json")

# Each request's tag, and the name in its marks. Format 1 took both from the name of the class.
REQUESTS = {
    "abort": "Abort",
    "add_schedule": "AddSchedule",
    "append": "Append",
    "assign": "Assign",
    "dismiss": "Dismiss",
    "inject": "Inject",
    "kill_job": "KillJob",
    "relay_approvals": "RelayApprovals",
    "remove_schedule": "RemoveSchedule",
    "reset": "Reset",
    "resolve": "Resolve",
    "return_answer": "ReturnAnswer",
    "send": "Send",
    "set_note": "SetNote",
    "set_state": "SetState",
    "spawn": "Spawn",
    "start_command": "StartCommand",
}

TAGS = {"entry": KINDS, "block": codec.BLOCK_TAGS, "loop": codec.LOOP_TAGS, "request": codec.REQUEST_TAGS}


def stored_records():
    """Each record's fields and defaults, under its tag or under the field through which it is reached."""
    names = {State: "state", KeyedRequest: "inbox"}
    names |= {record: f"{family}:{tag}" for family, tags in TAGS.items() for record, tag in tags.items()}
    pending, records = sorted(names, key=names.get), {}

    while pending:
        record = pending.pop(0)
        fields = records[names[record]] = {}
        for field in sorted(attrs.fields(record), key=lambda field: field.name):
            parts = list(parts_of(field.type))
            choices = sorted(word for part in parts if get_origin(part) is Literal for word in get_args(part))
            default = (
                "required"
                if field.default is attrs.NOTHING
                else json.dumps(field.default, default=attrs.asdict)
            )
            fields[field.name] = f"{default} of {'|'.join(choices)}" if choices else default

            for part in parts:
                if isinstance(part, type) and attrs.has(part) and part not in names:
                    names[part] = f"{names[record]}.{field.name}"
                    pending.append(part)
    return records


def parts_of(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def test_tags_kinds_fields_and_defaults_are_the_pinned_ones():
    assert stored_records() == json.loads(RECORDS.read_text())


@pytest.mark.parametrize("family", TAGS)
def test_no_two_records_share_a_tag(family):
    assert len(set(TAGS[family].values())) == len(TAGS[family])


def test_marks_have_the_names_that_format_1_gave_them():
    marks = {tag: request_mark(request, "x") for request, tag in codec.REQUEST_TAGS.items()}
    assert marks.items() >= {tag: f"request:{name}:x" for tag, name in REQUESTS.items()}.items()

    others = [turn_mark("x"), job_mark("x"), approval_mark("x"), generation_mark(2)]
    assert others == ["turn:x", "job:x", "approval:x", "generation:2"]


RUN = {"id": "r", "turns": [{"id": "t", "at": 1.0, "preview": "hi"}], "first_seq": 1}
CALL = {"id": "c", "provider_id": "p", "tool": "write", "arguments": "{}", "ticket": 4}
PEER_REQUEST = {"to": "child", "id": "x", "request": {"type": "dismiss"}, "ticket": 5}
TEXT = {"type": "text", "text": "private"}


@pytest.mark.parametrize(
    "state",
    [
        {"novel": "private"},
        {"calls": [CALL | {"novel": "private"}]},
        {"run": RUN | {"novel": "private"}},
        {"run": RUN | {"loop": {"type": "tool_loop", "novel": "private"}}},
        {"run": RUN | {"loop": {"type": "novel"}}},
        {"peer_requests": [PEER_REQUEST | {"request": {"type": "novel"}}]},
        {"queue_mode": "novel"},
    ],
)
def test_a_state_with_anything_unknown_is_refused(state):
    with pytest.raises(Unreadable, match=r"state cannot be read .* newer turnkeep") as caught:
        codec.decode_state(json.dumps(state))
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("novel", {}, ""),
        ("message", {"role": "user", "content": [TEXT], "novel": 1}, "unknown field novel"),
        ("message", {"role": "user", "content": [TEXT | {"novel": 1}]}, "unknown field novel"),
        ("message", {"role": "user", "content": [{"type": "novel"}]}, ""),
    ],
)
def test_an_entry_with_anything_unknown_is_refused(kind, body, cause):
    with pytest.raises(Unreadable, match=f"Entry 7 cannot be read .*{cause}"):
        codec.from_row(Row(7, 1, 1.0, kind, json.dumps(body)))


@pytest.mark.parametrize("body", [{"type": "novel"}, {"type": "abort", "novel": 1}])
def test_a_request_with_anything_unknown_is_refused(body):
    with pytest.raises(Unreadable, match="A request cannot be read"):
        codec.decode_request(json.dumps({"id": "x", "request": body}))


async def test_a_gateway_does_not_commit_over_a_state_that_it_cannot_read(tmp_path, monkeypatch):
    monkeypatch.setattr("turnkeep.actors.kernel.supervisor.RESTART_SECONDS", 0)
    location = tmp_path / "state.db"
    load_sample(FORMAT_VERSION, location)
    row = "WHERE CAST(key AS TEXT) = 'open'"
    execute(location, f"UPDATE sessions SET state = json_set(state, '$.novel', 1) {row}")
    query = f"SELECT state, revision FROM sessions {row}"
    [before] = execute(location, query)

    options = {"model": Model(awake=True), "channel": Stuck(), "hook": before_reset, "at": WRITTEN_AT + 60}
    async with open_sample(location, tmp_path, **options) as runtime:
        with pytest.raises(Refused, match="unknown field novel"):
            await runtime.session("open").send("hello")
        assert (await (await runtime.session("other").send("hello")).wait()).text == "Re: hello"

    assert execute(location, query) == [before]


LOOP = {"ticket": 3, "since": 2.0, "steps": 4, "tokens": 90, "tries": {"model": 1, "retry_at": 9.0}}
CLOCK = {"spent": 1.5, "clock_started": 2.0, "interruptions": 2, "suspensions": 1, "faults": 1}
SOLO = {"ticket": 2, "granted": True}


@pytest.mark.parametrize(
    ("old", "new", "tickets"),
    [
        ({"seq": 3}, {"seq": 3}, []),
        ({"run": RUN}, {"run": RUN | {"loop": {"type": "tool_loop"}}}, []),
        ({"posts": [PEER_REQUEST]}, {"peer_requests": [PEER_REQUEST]}, [5]),
        (
            {"run": RUN | CLOCK | LOOP | {"calls": [CALL], "files": [7], "admission": SOLO}},
            {
                "run": RUN | CLOCK | {"loop": {"type": "tool_loop", **LOOP}, "solo_resume": SOLO},
                "calls": [CALL],
                "files": [7],
            },
            [2, 3, 4],
        ),
    ],
)
def test_a_state_of_format_1_is_upgraded_whole(old, new, tickets):
    state = codec.decode_state(json.dumps(old))
    assert json.loads(codec.encode(state)) == new
    assert codec.decode_state(json.dumps(new)) == state
    assert sorted(wanted(state)) == tickets


@pytest.mark.parametrize(
    ("words", "decision"),
    [("allow-once", "allow-once"), ("deny by a (b): allow-always", "deny"), ("expired", "expired")],
)
def test_a_decision_of_format_1_gets_its_fields_from_its_words(words, decision):
    body = {"event": "approval", "text": f"exec (fd91): {words}"}
    note = codec.from_row(Row(7, 1, 1.0, "noted", json.dumps(body)))
    assert (note.approval_id, note.decision) == ("fd91", decision)


if __name__ == "__main__":
    RECORDS.write_text(json.dumps(stored_records(), indent=1, sort_keys=True) + "\n")
