//! The processes and files of one cluster, and the limits on how many clusters there are.

use std::{
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Child, Stdio},
};

use tokio::{
    process::Command,
    sync::{Semaphore, SemaphorePermit},
    task::spawn_blocking,
};

use super::process::{project_path, require};

/// A control plane takes seconds of two cores to start; more at once only slow each other.
static SLOTS: Semaphore = Semaphore::const_new(2);

/// Kubelets share the machine's cgroups, so there is one at a time, across processes.
const NODE_LOCK: &str = "/run/lock/podtailor-node.lock";

const INSTALL_CONTROL_PLANE: &str = "micromamba create -y -p PREFIX -c conda-forge \
    kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm openssl   \
    # then put PREFIX/bin on PATH";
const INSTALL_NODE: &str = "apt-get install containerd runc containernetworking-plugins \
    busybox-static iproute2 buildah   # and run the tests as root";

/// A directory for one of the scripts in `tests/bin`. Dropping it stops what the script started.
pub struct Sandbox {
    script: PathBuf,
    dir: PathBuf,
    janitor: Child,
    _slot: SemaphorePermit<'static>,
}

impl Sandbox {
    pub async fn for_control_plane() -> Self {
        Self::new("tests/bin/control-plane", Stdio::null()).await
    }

    pub async fn for_node() -> Self {
        require(
            &["containerd", "ctr", "runc", "busybox", "ip"],
            INSTALL_NODE,
        );
        require(&["kubelet"], INSTALL_CONTROL_PLANE);
        let lock = File::create(NODE_LOCK).expect("only root can run pods");
        let lock = spawn_blocking(|| lock.lock().map(|()| lock)).await;
        Self::new("tests/bin/cluster", lock.unwrap().unwrap().into()).await
    }

    /// `held` stays open until everything is stopped.
    async fn new(script: &str, held: Stdio) -> Self {
        let programs = ["etcd", "kube-apiserver", "kubectl", "helm", "openssl"];
        require(&programs, INSTALL_CONTROL_PLANE);
        let slot = SLOTS.acquire().await.unwrap();
        let script = project_path(script);
        let dir = tempfile::tempdir().unwrap().keep();
        // It waits for the end of its input, so it also cleans up after tests that were killed.
        let janitor = process::Command::new("sh")
            .args(["-c", r#"cat >/dev/null; "$0" down "$1" && rm -rf "$1""#])
            .args([&script, &dir])
            .stdin(Stdio::piped())
            .stdout(held)
            .process_group(0)
            .spawn()
            .unwrap();
        Self {
            script,
            dir,
            janitor,
            _slot: slot,
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The script, with an action and the directory as its first arguments.
    pub fn script(&self, action: &str) -> Command {
        let mut command = Command::new(&self.script);
        command.arg(action).arg(&self.dir);
        command
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.janitor.wait();
    }
}

pub fn require_buildah() {
    require(&["buildah"], INSTALL_NODE);
}
