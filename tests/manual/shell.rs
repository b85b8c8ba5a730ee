//! Runs the manual's commands as a reader would, but with no cluster.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::page::{Block, regex, root};

/// A folder that stands in for a clone of the repository.
pub struct Shell(TempDir);

pub struct Output {
    pub status: i32,
    /// Standard output and standard error.
    pub text: String,
}

impl Shell {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["examples", "manifests", "tests"] {
            symlink(root().join(name), folder.path().join(name)).unwrap();
        }
        Self(folder)
    }

    pub fn save(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    pub fn run(&self, command: &str) -> Output {
        let programs = Path::new(env!("CARGO_BIN_EXE_podtailor")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        let output = Command::new("sh")
            .args(["-c", &format!("{command} 2>&1")])
            .current_dir(&self.0)
            // Without the caller's variables and home, no command can find a cluster.
            .env_clear()
            .env("HOME", self.0.path())
            .env("PATH", path)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        Output {
            status: output.status.code().unwrap(),
            text: String::from_utf8(output.stdout).unwrap(),
        }
    }
}

/// One `podtailor` command of a block.
pub struct Invocation {
    /// Without any pipe, redirection or comment.
    pub command: String,
    /// In a `console` block, the lines that follow it.
    pub shown_output: Vec<String>,
}

pub fn invocations(block: &Block) -> Vec<Invocation> {
    let text = block.text.replace("\\\n", " ");
    let text = regex(r"cargo run (-\S+ )*?-- ").replace_all(&text, "podtailor ");
    let entries: Vec<&str> = match block.language.as_str() {
        "sh" => text.lines().collect(),
        "console" => regex(r"(?m)^\$ ").split(&text).collect(),
        _ => Vec::new(),
    };
    let separator = regex(r" (&&|\|\||\||>|<|#) ");
    let mut invocations = Vec::new();
    for entry in entries {
        let (line, output) = entry.split_once('\n').unwrap_or((entry, ""));
        let commands = separator.split(line).map(str::trim);
        let commands = commands.filter(|it| it.starts_with("podtailor "));
        invocations.extend(commands.map(|command| Invocation {
            command: command.into(),
            shown_output: output.lines().map(String::from).collect(),
        }));
    }
    invocations
}
