-- One row for each job. `record` is the JSON that `podtailor jobs -o json` prints, less its `admission`.
-- The columns that queries read come before it, so that they never load the rest of a long row.
-- Times are in seconds since 1970, CPU in millicores and memory in bytes.
CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL AS (record ->> 'id') STORED,
    created INTEGER NOT NULL AS (unixepoch(record ->> 'createdAt')) STORED,
    scheduled INTEGER AS (unixepoch(record ->> 'scheduledAt')) STORED,
    ended INTEGER AS (unixepoch(record ->> 'endedAt')) STORED,
    namespace TEXT AS (record ->> 'namespace') STORED,
    pod TEXT AS (record ->> 'pod') STORED,
    scale_set TEXT AS (record ->> 'scaleSet') STORED,
    repository TEXT COLLATE NOCASE AS (record ->> 'repository') STORED,
    workflow TEXT AS (record ->> 'workflow') STORED,
    job TEXT AS (record ->> 'job') STORED,
    run_id INTEGER AS (record ->> 'runId') STORED,
    outcome TEXT AS (record ->> 'outcome') STORED,

    -- Of the whole pod.
    cpu INTEGER AS (record ->> '$.resources.podRequests.cpuMillis') STORED,
    memory INTEGER AS (record ->> '$.resources.podRequests.memoryBytes') STORED,
    gpus INTEGER AS (record ->> '$.resources.gpus') STORED,
    cpu_used INTEGER AS (record ->> '$.usage.mean.cpuMillis') STORED,
    memory_used INTEGER AS (record ->> '$.usage.mean.memoryBytes') STORED,

    -- Of the job container.
    job_cpu INTEGER AS (record ->> '$.resources.requests.cpuMillis') STORED,
    job_memory INTEGER AS (record ->> '$.resources.requests.memoryBytes') STORED,
    peak_cpu INTEGER AS (record ->> '$.usage.peak.cpuMillis') STORED,
    peak_memory INTEGER AS (record ->> '$.usage.peak.memoryBytes') STORED,
    is_sized INTEGER AS (
        NOT record ->> '$.sizing.audit'
        AND coalesce(record ->> '$.sizing.requests.cpuMillis', record ->> '$.sizing.requests.memoryBytes') NOT NULL
    ) STORED,
    unsized_cpu INTEGER AS (record ->> '$.sizing.before.cpuMillis') STORED,
    unsized_memory INTEGER AS (record ->> '$.sizing.before.memoryBytes') STORED,
    ran_out INTEGER AS (record ->> 'outOfMemory') STORED,
    size_key INTEGER,
    -- What the estimator takes from the job; null if it takes nothing.
    run_seconds INTEGER,
    run_memory INTEGER,

    -- Ids of `parts`, and a JSON list of the names that were cut out of them.
    admission INTEGER,
    request INTEGER,
    runner INTEGER,
    node INTEGER,
    blanks TEXT,

    record TEXT NOT NULL
);
CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
CREATE INDEX jobs_by_time ON jobs (created);
CREATE INDEX jobs_by_repository ON jobs (repository, created);
CREATE INDEX jobs_by_run ON jobs (run_id);
CREATE INDEX jobs_by_pod ON jobs (pod);
CREATE INDEX jobs_running ON jobs (seq) WHERE ended IS NULL;
CREATE INDEX runs_by_key ON jobs (size_key, ended) WHERE run_memory NOT NULL;

-- JSON that many jobs have in common once their names are cut out, such as the pod that the hooks sent.
CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    -- The creation of the newest job that has it.
    used INTEGER NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX parts_by_use ON parts (used);

CREATE TABLE sizes (key INTEGER PRIMARY KEY, learnt TEXT NOT NULL);

-- Capacity that placeholders held for runners with no workflow pod. Each amount is multiplied by its seconds.
CREATE TABLE idle_headroom (
    hour INTEGER NOT NULL,
    scale_set TEXT NOT NULL,
    cpu REAL NOT NULL,
    memory REAL NOT NULL,
    gpus REAL NOT NULL,
    PRIMARY KEY (hour, scale_set)
) WITHOUT ROWID;

-- One row.
CREATE TABLE observer (
    -- When the observer last knew which pods exist.
    observed_until INTEGER,
    -- Why usage cannot be read, if it cannot.
    usage_problem TEXT
);
INSERT INTO observer DEFAULT VALUES;
