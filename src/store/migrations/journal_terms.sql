-- The index of `journal`: a row says that a call or an event with this `time` has this term.
CREATE TABLE journal_terms (term BIGINT NOT NULL, time BIGINT NOT NULL);
CREATE INDEX journal_terms_by_term ON journal_terms (term, time);
CREATE INDEX journal_terms_by_time ON journal_terms (time);

-- The last record of each stream whose terms are there.
ALTER TABLE journal_streams ADD COLUMN indexed_to BIGINT NOT NULL DEFAULT 0;
