import os
import shutil
import subprocess

import pytest

from turnkeep.drill import processes
from turnkeep.drill.audit import Audit
from turnkeep.drill.client import HistoryMessage
from turnkeep.drill.load import Sent
from turnkeep.drill.model import answer_to

ANSWER = answer_to("a")
NOTICE = 'No reply to "Do #a": it was interrupted.'


def question(id):
    return HistoryMessage("user", f"Do #{id}", "", id, ())


def settlement(id, text):
    return HistoryMessage("assistant", text, "", id, (id,))


def judged(sent, history):
    audit = Audit()
    audit.judge_session(sent, history)
    faults = [name for name, found in audit.faults.items() if found]
    return faults or [name for name in ("answered", "noticed") if audit.counts[name]]


@pytest.mark.parametrize(
    ("accepted", "outcomes", "questions", "settlements", "verdict"),
    [
        (1, {("answered", ANSWER)}, 1, [ANSWER], "answered"),
        (0, {("answered", ANSWER)}, 1, [ANSWER], "answered"),
        (1, {("failed", NOTICE)}, 1, [NOTICE], "noticed"),
        (1, set(), 1, [], "lost"),
        (1, set(), 1, [ANSWER], "lost"),
        (1, {("answered", ANSWER)}, 0, [ANSWER], "lost"),
        (1, {("answered", ANSWER)}, 1, [], "lost"),
        (1, {("answered", answer_to("b"))}, 1, [answer_to("b")], "lost"),
        (1, {("failed", "Sorry.")}, 1, ["Sorry."], "lost"),
        (2, {("answered", ANSWER)}, 1, [ANSWER], "doubled"),
        (1, {("answered", ANSWER)}, 2, [ANSWER], "doubled"),
        (1, {("answered", ANSWER)}, 1, [NOTICE, ANSWER], "doubled"),
        (1, {("answered", ANSWER), ("failed", NOTICE)}, 1, [ANSWER], "doubled"),
    ],
)
def test_each_message_gets_one_verdict(accepted, outcomes, questions, settlements, verdict):
    history = [question("a")] * questions + [settlement("a", text) for text in settlements]

    assert judged([Sent("key", "a", "Do #a", accepted, outcomes)], history) == [verdict]


def test_messages_that_change_places_are_found():
    sent = [Sent("key", id, f"Do #{id}", 1, {("answered", answer_to(id))}) for id in "ab"]
    history = [said for id in "ba" for said in (question(id), settlement(id, answer_to(id)))]

    assert judged(sent, history) == ["out_of_order"]


@pytest.mark.parametrize("table", ["table_from_proc", "table_from_lsof"])
async def test_a_process_that_is_left_is_found(tmp_path, monkeypatch, table):
    if not (os.path.exists("/proc/self/cwd") if table == "table_from_proc" else shutil.which("lsof")):
        pytest.skip(f"This system has no source for {table}.")
    monkeypatch.setattr(processes, "process_table", getattr(processes, table))
    monkeypatch.setattr(processes, "GONE_SECONDS", 0.01)

    script = "exec 3<&0; (cd /; echo ready; exec cat <&3) & wait"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, **pipes) as shell:
        shell.stdout.readline()
        found = processes.working_in(tmp_path)

        assert len(found) == 2
        assert await processes.survivors(found) == found

    assert await processes.survivors(found) == set()
