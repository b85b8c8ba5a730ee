//! `podtailor observe`, and the commands that read its database.

use serde_json::Value;

use super::{
    Api, eventually,
    ports::unused_address,
    process::{Process, podtailor},
};

/// It is killed on drop. The next one on the same [`Api`] opens the same database.
pub struct Observer {
    _process: Process,
    api: Api,
}

impl Observer {
    /// The name of its database, for [`Api::file`].
    pub const DATABASE: &str = "history.db";

    /// Waits until it is ready.
    pub async fn start(api: &Api, flags: &[&str]) -> Self {
        let mut command = podtailor(api);
        command
            .args(["observe", "--database", Self::DATABASE])
            .args(flags);
        command.arg(format!("--query-port={}", unused_address().port()));
        Self {
            _process: Process::start(api, &mut command).await,
            api: api.clone(),
        }
    }

    /// What a command such as `["usage", "--by=job"]` prints. It must succeed.
    pub async fn run(&self, args: &[&str]) -> String {
        self.run_on_cluster(&[args, &["--database", Self::DATABASE]].concat())
            .await
    }

    /// As [`Self::run`], for a command that reads no database.
    pub async fn run_on_cluster(&self, args: &[&str]) -> String {
        let output = tokio::process::Command::from(podtailor(&self.api))
            .args(args)
            .output();
        let output = output.await.unwrap();
        assert!(output.status.success(), "{args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The records of all jobs, the newest first.
    pub async fn records(&self) -> Vec<Value> {
        serde_json::from_str(&self.run(&["jobs", "--since=2000-01-01", "-o=json"]).await).unwrap()
    }

    /// Waits until these are all the records, as in `a=running b=finished`, by the runner's name.
    pub async fn wait_for_outcomes(&self, expected: &str) {
        eventually(&format!("the records are {expected}"), async || {
            let entry = |it: &Value| format!("{}={}", it["runner"], it["outcome"]).replace('"', "");
            let mut found: Vec<_> = self.records().await.iter().map(entry).collect();
            found.sort();
            (found.join(" ") == expected).then_some(()).ok_or(found)
        })
        .await;
    }
}
