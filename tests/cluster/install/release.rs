//! The scripts of the release workflow, run in its order. Nothing is published.

use std::fs;

use tokio::process::Command;

use crate::harness::{Run, project_path};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REPOSITORY: &str = "registry.example.com/acme/podtailor";

#[tokio::test]
async fn a_tag_becomes_a_command_a_chart_and_their_checksums() {
    let work = tempfile::tempdir().unwrap();
    let run = async |program: &str, args: &[&str]| {
        let mut command = if program.starts_with("release/") {
            Command::new(project_path(program))
        } else {
            Command::new(program)
        };
        command.current_dir(&work).args(args).try_run().await
    };
    let binary = env!("CARGO_BIN_EXE_podtailor");

    for (script, args, complaint) in [
        ("release/version", &["latest"][..], "is not a version"),
        ("release/version", &["v99.0.0"], "Chart.yaml must have"),
        ("release/command", &["99.0.0", binary, "dist"], "not 99.0.0"),
        ("release/bundle", &["Acme/Image", "dist"], "in lower case"),
    ] {
        let said = run(script, args).await.unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }

    let version = run("release/version", &[&format!("v{VERSION}")]).await;
    assert_eq!(version.unwrap().trim(), VERSION);
    run("release/command", &[VERSION, binary, "dist"])
        .await
        .unwrap();
    run("release/bundle", &[REPOSITORY, "dist"]).await.unwrap();

    let check = "cd dist && sha256sum --check SHA256SUMS";
    let checked = run("sh", &["-c", check]).await.unwrap();
    assert_eq!(checked.matches(": OK").count(), 4, "{checked}");
    let unpack = "tar -xzf dist/podtailor-*-linux-*.tar.gz && ./podtailor --version";
    let reported = run("sh", &["-c", unpack]).await.unwrap();
    assert_eq!(reported.trim(), format!("podtailor {VERSION}"));

    let image = format!("image: \"{REPOSITORY}:{VERSION}\"");
    let chart = format!("dist/podtailor-{VERSION}.tgz");
    let rendered = run("helm", &["template", &chart]).await.unwrap();
    assert!(rendered.contains(&image), "{rendered}");
    let plain = fs::read_to_string(work.path().join("dist/podtailor.yaml"));
    assert!(plain.unwrap().contains(&image));
}
