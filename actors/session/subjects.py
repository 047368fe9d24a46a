"""Every subject, in the order in which each part of a step visits them."""

from turnkeep.actors.session import (
    aborts,
    approvals,
    compaction,
    erasure,
    history_edits,
    hooks,
    jobs,
    outbox,
    peer_requests,
    queued_effects,
    resets,
    runs,
    saved_values,
    schedules,
    subagents,
    tool_calls,
    tool_loop,
    turns,
)

# Each sees what those before it have added: a run that ends leaves a reply, which the outbox then sends.
SUBJECTS = (
    compaction.SUBJECT,
    approvals.SUBJECT,
    turns.SUBJECT,
    tool_loop.SUBJECT,
    runs.SUBJECT,
    tool_calls.SUBJECT,
    queued_effects.SUBJECT,
    aborts.SUBJECT,
    jobs.SUBJECT,
    subagents.SUBJECT,
    resets.SUBJECT,
    schedules.SUBJECT,
    saved_values.SUBJECT,
    history_edits.SUBJECT,
    peer_requests.SUBJECT,
    outbox.SUBJECT,
    hooks.SUBJECT,
    erasure.SUBJECT,
)
