-- A legacy client's answer to a modern server's question, on its way to the replica where the call waits.
CREATE TABLE answers (id TEXT PRIMARY KEY, body TEXT NOT NULL, tally TEXT NOT NULL, expires BIGINT NOT NULL);
CREATE INDEX answers_expires ON answers (expires);
