//! Finding and running programs.

use std::{
    env,
    path::{Path, PathBuf},
    process::Stdio,
};

use tokio::process::Command;

/// A path in this repository.
pub fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Panics unless every program is on `PATH`.
pub fn require(programs: &[&str], how_to_install: &str) {
    let path = env::var_os("PATH").unwrap_or_default();
    let missing: Vec<_> = programs
        .iter()
        .filter(|program| !env::split_paths(&path).any(|dir| dir.join(program).is_file()))
        .collect();
    assert!(
        missing.is_empty(),
        "this test needs {missing:?} on PATH. To install:\n  {how_to_install}"
    );
}

/// Runs a command to its end.
pub trait Run {
    /// Its standard output, or on failure all that it printed.
    async fn try_run(&mut self) -> Result<String, String>;

    /// Its standard output.
    async fn run(&mut self) -> String {
        self.try_run().await.unwrap_or_else(|why| panic!("{why}"))
    }
}

impl Run for Command {
    async fn try_run(&mut self) -> Result<String, String> {
        let name = self.as_std().get_program().display().to_string();
        let output = self.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        let stdout = String::from_utf8_lossy(&output.stdout);
        if output.status.success() {
            return Ok(stdout.into_owned());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        Err(format!("{name}: {}\n{stdout}{stderr}", output.status))
    }
}
