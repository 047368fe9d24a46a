-- Enters the sessions of format 1 in the directory. It looks for the names of fields and parses nothing, so a
-- damaged state cannot stop it. Empty fields were not stored, and a user's text has its quotes escaped.
INSERT INTO turnkeep.directory
SELECT id, key,
    coalesce(substring(state FROM '"updated":([0-9]{1,20}(?:[.][0-9]{1,20})?)')::float8, 0),
    CASE WHEN state LIKE '%"turns":[%' OR state LIKE '%"queue":[%' THEN 1 ELSE 0 END
    + CASE WHEN state LIKE '%"approval_expires":%' OR state LIKE '%"approvals":[%' THEN 2 ELSE 0 END
    + CASE WHEN state LIKE '%"jobs":[%' THEN 4 ELSE 0 END
    + CASE WHEN state LIKE '%"schedules":[%' THEN 8 ELSE 0 END
    + CASE WHEN state LIKE '%"problem":%' OR state LIKE '%"undeliverable":[%' THEN 16 ELSE 0 END
FROM turnkeep.sessions WHERE listed AND NOT EXISTS (SELECT 1 FROM turnkeep.directory WHERE session = id);
