-- Times are microseconds since 1970, UTC. Flags are 0 or 1. A `revision` is that of the row's last change.

CREATE TABLE revisions (topic BIGINT PRIMARY KEY, revision BIGINT NOT NULL);
INSERT INTO revisions VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0);

CREATE TABLE secrets (name TEXT PRIMARY KEY, secret BYTEA NOT NULL);

-- Running totals, so that a cap is checked without counting rows. A row's `tally` names the total it is in.
CREATE TABLE tallies (name TEXT PRIMARY KEY, entries BIGINT NOT NULL, bytes BIGINT NOT NULL);

CREATE TABLE keys (
    name TEXT PRIMARY KEY,
    hash BYTEA NOT NULL,
    prefix TEXT NOT NULL,
    caller TEXT NOT NULL,
    created BIGINT NOT NULL,
    expires BIGINT,
    revoked BIGINT,
    requests BIGINT NOT NULL,
    last_used BIGINT,
    revision BIGINT NOT NULL
);
CREATE INDEX keys_revision ON keys (revision);

CREATE TABLE freezes (id TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE listed_upstreams (upstream TEXT PRIMARY KEY);
CREATE TABLE pins (
    id TEXT PRIMARY KEY,
    upstream TEXT NOT NULL,
    name TEXT NOT NULL,
    digest BYTEA NOT NULL,
    definition TEXT NOT NULL,
    class TEXT NOT NULL,
    floor TEXT NOT NULL,
    accepted_digest BYTEA,
    accepted_definition TEXT,
    listed BIGINT NOT NULL,
    changed BIGINT NOT NULL
);
CREATE INDEX pins_upstream ON pins (upstream);

CREATE TABLE history (
    id TEXT PRIMARY KEY,
    upstream TEXT NOT NULL,
    tool TEXT NOT NULL,
    started BIGINT NOT NULL,
    succeeded BIGINT,
    -- Set until the row is first updated, so that an upsert can tell whether it inserted.
    is_first BIGINT NOT NULL,
    tally TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX history_tally ON history (tally);
CREATE INDEX history_expires ON history (expires);

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    tool TEXT NOT NULL,
    call_id TEXT NOT NULL,
    tally TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX tasks_expires ON tasks (expires);

CREATE TABLE spent_tokens (id TEXT PRIMARY KEY, tally TEXT NOT NULL, expires BIGINT NOT NULL);
CREATE INDEX spent_tokens_expires ON spent_tokens (expires);

CREATE TABLE blobs (
    id TEXT PRIMARY KEY,
    meta TEXT,
    tally TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX blobs_tally ON blobs (tally, expires);
CREATE INDEX blobs_expires ON blobs (expires);
CREATE TABLE blob_chunks (
    blob_id TEXT NOT NULL REFERENCES blobs ON DELETE CASCADE,
    place BIGINT NOT NULL,
    chunk BYTEA NOT NULL,
    PRIMARY KEY (blob_id, place)
);

-- Amounts are decimals, kept as text so that both engines keep them exact.
CREATE TABLE budgets (
    id TEXT PRIMARY KEY,
    rule TEXT NOT NULL,
    scope TEXT NOT NULL,
    used TEXT NOT NULL,
    most TEXT NOT NULL,
    window_ms BIGINT NOT NULL,
    tally TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX budgets_expires ON budgets (expires);
CREATE TABLE charges (
    budget TEXT NOT NULL REFERENCES budgets ON DELETE CASCADE,
    slot BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    amount TEXT NOT NULL,
    PRIMARY KEY (budget, slot)
);
CREATE INDEX charges_latest ON charges (budget, latest);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    place BIGINT NOT NULL UNIQUE,
    binding TEXT NOT NULL,
    caller TEXT NOT NULL,
    pin TEXT NOT NULL,
    state TEXT NOT NULL,
    body TEXT NOT NULL,
    -- Whether it would have been voided, had its call not been on its way.
    withdrawn BIGINT NOT NULL DEFAULT 0,
    -- When the desk must next look at the row; null once it has ended and its arguments are erased.
    due BIGINT,
    -- The notices that nobody has taken yet: 1 for its opening, 2 for its end.
    untold BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX approvals_binding ON approvals (binding, place);
CREATE INDEX approvals_state ON approvals (state, place);
CREATE INDEX approvals_due ON approvals (due) WHERE due IS NOT NULL;
CREATE INDEX approvals_untold ON approvals (place) WHERE untold > 0;
CREATE INDEX approvals_revision ON approvals (revision);
CREATE INDEX approvals_expires ON approvals (expires);
CREATE TABLE approval_arguments (
    id TEXT PRIMARY KEY REFERENCES approvals ON DELETE CASCADE,
    bytes BIGINT NOT NULL,
    arguments TEXT NOT NULL
);

CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    pin TEXT NOT NULL,
    calls_left BIGINT NOT NULL,
    body TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX grants_pin ON grants (pin);
CREATE INDEX grants_expires ON grants (expires);

CREATE TABLE repeats (
    id TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    state TEXT NOT NULL,
    -- Running: until when its process has promised to be alive. Otherwise: when it ended.
    moment BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    tally TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    reply TEXT
);
CREATE INDEX repeats_revision ON repeats (revision);
CREATE INDEX repeats_expires ON repeats (expires);

-- The replicas' audit records, each line as it was written. `call` is the id that a call's or an end's record is about.
CREATE TABLE journal (
    stream TEXT NOT NULL,
    seq BIGINT NOT NULL,
    kind TEXT NOT NULL,
    call TEXT,
    time BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (stream, seq)
);
CREATE INDEX journal_by_time ON journal (time, stream, seq);
CREATE INDEX journal_by_call ON journal (call);
-- The last record shipped from each stream.
CREATE TABLE journal_streams (stream TEXT PRIMARY KEY, seq BIGINT NOT NULL);
