-- The keys that sign Tidegate-Identity, in PKCS #8. The newest is only published, and the one before it signs.
CREATE TABLE identity_keys (serial BIGINT PRIMARY KEY, secret BYTEA NOT NULL);

-- One user's credential for one upstream. `secret` and `pending`, a sign-in that has begun, are encrypted.
-- `connection` is new each time that the user connects, and null once the credential has ended.
CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    person TEXT NOT NULL,
    upstream TEXT NOT NULL,
    place TEXT NOT NULL,
    connection TEXT,
    connected BIGINT,
    secret BYTEA,
    pending BYTEA,
    leased_until BIGINT NOT NULL,
    revision BIGINT NOT NULL
);
CREATE INDEX connections_person ON connections (person);
CREATE INDEX connections_revision ON connections (revision);

-- The upstream's session for a client whose own began before its user connected.
CREATE TABLE late_sessions (id TEXT PRIMARY KEY, account TEXT NOT NULL, body TEXT NOT NULL, opened BIGINT NOT NULL);
CREATE INDEX late_sessions_account ON late_sessions (account, opened);
