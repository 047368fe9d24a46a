-- The directory: the listed sessions, by their last commit and by each flag of `Topic`. It is in the row that a
-- commit writes anyway. The flag of open turns changes with the time, so one index serves both.
ALTER TABLE sessions ADD COLUMN active_at REAL;
ALTER TABLE sessions ADD COLUMN topics INTEGER NOT NULL DEFAULT 0;
CREATE VIEW directory AS SELECT id AS session, key, active_at AS at, topics FROM sessions WHERE active_at IS NOT NULL;
CREATE INDEX directory_recent ON sessions (topics & 1, active_at, key) WHERE active_at IS NOT NULL;
CREATE INDEX directory_2 ON sessions (key) WHERE topics & 2 = 2;
CREATE INDEX directory_4 ON sessions (key) WHERE topics & 4 = 4;
CREATE INDEX directory_8 ON sessions (key) WHERE topics & 8 = 8;
CREATE INDEX directory_16 ON sessions (key) WHERE topics & 16 = 16;
CREATE INDEX directory_32 ON sessions (key) WHERE topics & 32 = 32;
CREATE INDEX directory_64 ON sessions (key) WHERE topics & 64 = 64;

CREATE TRIGGER message_added AFTER INSERT ON log WHEN new.kind = 'message' BEGIN
    INSERT OR IGNORE INTO unindexed VALUES (new.position >> 32, new.position);
END;

-- A search of `marks` loads every record that it compares. So a large value is here, and '' stands for it there.
CREATE TABLE large_marks (session INTEGER NOT NULL, name BLOB NOT NULL, value BLOB NOT NULL, UNIQUE (session, name));
CREATE TRIGGER large_mark_removed AFTER DELETE ON marks WHEN old.value = '' BEGIN
    DELETE FROM large_marks WHERE session = old.session AND name = old.name;
END;
CREATE TRIGGER large_mark_replaced AFTER UPDATE OF value ON marks WHEN old.value = '' BEGIN
    DELETE FROM large_marks WHERE session = old.session AND name = old.name;
END;

-- Tool calls' arguments are now terms too. Erasing must name exactly the terms that were indexed, so the index
-- is built again, between commits. Until then a search reads through what it lacks.
INSERT INTO search (search) VALUES ('delete-all');
INSERT OR REPLACE INTO unindexed SELECT id, id << 32 FROM sessions;
