//! A cluster that lasts for one test.

use std::{
    env,
    ffi::OsStr,
    ops::Deref,
    path::{Path, PathBuf},
    thread,
};

use tokio::process::Command;

use super::{
    Api, RUNNER_NAMESPACE, Run,
    image::{self, STAND_INS},
    project_path,
    sandbox::Sandbox,
};

/// Set for a test that runs inside a cluster's network namespace, to that cluster's directory.
const INSIDE: &str = "CLUSTER_TEST_DIR";

/// The parts of a control plane that most tests do without.
#[derive(Clone, Copy)]
pub enum Component {
    Scheduler,
    ControllerManager,
}

/// A cluster with the EphemeralRunner CRD and the namespaces `default` and [`RUNNER_NAMESPACE`].
/// It dereferences to its administrator's [`Api`].
pub struct Cluster {
    admin: Api,
    dir: PathBuf,
    /// `None` in a cluster that runs pods, which belongs to the parent process.
    sandbox: Option<Sandbox>,
}

impl Cluster {
    /// etcd and an API server.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// etcd, an API server and `components`. Nodes are plain objects: see [`super::node`].
    pub async fn start_with(components: &[Component]) -> Self {
        let names = components.iter().map(|component| match component {
            Component::Scheduler => "scheduler",
            Component::ControllerManager => "controller-manager",
        });
        let sandbox = Sandbox::for_control_plane().await;
        sandbox.script("up").args(names).run().await;
        Self::connect(sandbox.dir().to_owned(), Some(sandbox)).await
    }

    /// Runs `test` on a whole cluster, whose one node, `node-a`, runs pods. Every image that the
    /// recordings name, and [`super::BUSYBOX`], is a busybox there.
    ///
    /// That cluster has a network namespace of its own, in which the calling test is run again
    /// from its start. So this call must be all that the test does.
    pub async fn running_pods(test: impl AsyncFnOnce(&Self)) {
        match env::var_os(INSIDE) {
            Some(dir) => test(&Self::connect(dir.into(), None).await).await,
            None => rerun_inside(None).await,
        }
    }

    /// [`Self::running_pods`], with the Dockerfile's image on the node as [`super::IMAGE`].
    pub async fn running_image(test: impl AsyncFnOnce(&Self)) {
        match env::var_os(INSIDE) {
            Some(dir) => test(&Self::connect(dir.into(), None).await).await,
            None => rerun_inside(Some(image::archive().await)).await,
        }
    }

    async fn connect(dir: PathBuf, sandbox: Option<Sandbox>) -> Self {
        let cluster = Self {
            admin: Api::from_kubeconfig(&dir.join("kubeconfig")).await,
            dir,
            sandbox,
        };
        cluster.install_runner_crd().await;
        cluster.add_namespace("default").await;
        cluster.add_runner_namespace(RUNNER_NAMESPACE).await;
        cluster
    }

    pub(super) fn runs_pods(&self) -> bool {
        self.sandbox.is_none()
    }

    /// A directory that goes with the cluster. The components' logs are in it.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A program, to be run from the repository's root as the cluster's administrator.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(project_path(""))
            .env("KUBECONFIG", self.dir.join("kubeconfig"))
            .env("KUBECACHEDIR", self.dir.join("kubectl-cache"));
        command
    }

    pub async fn kubectl(&self, args: &[&str]) -> String {
        self.command("kubectl").args(args).run().await
    }

    pub async fn helm(&self, args: &[&str]) -> String {
        self.command("helm").args(args).run().await
    }

    /// Kills the API server. etcd stays.
    pub async fn stop_api_server(&self) {
        self.control_plane("stop-api").await;
    }

    /// Starts the API server again, at the same address, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.control_plane("start-api").await;
    }

    async fn control_plane(&self, action: &str) {
        let mut script = self.command(project_path("tests/bin/control-plane"));
        script.arg(action).arg(&self.dir).run().await;
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.admin
    }
}

async fn rerun_inside(image: Option<&Path>) {
    // The test runner names each thread after its test.
    let test = thread::current().name().unwrap().to_owned();
    let sandbox = Sandbox::for_node().await;
    sandbox.script("up").args(STAND_INS).run().await;
    if let Some(archive) = image {
        sandbox.script("load").arg(archive).run().await;
    }
    let output = sandbox
        .script("run")
        .arg(env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored", "--show-output"])
        .env(INSIDE, sandbox.dir())
        .run()
        .await;
    println!("{output}");
    assert!(output.contains(" 1 passed"), "{test} did not run");
}
