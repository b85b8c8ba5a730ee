//! Writing what the recorder has seen. What cannot be written stays in memory, and is tried again.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use tracing::{error, info};

use super::{Job, Recorder};
use crate::{
    features::history::observer::database::{Batch, Error},
    model::{
        history::Record,
        sizing::{Learnt, catalogue::Catalogue},
    },
};

/// Ended jobs that may wait for a disk with room, at up to 10 kB each. Older ones then go to the log alone.
const MAX_UNWRITTEN: usize = 5000;

/// If something else fills the disk, pruning does not help, and must not eat the history.
const BETWEEN_RELIEFS: Duration = Duration::from_hours(1);

impl Recorder {
    pub(super) fn save(&mut self, now: Timestamp) {
        // First, since it may make the room that writing needs.
        let today = self.calendar.follow(now);
        let pruned = self.database.prune(self.retention, today);
        self.catalogue.expire(today.as_second());
        match self.write(now, today).and(pruned) {
            Ok(()) => {
                if std::mem::take(&mut self.is_failing) {
                    info!("the database can be written again");
                }
                if !std::mem::replace(&mut self.has_reserve, true) {
                    self.database.keep_reserve();
                    self.metrics
                        .damaged_files
                        .set(self.database.damaged_files());
                }
            }
            Err(error) => {
                self.metrics.write_errors.inc();
                if !std::mem::replace(&mut self.is_failing, true) {
                    error!(%error, "cannot write the database; new records wait in memory");
                }
                if let Err(error) = self.mend(&error) {
                    error!(%error, "cannot mend the database");
                }
                self.print_unwritten(MAX_UNWRITTEN);
            }
        }
        self.wanted_sizes
            .send_replace(self.catalogue.wanted().cloned());
        let count = |number: usize| i64::try_from(number).unwrap_or(i64::MAX);
        self.metrics.running.set(count(self.running.len()));
        self.metrics.unwritten.set(count(self.ended.len()));
        self.metrics.keys.set(count(self.catalogue.len()));
        if let Ok(bytes) = self.database.bytes() {
            self.metrics.database_bytes.set(bytes);
        }
    }

    fn mend(&mut self, error: &Error) -> Result<(), Error> {
        if error.is_damage() {
            self.database.start_anew()?;
            self.running
                .values_mut()
                .for_each(|job| job.is_stored = false);
            (self.is_state_stored, self.has_reserve) = (false, false);
        } else if error.is_full()
            && self
                .last_relief
                .is_none_or(|it| it.elapsed() >= BETWEEN_RELIEFS)
        {
            (self.last_relief, self.has_reserve) = (Some(Instant::now()), false);
            self.retention.max_bytes = self.retention.max_bytes.min(self.database.make_room()?);
            let bytes = self.retention.max_bytes;
            error!(
                bytes,
                "the disk is full, so the oldest records go until the database is this small"
            );
        }
        Ok(())
    }

    /// Gives up on storing all but the newest `kept`.
    pub(super) fn print_unwritten(&mut self, kept: usize) {
        let excess = self.ended.len().saturating_sub(kept);
        for Job {
            record, admission, ..
        } in self.ended.drain(..excess)
        {
            self.metrics.ended(&record);
            log(&Record {
                admission,
                ..record
            });
        }
    }

    fn write(&mut self, now: Timestamp, today: Timestamp) -> Result<(), Error> {
        let batch = self.database.batch()?;
        for job in self.running.values().filter(|job| !job.is_stored) {
            save(&batch, job)?;
        }
        let mut ended = Vec::new();
        for job in &self.ended {
            if save(&batch, job)? {
                ended.push(batch.record(&job.record.id)?);
            }
        }
        // Until then, a published size would come back as soon as it was forgotten.
        if self.catalogue.wanted().is_some() {
            for key in batch.take_forgotten()? {
                self.catalogue.remove(key);
            }
        }
        for record in &ended {
            learn(record, &mut self.catalogue, &batch)?;
        }
        for (key, learnt) in self.catalogue.unstored() {
            batch.set_learnt(key, learnt)?;
        }
        for (idler, hours) in &self.idle_headroom {
            batch.add_idle_headroom(idler, *hours, now)?;
        }
        if !self.is_state_stored {
            batch.set_state(self.observed_until, today, self.usage_problem.as_deref())?;
        }
        batch.commit()?;

        for job in self.running.values_mut() {
            (job.admission, job.inputs, job.is_stored) = (None, None, true);
        }
        self.ended.clear();
        self.idle_headroom.clear();
        self.catalogue.mark_stored();
        self.is_state_stored = true;
        for record in &ended {
            self.metrics.ended(record);
            log(record);
        }
        Ok(())
    }
}

fn learn(record: &Record, catalogue: &mut Catalogue, batch: &Batch<'_>) -> Result<(), Error> {
    let (was_refused, base) = (record.was_refused_as_sized(), record.static_size());
    let Some(key) = record
        .size_key()
        .filter(|_| was_refused || record.as_run().is_some())
    else {
        return Ok(());
    };
    // Under another static size, learning starts again.
    let before = catalogue
        .get(key)
        .filter(|it| it.base.is_none_or(|own| own == base));
    let mut learnt = Learnt::from_runs(&batch.runs(key, base)?, before);
    learnt.base = Some(base);
    if let Some(cpu_millis) = record.cpu_if_starved() {
        learnt.starved(cpu_millis);
    }
    if was_refused {
        learnt.pause(record.created_at.as_second());
    }
    catalogue.put(key, learnt, &record.repository);
    Ok(())
}

fn save(batch: &Batch<'_>, job: &Job) -> Result<bool, Error> {
    batch.save(&job.record, job.admission.as_deref(), job.inputs.as_ref())
}

/// One JSON line on standard output, whatever the log's format. The log itself is on standard error.
fn log(record: &Record) {
    if let (Ok(line), false) = (serde_json::to_string(record), cfg!(test)) {
        drop(writeln!(io::stdout(), "{line}"));
    }
}
