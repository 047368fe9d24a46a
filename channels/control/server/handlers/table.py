"""Which function serves each method, and how it takes its turn among a connection's other requests."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from turnkeep.channels.control.protocol import methods
from turnkeep.channels.control.server.handlers import chat, history, sessions, transcripts, work
from turnkeep.channels.control.server.peer import Peer

Handler = Callable[[Peer, Any], Awaitable[object]]

# Every request starts after the `ordered` ones that were sent to its session before it.
# A `read` may have a large answer, so only a few run at once. A `slow` one holds up nothing.
Pace = Literal["ordered", "read", "slow"]

HANDLERS: dict[type[methods.Method[Any]], tuple[Handler, Pace]] = {
    methods.Health: (sessions.health, "slow"),
    methods.ChatSend: (chat.send, "ordered"),
    methods.ChatAbort: (chat.abort, "ordered"),
    methods.ChatHistory: (history.history, "read"),
    methods.ChatInject: (chat.inject, "ordered"),
    methods.ChatAttachment: (history.attachment, "read"),
    methods.TurnsWait: (chat.wait, "slow"),
    methods.TurnsList: (chat.list_turns, "read"),
    methods.TurnsTimeline: (chat.timeline, "read"),
    methods.SessionsSubscribe: (sessions.subscribe, "ordered"),
    methods.SessionsUnsubscribe: (sessions.unsubscribe, "ordered"),
    methods.SessionsList: (sessions.list_sessions, "read"),
    methods.SessionsStatus: (sessions.status, "read"),
    methods.SessionsSearch: (sessions.search, "read"),
    methods.SessionsReset: (sessions.reset, "ordered"),
    methods.SessionsCompact: (sessions.compact, "slow"),
    methods.SessionsFork: (sessions.fork, "slow"),
    methods.SessionsDelete: (sessions.delete, "ordered"),
    methods.SessionsLog: (history.log, "read"),
    methods.SessionsImport: (transcripts.import_session, "slow"),
    methods.StateGet: (sessions.get_state, "read"),
    methods.StateSet: (sessions.set_state, "ordered"),
    methods.ApprovalsList: (work.list_approvals, "read"),
    methods.ApprovalsResolve: (work.resolve, "ordered"),
    methods.JobsList: (work.list_jobs, "read"),
    methods.JobsOutput: (work.job_output, "read"),
    methods.JobsKill: (work.kill_job, "ordered"),
    methods.SchedulesAdd: (work.add_schedule, "ordered"),
    methods.SchedulesList: (work.list_schedules, "read"),
    methods.SchedulesRemove: (work.remove_schedule, "ordered"),
}
