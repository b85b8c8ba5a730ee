//! Where the commands get their answers: from the observer, or from its file.

use std::{
    io::{self, BufReader},
    path::PathBuf,
    time::Duration,
};

use anyhow::bail;
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::port_forward::PortForward;
use crate::features::history::observer::{
    Database, backup,
    query::{Answer, Entry, Page, Query, Search},
};

#[derive(clap::Args)]
#[group(id = "source")]
#[command(next_help_heading = "Where the history is")]
pub struct Options {
    /// The namespace that podtailor is installed in [default: the one that it is registered in, or podtailor]
    #[arg(short, long, env = "PODTAILOR_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Read this file, and do not ask the observer
    #[arg(long, env = "PODTAILOR_DATABASE", value_name = "FILE")]
    database: Option<PathBuf>,
}

pub struct History {
    connection: Connection,
    /// Shown only on a terminal, and cleared when the source is dropped.
    progress: ProgressBar,
}

enum Connection {
    File(PathBuf),
    Observer(PortForward),
}

impl Options {
    pub async fn open(&self) -> anyhow::Result<History> {
        let progress = ProgressBar::new_spinner()
            .with_message("reading the history")
            .with_finish(ProgressFinish::AndClear);
        progress.enable_steady_tick(Duration::from_millis(100));
        let connection = match &self.database {
            Some(path) => Connection::File(path.clone()),
            None => {
                Connection::Observer(Box::pin(PortForward::open(self.namespace.clone())).await?)
            }
        };
        Ok(History {
            connection,
            progress,
        })
    }
}

impl History {
    pub async fn ask(&mut self, query: &Query) -> anyhow::Result<Answer> {
        match &mut self.connection {
            Connection::File(path) => Ok(Database::open_for(path, query)?.answer(query)?),
            Connection::Observer(observer) => observer.ask(query).await,
        }
    }

    pub async fn copy_to(self, file: PathBuf) -> anyhow::Result<()> {
        match self.connection {
            Connection::File(path) => Ok(Database::open_to_read(&path)?.copy_to(&file)?),
            Connection::Observer(mut observer) => {
                let chunks = observer
                    .backup()
                    .await?
                    .into_data_stream()
                    .map_err(io::Error::other);
                let exported = BufReader::new(SyncIoBridge::new(StreamReader::new(chunks)));
                Ok(tokio::task::spawn_blocking(move || backup::import(&file, exported)).await??)
            }
        }
    }

    /// Calls `each` for every job that is found, the newest first. Returns the first page, less its entries.
    pub async fn search(
        mut self,
        mut search: Search,
        mut each: impl FnMut(Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<Page> {
        let mut first = None;
        loop {
            let Answer::Jobs(mut page) = self.ask(&Query::Jobs(search.clone())).await? else {
                bail!(WRONG_ANSWER);
            };
            let found = u32::try_from(page.entries.len())?;
            page.entries.drain(..).try_for_each(&mut each)?;
            search.limit = search.limit.map(|limit| limit.saturating_sub(found));
            search.after = page.next;
            let total = first.get_or_insert(page).total;
            if search.after.is_none() || search.limit == Some(0) {
                return Ok(first.unwrap_or_default());
            }
            if self.progress.length().is_none() {
                self.progress.set_style(ProgressStyle::with_template(
                    "{bar:30} {human_pos} of {human_len} jobs",
                )?);
                self.progress.set_length(total.into());
            }
            self.progress.inc(found.into());
        }
    }
}

pub const WRONG_ANSWER: &str =
    "the observer answered another question; use the same version of podtailor as it runs";
