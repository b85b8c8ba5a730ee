//! One `podtailor serve` process.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
};

use super::{balancer::Endpoints, eventually, unused_address};

/// How much of its log a replica shows when a test fails.
const LINES_ON_FAILURE: usize = 40;

/// A process on loopback. It is killed on drop.
pub struct Replica {
    /// Its `--listen`.
    pub address: SocketAddr,
    /// Its `--admin-listen`.
    pub admin_address: SocketAddr,
    /// Its `--reports-listen`.
    pub reports_address: SocketAddr,
    /// Its `HOSTNAME`, which stands for its pod's name.
    pub name: String,
    process: Mutex<Child>,
    log: PathBuf,
    endpoints: Endpoints,
    http: reqwest::Client,
}

impl Replica {
    pub(super) fn spawn(
        name: String,
        program: &Path,
        args: &[String],
        kubeconfig: &Path,
        endpoints: Endpoints,
    ) -> Self {
        let [address, admin_address, reports_address] = [(); 3].map(|()| unused_address());
        let log = kubeconfig.with_file_name(format!("{name}.log"));
        let output = File::create(&log).unwrap();
        // setpriv becomes podtailor, and has it killed if the tests are.
        let process = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .arg(program)
            .args(args)
            .arg(format!("--listen={address}"))
            .arg(format!("--admin-listen={admin_address}"))
            .arg(format!("--reports-listen={reports_address}"))
            .env("KUBECONFIG", kubeconfig)
            .env("HOSTNAME", &name)
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        // reqwest needs rustls' default provider, which the cluster's client has installed by now.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self {
            address,
            admin_address,
            reports_address,
            name,
            process: Mutex::new(process),
            log,
            endpoints,
            http: http.build().unwrap(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    async fn get(&self, path: &str) -> reqwest::Result<String> {
        let url = format!("http://{}{path}", self.admin_address);
        let response = self.http.get(url).send().await?;
        response.error_for_status()?.text().await
    }

    pub async fn is_ready(&self) -> bool {
        self.get("/readyz").await.is_ok()
    }

    /// Waits for `/readyz`. From then on the API server's calls reach this replica.
    pub async fn wait_until_ready(&self) {
        eventually(&format!("{} is ready", self.name), async || {
            assert_eq!(self.exit_status(), None, "{} has exited", self.name);
            self.get("/readyz").await
        })
        .await;
        self.endpoints.add(self.address);
    }

    pub(super) fn is_serving(&self) -> bool {
        self.endpoints.contains(self.address)
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> String {
        self.get("/metrics").await.unwrap()
    }

    /// The sum of the samples that a selector such as `name` or `name{label="value"}` selects,
    /// or `None` if there are none.
    pub async fn metric(&self, selector: &str) -> Option<f64> {
        let (name, labels) = split_series(selector);
        let metrics = self.metrics().await;
        let samples = metrics.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| {
                let (its_name, its_labels) = split_series(series);
                its_name == name && labels.iter().all(|label| its_labels.contains(label))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }

    /// Sends SIGTERM, and takes it out of the endpoints, as deleting its pod would.
    pub fn terminate(&self) {
        self.endpoints.remove(self.address);
        // Its id may be another process's by now.
        assert_eq!(self.exit_status(), None, "{} has exited", self.name);
        let pid = self.pid().to_string();
        let mut kill = Command::new("sh");
        let status = kill.args(["-c", r#"kill -TERM "$0""#, &pid]).status();
        assert!(status.unwrap().success());
    }

    /// `kill -9`. The calls that it was answering fail.
    pub fn kill(&self) {
        self.endpoints.remove(self.address);
        let mut process = self.process.lock().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    pub async fn wait_for_exit(&self) -> ExitStatus {
        let what = format!("{} exits", self.name);
        eventually(&what, async || self.exit_status().ok_or("running")).await
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().unwrap().try_wait().unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES_ON_FAILURE)..];
            println!("--- the log of {} ends:\n{}", self.name, last.join("\n"));
        }
    }
}

fn split_series(series: &str) -> (&str, Vec<&str>) {
    match series.trim_end_matches('}').split_once('{') {
        Some((name, labels)) => (name, labels.split_terminator(',').collect()),
        None => (series, Vec::new()),
    }
}
