-- Enters the sessions of format 1 in the directory. It looks for the names of fields and parses nothing, so a
-- damaged state cannot stop it. Empty fields were not stored, and a user's text has its quotes escaped.
UPDATE sessions SET (active_at, topics) = (
    CASE WHEN state LIKE '%"updated":%' THEN CAST(substr(state, instr(state, '"updated":') + 10, 32) AS REAL) ELSE 0 END,
    CASE WHEN state LIKE '%"turns":[%' OR state LIKE '%"queue":[%' THEN 1 ELSE 0 END
    + CASE WHEN state LIKE '%"approval_expires":%' OR state LIKE '%"approvals":[%' THEN 2 ELSE 0 END
    + CASE WHEN state LIKE '%"jobs":[%' THEN 4 ELSE 0 END
    + CASE WHEN state LIKE '%"schedules":[%' THEN 8 ELSE 0 END
    + CASE WHEN state LIKE '%"problem":%' OR state LIKE '%"undeliverable":[%' THEN 16 ELSE 0 END
) WHERE listed AND active_at IS NULL;
