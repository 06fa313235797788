-- People who signed in at the issuer: a row for each console session, account session and authorized client.
CREATE TABLE sign_ins (
    id TEXT PRIMARY KEY,
    -- A digest of the issuer and the subject.
    person TEXT NOT NULL,
    claims TEXT NOT NULL,
    -- The issuer's refresh token, encrypted under a key that is derived from the client secret.
    refresh_token BYTEA,
    -- When the issuer last vouched for the claims.
    checked BIGINT NOT NULL,
    -- Until then, one process is asking the issuer again.
    lease BIGINT NOT NULL,
    -- How many codes and refresh tokens the client has redeemed, and when it redeemed the last.
    generation BIGINT NOT NULL,
    rotated BIGINT NOT NULL,
    ended BIGINT,
    expires BIGINT NOT NULL,
    -- The client that the person allowed, as JSON. A browser's session has none.
    client TEXT
);
CREATE INDEX sign_ins_person ON sign_ins (person);
CREATE INDEX sign_ins_ended ON sign_ins (ended);
CREATE INDEX sign_ins_expires ON sign_ins (expires);
