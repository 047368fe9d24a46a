-- Laid out so that a commit touches few pages.

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,
    epoch INTEGER NOT NULL DEFAULT 1,
    revision INTEGER NOT NULL DEFAULT 0,
    wake_at REAL,
    listed INTEGER NOT NULL DEFAULT 0,
    posted INTEGER NOT NULL DEFAULT 0,
    answered INTEGER NOT NULL DEFAULT 0,
    due_at REAL AS (CASE WHEN posted > answered THEN 0 ELSE wake_at END),
    state TEXT
);
CREATE INDEX sessions_due ON sessions (due_at) WHERE due_at IS NOT NULL;

-- A position is (session << 32) + seq. It keeps a session's rows together, with no index to write.
CREATE TABLE log (
    position INTEGER PRIMARY KEY,
    generation INTEGER NOT NULL,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    body TEXT NOT NULL
);

CREATE TABLE marks (
    session INTEGER,
    name BLOB,
    at REAL NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (session, name)
) WITHOUT ROWID;

CREATE TABLE inbox (
    session INTEGER NOT NULL,
    number INTEGER NOT NULL,
    body TEXT NOT NULL,
    answer TEXT,
    answered_at REAL,
    PRIMARY KEY (session, number)
);

-- Holds terms only, under each message's position.
CREATE VIRTUAL TABLE search USING fts5 (terms, content = '', detail = none, columnsize = 0, tokenize = ascii);

-- Work that commits leave for later: positions from `start` on are not yet in `search`, and positions up to
-- `through` are hidden but not yet removed.
CREATE TABLE unindexed (session INTEGER PRIMARY KEY, start INTEGER NOT NULL);
CREATE TABLE erasing (session INTEGER PRIMARY KEY, through INTEGER NOT NULL);
-- Has its one row while the pages of `search` may still hold words of erased messages.
CREATE TABLE purging (one INTEGER PRIMARY KEY, has_begun INTEGER NOT NULL);
