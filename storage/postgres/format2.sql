-- These do not check the writer's format. functions.sql replaces them with ones that do.
DROP FUNCTION IF EXISTS
    turnkeep.be_durable(),
    turnkeep.claim(bytea, text, float8),
    turnkeep.post(bytea, text),
    turnkeep.commit(jsonb);

-- The listed sessions, by their last commit and by each flag of `Topic`. It is apart from the sessions, so
-- that a commit can still update that row in place. The flag of open turns changes with the time, so one index
-- serves both.
CREATE TABLE turnkeep.directory (
    session bigint PRIMARY KEY,
    key bytea NOT NULL,
    at float8 NOT NULL,
    topics integer NOT NULL
);
CREATE INDEX directory_recent ON turnkeep.directory ((topics & 1), at, key);
CREATE INDEX directory_2 ON turnkeep.directory (key) WHERE topics & 2 = 2;
CREATE INDEX directory_4 ON turnkeep.directory (key) WHERE topics & 4 = 4;
CREATE INDEX directory_8 ON turnkeep.directory (key) WHERE topics & 8 = 8;
CREATE INDEX directory_16 ON turnkeep.directory (key) WHERE topics & 16 = 16;
CREATE INDEX directory_32 ON turnkeep.directory (key) WHERE topics & 32 = 32;
CREATE INDEX directory_64 ON turnkeep.directory (key) WHERE topics & 64 = 64;

-- No purged session had a higher epoch or post. A new session counts on from here, so a gateway that still
-- believes in the old one can neither write to it nor read another's answer.
CREATE TABLE turnkeep.purged (highest bigint NOT NULL);
INSERT INTO turnkeep.purged VALUES (0);
