-- The keys that `podtailor sizes --forget` has asked the observer to forget.
CREATE TABLE forgotten (key INTEGER PRIMARY KEY);

-- For the jobs that have no workflow pod.
CREATE INDEX jobs_by_runner ON jobs (pod, record ->> 'runner') WHERE pod = '';

-- The time by which records were last aged, in seconds since 1970, and the JSON of `--prices`.
ALTER TABLE observer ADD COLUMN aged_until INTEGER;
ALTER TABLE observer ADD COLUMN prices TEXT;
UPDATE observer SET aged_until = observed_until;

-- Idle reservations gain their runners' namespace, and the JSON of their labels.
ALTER TABLE idle_headroom RENAME TO idle_by_scale_set;
CREATE TABLE idle_headroom (
    hour INTEGER NOT NULL,
    scale_set TEXT NOT NULL,
    cpu REAL NOT NULL,
    memory REAL NOT NULL,
    gpus REAL NOT NULL,
    namespace TEXT NOT NULL,
    labels TEXT NOT NULL,
    PRIMARY KEY (hour, scale_set, namespace, labels)
) WITHOUT ROWID;
INSERT INTO idle_headroom SELECT *, '', '{}' FROM idle_by_scale_set;
DROP TABLE idle_by_scale_set;
