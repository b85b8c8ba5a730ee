//! Mounting the runner's externals, which the hooks and dind's chart would copy for each job.
//!
//! Every container sees the files at one path, read-only. Where a copy was, there are links to that path.

mod runner;
mod workflow;

use serde_json::{Value, json};

pub use self::{runner::equip, workflow::follow};
use crate::{
    model::{
        fast_start::{FastStart, LINKS, NAME},
        history::Change,
        pod,
    },
    text::json::Json,
};

const SCRIPT: &str = include_str!("fast_start/link.sh");
const MOUNT: &str = "/podtailor/externals";
const LINKS_VOLUME: &str = "podtailor-externals-links";
const STORES: &str = "/var/lib/podtailor/externals";
const DEFAULT_HOME: &str = "/home/runner";

/// Where the files of one runner's image are.
struct Files<'a> {
    mode: FastStart,
    image: &'a str,
    /// Their folder in that image.
    source: String,
}

impl<'a> Files<'a> {
    fn of(mode: FastStart, runner: &'a Value) -> Self {
        let container = pod::container(runner, pod::RUNNER_CONTAINER);
        // The hooks look for them beside the work folder.
        let mut mounts = container["volumeMounts"].items().iter();
        let home = mounts
            .find_map(|it| it["mountPath"].text().strip_suffix("/_work"))
            .unwrap_or(DEFAULT_HOME);
        Self {
            mode,
            image: container["image"].text(),
            source: format!("{home}/externals"),
        }
    }

    fn volume(&self, namespace: &str, pull_policy: &str) -> Value {
        match self.mode {
            FastStart::Image => {
                json!({"name": NAME, "image": {"reference": self.image, "pullPolicy": pull_policy}})
            }
            FastStart::Node => {
                json!({"name": NAME, "hostPath": {"path": format!("{STORES}/{namespace}"), "type": "DirectoryOrCreate"}})
            }
        }
    }

    fn mount(&self) -> Value {
        let mut mount = json!({"name": NAME, "mountPath": MOUNT, "readOnly": true});
        if self.mode == FastStart::Image {
            mount["subPath"] = self.source.trim_start_matches('/').into();
        }
        mount
    }

    /// `in_use` are the stores that must stay, as of a time. Without it none is removed.
    fn command(
        &self,
        script: &str,
        target: &str,
        shape: &str,
        in_use: Option<(u64, &[String])>,
    ) -> Value {
        let (time, stores) = in_use.unwrap_or_default();
        let mode = json!(self.mode);
        let words = [
            "sh",
            "-c",
            script,
            "podtailor",
            mode.text(),
            &self.source,
            target,
            shape,
            self.image,
            &time.to_string(),
            &stores.join(" "),
        ];
        // The kubelet expands `$(NAME)`, and reads `$$` as `$`.
        words.iter().map(|word| word.replace('$', "$$")).collect()
    }
}

fn push(parent: &mut Value, list: &str, entry: Value) {
    parent.make(&[list]).make_list().push(entry);
}

fn has_volume(pod: &Value) -> bool {
    pod["spec"]["volumes"]
        .items()
        .iter()
        .any(|it| it["name"] == NAME)
}

/// Whether fast start made this change to `pod`. History withholds the command that it goes by, so it cannot be replayed.
pub fn is_own(change: &Change, pod: &Value) -> bool {
    let parts = [
        NAME,
        "~1podtailor~1externals",
        "~1__e",
        "/initContainers",
        "/imagePullSecrets",
    ];
    change.rules.is_empty()
        && has_volume(pod)
        && parts.iter().any(|part| change.path.contains(part))
}

#[cfg(test)]
mod tests;
