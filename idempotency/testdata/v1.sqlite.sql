-- A database as version 1 of the schema holds it. Every release must read it, so never change this file.

CREATE TABLE bullgo_schema (
    version       INTEGER NOT NULL,
    pruned_before INTEGER
) STRICT;
INSERT INTO bullgo_schema (version) VALUES (1);

CREATE TABLE bullgo_markers (
    key           TEXT NOT NULL,
    step          TEXT NOT NULL DEFAULT '',
    result        TEXT NOT NULL DEFAULT 'null',
    committed_at  INTEGER NOT NULL DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER)),
    prefix        TEXT NOT NULL DEFAULT '',
    queue         TEXT NOT NULL DEFAULT '',
    job_id        TEXT NOT NULL DEFAULT '',
    job_timestamp INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (key, step)
) STRICT;
CREATE INDEX bullgo_markers_committed_at ON bullgo_markers (committed_at);

CREATE TABLE bullgo_outbox (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    uid           TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    queue         TEXT NOT NULL,
    name          TEXT NOT NULL,
    data          TEXT NOT NULL DEFAULT '{}',
    opts          TEXT NOT NULL DEFAULT '{}',
    key           TEXT,
    created_at    INTEGER NOT NULL DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER)),
    claimed_until INTEGER,
    error         TEXT
) STRICT;
CREATE INDEX bullgo_outbox_pending ON bullgo_outbox (id) WHERE error IS NULL;

INSERT INTO bullgo_markers (key, step, result, committed_at, prefix, queue, job_id, job_timestamp) VALUES
    ('v1:7d45cdb2acd8e9ab81312815ac4306cc9622d7fd9eb696b8a3b45db6a3fbd76a', '', '{"total":12,"note":"\u0000\ud83d"}',
        1700000001000, 'bull', 'orders', 'done', 1700000000000),
    ('v1:cce02982477d168735e8b953ea1be959a49c63dfbbfc7c451eb436d057a32830', 'reserve', '"seat 4"',
        1700000001000, 'bull', 'orders', 'halfway', 1700000000000),
    ('b1:0131c4fe2628dea430f5c1cc8d425c7ff9e33258302b59aa362ebaa3e211dc90', '', '"paid"',
        1700000001000, 'bull', 'orders', '9', 1700000000000),
    ('h1:c7906cf2bcfff29051c2da45449e83a3d5833ab7e07ea982bb1b1d1a66344a0a', '', '"odd"',
        1700000001000, 'bull', 'orders', '10', 1700000000000),
    ('o1:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', '', '"relayed"',
        1700000001000, 'bull', 'orders', 'outbox-aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', 1700000000000);
INSERT INTO bullgo_markers (key, committed_at) VALUES ('an event', 1700000001000);

INSERT INTO bullgo_outbox (uid, queue, name, data, opts, key, created_at, claimed_until, error) VALUES
    ('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', 'orders', 'job', '"published before"', '{"attempts":0}', NULL, 1700000001000, 1700000001000, NULL),
    ('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb', 'orders', 'job', '"pending"', '{"jobId":"mine","attempts":3,"delay":5000}', 'my key', 1700000001000, NULL, NULL),
    ('cccccccccccccccccccccccccccccccc', 'orders', 'job', '{', '{}', NULL, 1700000001000, NULL, 'data: not valid JSON');
