-- Whose rights a Slack user decides with. `code` is the hash of a code that waits to be typed in Slack.
CREATE TABLE slack_links (
    principal TEXT PRIMARY KEY,
    slack_user TEXT UNIQUE,
    code TEXT UNIQUE,
    code_expires BIGINT
);

-- The message that was posted for an approval in each channel.
CREATE TABLE slack_messages (
    approval TEXT NOT NULL REFERENCES approvals ON DELETE CASCADE,
    channel TEXT NOT NULL,
    ts TEXT NOT NULL,
    PRIMARY KEY (approval, channel)
);
