-- The upstream sessions behind each legacy session at an endpoint, for other replicas and for after a restart.
CREATE TABLE endpoint_sessions (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    upstream TEXT NOT NULL,
    handshake TEXT NOT NULL,
    tally TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX endpoint_sessions_session ON endpoint_sessions (session);
CREATE INDEX endpoint_sessions_expires ON endpoint_sessions (expires);
