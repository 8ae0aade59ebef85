-- Times are seconds since 1970. Columns that hold JSON say so.

CREATE TABLE claims (
    id           INTEGER PRIMARY KEY,
    kind         TEXT NOT NULL,
    name         TEXT NOT NULL,
    user         TEXT NOT NULL,
    state        TEXT NOT NULL,
    arrival      INTEGER NOT NULL UNIQUE,
    request      TEXT NOT NULL,  -- JSON: its terms, and when it may start
    work         TEXT,           -- JSON: what a runner is to do
    output       BLOB,           -- a path
    likeness     TEXT NOT NULL,  -- claims that share it are expected to take as long
    sweep        INTEGER,
    reason       TEXT,           -- JSON
    submitted_at REAL NOT NULL,
    ended_at     REAL
);
CREATE INDEX claims_live ON claims (id) WHERE ended_at IS NULL;
CREATE INDEX claims_live_outputs ON claims (output) WHERE ended_at IS NULL;
CREATE INDEX claims_by_user ON claims (user, id);
CREATE INDEX claims_by_sweep ON claims (sweep) WHERE sweep IS NOT NULL;
CREATE INDEX claims_alike ON claims (likeness, id) WHERE state = 'succeeded';

CREATE TABLE attempts (
    claim      INTEGER NOT NULL REFERENCES claims,
    number     INTEGER NOT NULL,
    arrival    INTEGER NOT NULL,  -- the claim's at the time: a resumed job arrives anew
    pool       TEXT NOT NULL,
    mark       TEXT NOT NULL,
    cap_mib    INTEGER,
    peak_mib   INTEGER,
    reason     TEXT,              -- JSON
    started_at REAL NOT NULL,
    ended_at   REAL,
    remote     TEXT,              -- JSON: where a cluster has put it
    PRIMARY KEY (claim, number)
);
CREATE INDEX attempts_by_end ON attempts (ended_at);

CREATE TABLE grants (
    claim      INTEGER NOT NULL,
    attempt    INTEGER NOT NULL,
    card       TEXT NOT NULL,
    mib        INTEGER NOT NULL,
    whole      INTEGER NOT NULL,
    card_index INTEGER NOT NULL,
    card_model TEXT NOT NULL,
    card_mib   INTEGER,
    simulated  INTEGER NOT NULL,
    UNIQUE (claim, attempt, card),
    FOREIGN KEY (claim, attempt) REFERENCES attempts
);

-- Notebooks and environments, once each however many jobs use them.
CREATE TABLE blobs (
    key     TEXT PRIMARY KEY,
    content BLOB NOT NULL
);

-- So that an order that is sent again after a lost reply adds nothing.
CREATE TABLE orders (
    user        TEXT NOT NULL,
    key         TEXT NOT NULL,
    first_claim INTEGER NOT NULL,
    last_claim  INTEGER NOT NULL,
    PRIMARY KEY (user, key)
);

CREATE TABLE standings (
    user   TEXT NOT NULL,
    gpu    INTEGER NOT NULL,
    served INTEGER NOT NULL,
    oldest INTEGER,
    since  REAL NOT NULL,
    PRIMARY KEY (user, gpu)
);

CREATE TABLE reservations (
    id         TEXT PRIMARY KEY,
    pool       TEXT NOT NULL,
    cards      TEXT NOT NULL,  -- JSON: UUIDs
    starts_at  REAL NOT NULL,
    ends_at    REAL NOT NULL,
    user       TEXT,
    project    TEXT,
    model      TEXT,
    booked_end REAL NOT NULL   -- the end that an admin last gave it
);

-- What an admin has set by command. NULL leaves it to the settings.
CREATE TABLE card_choices (
    card          TEXT PRIMARY KEY,
    role          TEXT,
    runs_per_card INTEGER,
    drained       INTEGER NOT NULL
);

CREATE TABLE tokens (
    hash    TEXT PRIMARY KEY,
    user    TEXT NOT NULL,
    is_link INTEGER NOT NULL,  -- a sign-in link, which has no Unix account
    made_at REAL NOT NULL
);

-- A person in Jupyter, with their servers.
CREATE TABLE seats (
    user TEXT PRIMARY KEY,
    seat TEXT NOT NULL  -- JSON
);

-- Single facts, such as where the Hub is.
CREATE TABLE notes (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
);

-- Its rules and files are in its folder.
CREATE TABLE competitions (
    name     TEXT PRIMARY KEY,
    is_open  INTEGER NOT NULL,
    revision INTEGER NOT NULL  -- rises with each change that the baseline must be checked against
);

CREATE TABLE submissions (
    id          INTEGER PRIMARY KEY REFERENCES claims,  -- the claim that runs its notebook
    competition TEXT NOT NULL REFERENCES competitions ON DELETE CASCADE,
    user        TEXT NOT NULL,
    purpose     TEXT NOT NULL,
    revision    INTEGER NOT NULL,
    uploaded_at REAL NOT NULL,
    scoring     INTEGER REFERENCES claims,
    judged_at   REAL,
    reason      TEXT,  -- JSON
    public      REAL,
    private     REAL
);
CREATE INDEX submissions_by_user ON submissions (competition, user, uploaded_at);
CREATE INDEX submissions_unjudged ON submissions (id) WHERE judged_at IS NULL;

-- Who changed what.
CREATE TABLE changes (
    time   REAL NOT NULL,
    user   TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL
);
