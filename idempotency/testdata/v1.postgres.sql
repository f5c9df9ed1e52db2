-- A database as version 1 of the schema holds it. Every release must read it, so never change this file.

CREATE TABLE bullgo_schema (
    version       integer NOT NULL,
    pruned_before timestamptz
);
INSERT INTO bullgo_schema (version) VALUES (1);

CREATE TABLE bullgo_markers (
    key           text COLLATE "C" NOT NULL,
    step          text COLLATE "C" NOT NULL DEFAULT '',
    result        text NOT NULL DEFAULT 'null',
    committed_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    prefix        text NOT NULL DEFAULT '',
    queue         text NOT NULL DEFAULT '',
    job_id        text NOT NULL DEFAULT '',
    job_timestamp bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (key, step)
);
CREATE INDEX bullgo_markers_committed_at ON bullgo_markers (committed_at);

CREATE TABLE bullgo_outbox (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    uid           text NOT NULL DEFAULT replace(gen_random_uuid()::text, '-', ''),
    queue         text NOT NULL,
    name          text NOT NULL,
    data          text NOT NULL DEFAULT '{}',
    opts          text NOT NULL DEFAULT '{}',
    key           text,
    created_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    claimed_until timestamptz,
    error         text
);
CREATE INDEX bullgo_outbox_pending ON bullgo_outbox (id) WHERE error IS NULL;

INSERT INTO bullgo_markers (key, step, result, committed_at, prefix, queue, job_id, job_timestamp) VALUES
    ('v1:7d45cdb2acd8e9ab81312815ac4306cc9622d7fd9eb696b8a3b45db6a3fbd76a', '', '{"total":12,"note":"\u0000\ud83d"}',
        '2023-11-14 22:13:21+00', 'bull', 'orders', 'done', 1700000000000),
    ('v1:cce02982477d168735e8b953ea1be959a49c63dfbbfc7c451eb436d057a32830', 'reserve', '"seat 4"',
        '2023-11-14 22:13:21+00', 'bull', 'orders', 'halfway', 1700000000000),
    ('b1:0131c4fe2628dea430f5c1cc8d425c7ff9e33258302b59aa362ebaa3e211dc90', '', '"paid"',
        '2023-11-14 22:13:21+00', 'bull', 'orders', '9', 1700000000000),
    ('h1:c7906cf2bcfff29051c2da45449e83a3d5833ab7e07ea982bb1b1d1a66344a0a', '', '"odd"',
        '2023-11-14 22:13:21+00', 'bull', 'orders', '10', 1700000000000),
    ('o1:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', '', '"relayed"',
        '2023-11-14 22:13:21+00', 'bull', 'orders', 'outbox-aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', 1700000000000);
INSERT INTO bullgo_markers (key, committed_at) VALUES ('an event', '2023-11-14 22:13:21+00');

INSERT INTO bullgo_outbox (uid, queue, name, data, opts, key, created_at, claimed_until, error) VALUES
    ('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', 'orders', 'job', '"published before"', '{"attempts":0}', NULL, '2023-11-14 22:13:21+00', '2023-11-14 22:13:21+00', NULL),
    ('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb', 'orders', 'job', '"pending"', '{"jobId":"mine","attempts":3,"delay":5000}', 'my key', '2023-11-14 22:13:21+00', NULL, NULL),
    ('cccccccccccccccccccccccccccccccc', 'orders', 'job', '{', '{}', NULL, '2023-11-14 22:13:21+00', NULL, 'data: not valid JSON');
