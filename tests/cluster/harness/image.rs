//! The images of a cluster that runs pods.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use tokio::{process::Command, sync::OnceCell};

use super::{Run, project_path, sandbox::require_buildah};

/// The Dockerfile's image, under the name that the manifests give it.
pub const IMAGE: &str = concat!("registry.example.com/podtailor:", env!("CARGO_PKG_VERSION"));
/// A busybox that sleeps, unless it is given a command.
pub const BUSYBOX: &str = "docker.io/local/pause:1";

/// The recordings' images, for which a busybox stands in.
pub const STAND_INS: [&str; 5] = [
    "ghcr.io/actions/actions-runner:2.330.0",
    "docker.io/library/alpine:3.20",
    "docker.io/library/node:22",
    "docker.io/library/postgres:16",
    "docker.io/library/redis:7",
];

/// The Dockerfile's final stage, as an archive. It is built once for all tests.
pub async fn archive() -> &'static Path {
    static ARCHIVE: OnceCell<PathBuf> = OnceCell::const_new();
    ARCHIVE.get_or_init(build).await
}

/// A directory with the static binary stands in for the build stage, so that no registry is needed.
async fn build() -> PathBuf {
    require_buildah();
    let work = tempfile::tempdir().unwrap();
    let stage = work.path().join("build");
    fs::create_dir(&stage).unwrap();
    static_binary("dev", &stage.join("podtailor")).await;

    let archive = Path::new(env!("CARGO_TARGET_TMPDIR")).join("image.tar");
    // buildah does not overwrite one.
    let _ = fs::remove_file(&archive);
    Command::new("buildah")
        .current_dir(work.path())
        .arg(format!("--root={}/root", work.path().display()))
        .arg(format!("--runroot={}/run", work.path().display()))
        .args([
            "--storage-driver=vfs",
            "bud",
            "--isolation=chroot",
            "--pull-never",
        ])
        .arg(format!("--build-context=build={}", stage.display()))
        .arg(format!(
            "--tag=docker-archive:{}:{IMAGE}",
            archive.display()
        ))
        .arg("--file")
        .args([project_path("Dockerfile"), stage])
        .run()
        .await;
    archive
}

/// The image's one file.
#[allow(dead_code, reason = "for the benchmarks")]
pub async fn program() -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("podtailor-static");
    static_binary("release", &program).await;
    program
}

/// The Dockerfile's command on a given profile, writing to `output` so that the binary that other
/// tests run stays in place. `PODTAILOR_STATIC_BINARY` names a file to take instead.
async fn static_binary(profile: &str, output: &Path) {
    if let Some(binary) = env::var_os("PODTAILOR_STATIC_BINARY") {
        fs::copy(binary, output).unwrap();
        return;
    }
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo sets these for a test, and build scripts that watch them would all run again.
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
        .current_dir(project_path(""))
        .args([
            "rustc",
            "--locked",
            "--profile",
            profile,
            "--bin",
            "podtailor",
            "--",
        ])
        .args(["-C", "target-feature=+crt-static", "-C", "strip=symbols"])
        .arg(format!("--emit=link={}", output.display()))
        .run()
        .await;
}
